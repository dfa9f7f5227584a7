//! The user's schema is loaded once, into a template, and each trial gets a copy of that.

use std::path::PathBuf;
use std::pin::pin;

use super::load::RunContext;
use crate::address::Address;
use crate::backend::{Contents, Databases, Filled, LONG_TIMEOUT, Namespace, Setup};
use crate::external::service::run_schema_command;
use crate::model::{Error, Halt};
use crate::planner::Study;
use crate::results::Warning;
use crate::script::Value;
use crate::servers::Servers;
use crate::strategy::{ServerRole, StrategyConfig};
use crate::workload::{SchemaEntry, Statements, Workload};

/// Templates are numbered from here, where no trial's number gets.
const FIRST_NUMBER: u64 = 900_000_000_001;

struct Template {
    role: ServerRole,
    names: Namespace,
    /// None unless it was loaded to the end.
    recipe: Option<Recipe>,
}

/// All that decides a template's data.
struct Recipe {
    folder: PathBuf,
    files: Vec<SchemaEntry>,
    setup: Vec<String>,
    seed: u64,
    variables: Vec<(String, Option<Value>)>,
    /// If an extension is missing: the statements that were found to do without it.
    fit_for: Option<Vec<String>>,
}

impl Recipe {
    fn suits(&self, workload: &Workload) -> bool {
        let is_same = |(name, value): &(String, _)| variable(workload, name) == *value;
        self.folder == workload.folder
            && self.files == workload.store.schema()
            && self.setup == setup_in_template(workload)
            && self.seed == workload.seed
            && self.variables.iter().all(is_same)
            && (self.fit_for.as_ref()).is_none_or(|sql| *sql == Contents::sql_of(workload))
    }
}

fn variable(workload: &Workload, name: &str) -> Option<Value> {
    let compiled = &workload.compiled;
    compiled.initial.get(compiled.names.find(name)?).cloned()
}

/// Empty if `store.setup` may need the trial's own table or its name, and so runs in each copy.
pub fn setup_in_template(workload: &Workload) -> &[String] {
    let setup = &workload.store.setup;
    let is_general = !setup.iter().any(|it| it.contains(Statements::TABLE));
    if !workload.has_trial_table() && is_general {
        setup
    } else {
        &[]
    }
}

#[derive(Default)]
pub struct Templates {
    all: Vec<Template>,
    has_noted: bool,
}

impl Templates {
    /// Makes the database that `setup.store` points at.
    pub async fn copy_for(
        &mut self,
        run: &RunContext<'_>,
        strategy: &StrategyConfig,
        setup: &Setup,
    ) -> Result<(), Halt> {
        let (Some(databases), Some(role)) = (strategy.store.databases(), strategy.store_server())
        else {
            return Ok(());
        };
        let (workload, server) = (&*strategy.workload, &setup.store_server.address);
        let suits = |it: &&Template| {
            it.role == role && it.recipe.as_ref().is_some_and(|it| it.suits(workload))
        };
        let template = match self.all.iter().find(suits) {
            Some(template) => template.names.clone(),
            None => self.add(run, databases, role, setup).await?,
        };
        create(run, databases, server, &setup.names, Some(&template)).await?;
        let copying = databases.copy(server, &setup.names, &template);
        let copied = run
            .control
            .interrupt
            .unless(copying)
            .await
            .ok_or(Halt::Interrupted)?;
        Ok(copied.map_err(|error| error.context("cannot copy the schema for the trial"))?)
    }

    async fn add(
        &mut self,
        run: &RunContext<'_>,
        databases: &dyn Databases,
        role: ServerRole,
        setup: &Setup,
    ) -> Result<Namespace, Halt> {
        let (workload, server) = (&*setup.workload, &setup.store_server.address);
        let place = self.all.len();
        let names = Namespace {
            run: setup.names.run.clone(),
            number: FIRST_NUMBER + place as u64,
        };
        let database = &server.in_database(&names.table());
        let contents = Contents {
            run_command: &|words, folder| {
                Box::pin(async move {
                    run_schema_command(setup, database, &words, folder.as_deref()).await
                })
            },
            workload,
            setup: setup_in_template(workload),
            is_users_server: run.servers.get(&role).nodes.is_empty(),
        };
        self.all.push(Template {
            role,
            names: names.clone(),
            recipe: None,
        });
        create(run, databases, server, &names, None).await?;
        let filling = databases.fill(server, &names, &contents);
        let filled = run
            .control
            .interrupt
            .unless(filling)
            .await
            .ok_or(Halt::Interrupted)??;
        if let Some(note) = note(&filled)
            && !std::mem::replace(&mut self.has_noted, true)
        {
            run.observer.warn(&note);
        }
        let with_value = |name: String| {
            let value = variable(workload, &name);
            (name, value)
        };
        self.all[place].recipe = Some(Recipe {
            folder: workload.folder.clone(),
            files: workload.store.schema().into(),
            setup: contents.setup.into(),
            seed: workload.seed,
            fit_for: filled.missing.map(|_| Contents::sql_of(workload)),
            variables: filled.variables.into_iter().map(with_value).collect(),
        });
        Ok(names)
    }

    /// Drops them all, even with `--keep-data`.
    pub async fn remove(&mut self, study: &Study, servers: &mut Servers) -> Result<(), Error> {
        let mut removed = Ok(());
        for Template { role, names, .. } in self.all.drain(..) {
            // A throw-away server takes its own with it.
            if servers.get(&role).nodes.is_empty() {
                removed = removed.and(servers.clear(study, &role, &names).await);
            }
        }
        removed
    }
}

async fn create(
    run: &RunContext<'_>,
    databases: &dyn Databases,
    server: &Address,
    names: &Namespace,
    template: Option<&Namespace>,
) -> Result<(), Halt> {
    let mut creating = pin!(databases.create(server, names, template));
    let Some(created) = run.control.interrupt.unless(&mut creating).await else {
        // The database would otherwise appear after the run has looked for what to remove.
        _ = tokio::time::timeout(LONG_TIMEOUT, creating).await;
        return Err(Halt::Interrupted);
    };
    Ok(created.map_err(|error| error.context("cannot make a database for the run"))?)
}

fn note(filled: &Filled) -> Option<Warning> {
    const MOST_NAMED: usize = 10;
    let mut sentences = Vec::new();
    if !filled.passed_over.is_empty() {
        sentences.push(format!(
            "The schema is loaded into a database of the run's own, so this was passed over: {}.",
            Vec::from_iter(filled.passed_over.iter().copied()).join("; ")
        ));
    }
    if let Some(missing) = &filled.missing {
        sentences.push(format!(
            "Extensions that the server could not create were passed over: {}.",
            missing.names.join(", ")
        ));
        let objects = &missing.objects;
        let about = match objects.len() {
            0 => String::new(),
            1..=MOST_NAMED => format!(" (for {})", objects.join(", ")),
            _ => format!(" (for {} and others)", objects[..MOST_NAMED].join(", ")),
        };
        match missing.statements {
            0 => {}
            1 => sentences.push(format!("So was 1 statement that then failed{about}.")),
            count => sentences.push(format!(
                "So were {count} statements that then failed{about}."
            )),
        }
    }
    (!sentences.is_empty()).then(|| Warning {
        code: "schema-passed-over".into(),
        message: sentences.join(" "),
    })
}
