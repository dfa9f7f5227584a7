//! The user's schema is loaded once, into a template, and each trial gets a copy of that.

use std::path::PathBuf;
use std::pin::pin;

use super::load::RunContext;
use crate::address::Address;
use crate::backend::{
    Contents, Copier, CopyOrder, Databases, Filled, LONG_TIMEOUT, Namespace, Setup,
};
use crate::external::service::run_schema_command;
use crate::model::{Error, Halt};
use crate::planner::Study;
use crate::results::Warning;
use crate::script::Value;
use crate::servers::Servers;
use crate::strategy::{ServerRole, StrategyConfig};
use crate::workload::{SchemaEntry, Statements, StrategySpec, Workload};

/// Templates are numbered from here, where no trial's number gets.
const FIRST_NUMBER: u64 = 900_000_000_001;

struct Template {
    role: ServerRole,
    names: Namespace,
    /// None unless it was loaded to the end.
    recipe: Option<Recipe>,
    copier: Box<dyn Copier>,
    /// The copy that has its tables now.
    holder: Option<Namespace>,
}

/// All that decides a template's data.
struct Recipe {
    folder: PathBuf,
    files: Vec<SchemaEntry>,
    setup: Vec<String>,
    /// None if the data does not depend on it.
    seed: Option<u64>,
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
            && self.seed.is_none_or(|seed| seed == workload.seed)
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

/// All the SQL that runs on a copy; none if a program of the user's sends its own.
pub fn known_sql(workload: &Workload) -> Option<Vec<String>> {
    let mut all = Contents::sql_of(workload);
    all.extend(workload.store.teardown.on("lockbench"));
    if setup_in_template(workload).is_empty() {
        all.extend(workload.store.setup.on("lockbench"));
    }
    let is_program = |spec: &StrategySpec| !spec.command.is_empty() || spec.name() == "http";
    let has_program = workload.has_requests() || workload.strategy.values().any(is_program);
    (!has_program).then_some(all)
}

#[derive(Default)]
pub struct Templates {
    /// Whether the tables could not be moved to a copy, so that all must be copied.
    must_copy_all: bool,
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
        let suits = |template: &Template| {
            template.role == role
                && template
                    .recipe
                    .as_ref()
                    .is_some_and(|recipe| recipe.suits(workload))
        };
        loop {
            let place = match self.all.iter().position(suits) {
                Some(place) => place,
                None => self.add(run, databases, role.clone(), setup).await?,
            };
            let template = &mut self.all[place];
            let tell = |step: &str| run.observer.step(step);
            tell("making a fresh database");
            create(run, databases, server, &setup.names, Some(&template.names)).await?;
            let sql =
                known_sql(workload).filter(|_| !self.must_copy_all && !run.study.options.keep_data);
            let (name, order) = (
                setup.names.table(),
                CopyOrder {
                    sql: sql.as_deref(),
                    tell: &tell,
                },
            );
            let copying = template.copier.copy(server, &name, &order);
            let copied = run
                .control
                .interrupt
                .unless(copying)
                .await
                .ok_or(Halt::Interrupted)?;
            if let Some(earlier) = template.holder.take() {
                role.system.clear(server, &earlier).await?;
            }
            match copied {
                Ok(holds_tables) => {
                    template.holder = holds_tables.then(|| setup.names.clone());
                    return Ok(());
                }
                Err(error) if sql.is_none() => {
                    return Err(error.context("cannot copy the schema for the trial").into());
                }
                // The template may have lost tables, so it is loaded again.
                Err(_) => {
                    (template.recipe, self.must_copy_all) = (None, true);
                    role.system.clear(server, &setup.names).await?;
                }
            }
        }
    }

    /// Whether the next copy needs the tables of this one, and will remove it.
    pub fn needs(&self, names: &Namespace) -> bool {
        self.all
            .iter()
            .any(|template| template.holder.as_ref() == Some(names))
    }

    /// Returns its place.
    async fn add(
        &mut self,
        run: &RunContext<'_>,
        databases: &dyn Databases,
        role: ServerRole,
        setup: &Setup,
    ) -> Result<usize, Halt> {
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
            tell: &|step| run.observer.step(step),
            is_users_server: run.servers.get(&role).nodes.is_empty(),
        };
        self.all.push(Template {
            role,
            names: names.clone(),
            recipe: None,
            copier: databases.copier(&names),
            holder: None,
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
            seed: filled.uses_seed.then_some(workload.seed),
            fit_for: filled.missing.map(|_| Contents::sql_of(workload)),
            variables: filled.variables.into_iter().map(with_value).collect(),
        });
        Ok(place)
    }

    /// Drops them all, even with `--keep-data`.
    pub async fn remove(&mut self, study: &Study, servers: &mut Servers) -> Result<(), Error> {
        let mut removed = Ok(());
        for Template {
            role,
            names,
            holder,
            ..
        } in self.all.drain(..)
        {
            // A throw-away server takes its own with it.
            if servers.get(&role).nodes.is_empty() {
                for names in holder.iter().chain([&names]) {
                    removed = removed.and(servers.clear(study, &role, names).await);
                }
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
