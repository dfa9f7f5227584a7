//! The schema, the help, and output that nobody reads.

use lockbench::unstable::bundled;
use serde_json::Value;

use crate::common::*;

const SCHEMA: &str = include_str!("../../workload.schema.json");

#[test]
fn the_schema_is_current() {
    assert!(
        Workspace::new().run("schema").exits(0).stdout == SCHEMA,
        "run: cargo run -- schema > workload.schema.json"
    );
}

#[test]
fn the_schema_takes_every_bundled_workload_and_no_misspelt_one() {
    let mut compiler = boon::Compiler::new();
    let mut schemas = boon::Schemas::new();
    compiler
        .add_resource("urn:workload", serde_json::from_str(SCHEMA).unwrap())
        .unwrap();
    let schema = compiler.compile("urn:workload", &mut schemas).unwrap();
    let check = |text: &str| {
        schemas
            .validate(&toml::from_str::<Value>(text).unwrap(), schema)
            .map_err(|error| format!("{error:#}"))
    };
    for (name, text) in bundled::all() {
        assert_eq!(check(text), Ok(()), "{name}");
    }
    for mistake in [
        "load.client = 1",
        "store.kind = 'mysq'",
        "strategy.b.wait = 'pol'",
        "strategy.b.leas = '1s'",
        "keys.hot_share = 2",
    ] {
        assert!(
            check(&format!(
                "operation.a.kind = 'read'\nstrategy.none = {{}}\n{mistake}"
            ))
            .is_err(),
            "{mistake}"
        );
    }
}

#[test]
fn a_command_takes_only_the_flags_that_act_on_it() {
    let workspace = Workspace::new();
    workspace
        .run("plan --help")
        .exits(0)
        .says("--set")
        .hides("--keep-data")
        .hides("--yes");
    workspace
        .run("run --help")
        .exits(0)
        .says("--keep-data")
        .says("--yes");
    for call in [
        "plan embedded --keep-data",
        "plan embedded --yes",
        "plan embedded --patience 5s",
        "capacity embedded --gather",
        "verify embedded --processes 2",
        "cleanup --etcd http://127.0.0.1:1",
    ] {
        workspace.run(call).exits(2).says("unexpected argument");
    }
    workspace.run("plan flash-sale --processes 2").exits(0);
    workspace.run("cleanup").exits(2).says("say which server");
}

#[test]
fn help_has_examples_and_no_colour_when_none_is_wanted() {
    let workspace = Workspace::new();
    for command in [
        "", "run", "plan", "sweep", "capacity", "fit", "compare", "report", "merge", "cleanup",
        "serve", "init", "schema",
    ] {
        Running::start(
            workspace
                .command(&format!("{command} --help"))
                .env("NO_COLOR", "1"),
        )
        .finish()
        .exits(0)
        .says("Example")
        .hides("\x1b");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let workspace = Workspace::with(crate::COUNTER);
    for command in ["list", "schema", "completions bash", "run w.toml --out r"] {
        let (_, writer) = std::io::pipe().unwrap();
        Running::start(workspace.command(command).stdout(writer))
            .finish()
            .exits(0);
    }
    assert!(workspace.path("r/result.json").exists());
}
