//! `lockbench serve`, through a client that we did not write: grpcurl, with no proto file.

use std::io::{BufRead, BufReader};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::certificates;
use crate::common::*;

/// The running server, its address, and what it said before that.
fn serve(workspace: &Workspace, flags: &str) -> (Running, String, String) {
    let mut command = workspace.command(&format!("serve {flags}"));
    let mut running = Running::start(command.env("XDG_STATE_HOME", workspace.path("state")));
    let mut said = String::new();
    for line in BufReader::new(running.0.as_mut().unwrap().stderr.as_mut().unwrap()).lines() {
        match line.as_ref().unwrap().strip_prefix("Listening on ") {
            Some(address) => return (running, address.into(), said),
            None => said += &line.unwrap(),
        }
    }
    panic!("it did not start: {said}");
}

fn grpcurl(workspace: &Workspace, arguments: &str) -> Ran {
    Running::start(&mut workspace.command_of("grpcurl", arguments)).finish()
}

#[test]
fn a_lock_is_taken_renewed_and_freed_and_fences_rise_across_a_clean_stop() {
    let workspace = Workspace::new();
    let mut fences = Vec::new();
    for round in 0..2 {
        let (server, address, warnings) = serve(
            &workspace,
            &format!("--listen 127.0.0.1:0 --state s{round}"),
        );
        assert_eq!(warnings, "");
        let call = |method: &str, request: &str| {
            grpcurl(
                &workspace,
                &format!(
                    "-plaintext -emit-defaults -d '{request}' {address} lockbench.v1.LockService/{method}"
                ),
            )
        };
        grpcurl(
            &workspace,
            &format!("-plaintext {address} grpc.health.v1.Health/Check"),
        )
        .exits(0)
        .says("SERVING");
        let request = r#"{"keys": ["a", "b"], "lease_ms": 600000}"#;
        let grant = call("Acquire", request).exits(0).json();
        assert_eq!(call("Acquire", request).json()["granted"], false);
        let lease = grant.get("leaseId").or(grant.get("lease_id")).unwrap();
        assert_eq!(
            call(
                "Renew",
                &format!(r#"{{"lease_id": {lease}, "lease_ms": 600000}}"#)
            )
            .json()["held"],
            true
        );
        let released: [Value; 2] = std::array::from_fn(|_| {
            call("Release", &format!(r#"{{"lease_id": {lease}}}"#)).json()["held"].clone()
        });
        assert_eq!(released, [true, false]);

        call(
            "Stream",
            &format!(r#"{{"calls": [{{"tag": 7, "acquire": {request}}}]}}"#),
        )
        .exits(0)
        .says(r#""granted": true"#);
        assert_eq!(
            call("Acquire", request).json()["granted"],
            true,
            "the stream's lock ends with it"
        );
        call("Acquire", r#"{"keys": [], "lease_ms": 1}"#).says("InvalidArgument");
        fences.push(grant["fence"].as_str().unwrap().parse::<u64>().unwrap());
        server.signal(Signal::SIGTERM);
        server.finish().exits(0);
    }
    assert!(fences[0] < fences[1]);
}

#[test]
fn a_killed_server_grants_nothing_while_its_leases_may_be_held() {
    for (flags, lease_ms, wait_ms, is_granted) in [
        ("", 600_000, 0, false),
        ("--state kept/here", 600_000, 0, false),
        ("", 300, 600_000, true),
    ] {
        let workspace = Workspace::new();
        let acquire = |address: &str| {
            let request =
                format!(r#"{{"keys": ["a"], "lease_ms": {lease_ms}, "wait_ms": {wait_ms}}}"#);
            let call = format!(
                "-plaintext -emit-defaults -d '{request}' {address} lockbench.v1.LockService/Acquire"
            );
            grpcurl(&workspace, &call).exits(0).json()["granted"] == true
        };
        let (server, address, _) = serve(&workspace, &format!("--listen 127.0.0.1:0 {flags}"));
        assert!(acquire(&address), "a first start waits for nothing");
        drop(server);

        let (_server, _, said) = serve(&workspace, &format!("--listen {address} {flags}"));
        assert!(said.contains("Granting nothing for"), "{said}");
        // Only a throw-away server obeys that.
        let forget = format!(
            "-plaintext -H 'lockbench-forget: 1' -d '' {address} lockbench.v1.LockService/Stream"
        );
        grpcurl(&workspace, &forget).exits(0);
        assert_eq!(acquire(&address), is_granted);
        assert_eq!(workspace.path("state").exists(), flags.is_empty());
        if flags.is_empty() {
            let (_other, address, _) = serve(&workspace, "--listen 127.0.0.1:0");
            assert!(acquire(&address), "each address has its own state");
        }
    }
}

#[test]
fn a_throw_away_server_survives_a_restart_and_starts_each_trial_afresh() {
    let workspace = Workspace::with(
        "operation.add.kind = 'increment'
        load = { clients = 1, warmup = '0s', duration = '2s', deadline = '1s', trials = 2 }
        fault = [{ kind = 'restart', server = 'grpc', at = '1500ms' }]
        strategy.grpc-lock.lease = '1h'",
    );
    let run = |arguments: &str| {
        let mut command = workspace.command(arguments);
        let running = Running::start(command.env("XDG_STATE_HOME", workspace.path("state")));
        running.finish().exits(0).json()
    };
    let verified = run("verify w.toml --hazard restart --json");
    assert_eq!(verified["safety"][0]["verdict"], "survived");
    let result = run("run w.toml --json");
    let trials = items(&result["cells"][0]["trials"]);
    assert_eq!(trials.len(), 2);
    for trial in trials {
        assert!(figure(trial, "outcomes.committed") > 0.0);
    }
    assert!(!workspace.path("state").exists());
}

#[test]
fn tls_and_a_token_keep_strangers_out() {
    let workspace = Workspace::new();
    certificates::write_to(&workspace.path(""));
    workspace.write("token", "hunter2\n");
    let (_server, address, _) = serve(
        &workspace,
        "--listen 127.0.0.1:0 --tls-cert server.pem --tls-key server.key --token-file token",
    );
    grpcurl(
        &workspace,
        &format!("-cacert ca.pem -H 'authorization: Bearer hunter2' {address} list"),
    )
    .exits(0)
    .says("lockbench.v1.LockService");
    grpcurl(&workspace, &format!("-cacert ca.pem {address} list")).says("Unauthenticated");

    let run = |url: &str| {
        workspace.run(&format!(
            "run --json --only grpc-lock {BRIEFLY} --grpc {url}"
        ))
    };
    let result = run(&format!("https://:hunter2@{address}?ca=ca.pem"))
        .exits(0)
        .hides("hunter2")
        .json();
    assert_eq!(result["environment"]["servers"][0]["tls"], true);
    run(&format!("https://:wrong@{address}?ca=ca.pem"))
        .exits(3)
        .says("Unauthenticated");
    run(&format!("https://:hunter2@{address}"))
        .exits(3)
        .says("certificate")
        .hides("hunter2");
    workspace
        .run("serve --listen 127.0.0.1:0 --state s --tls-cert server.pem --tls-key token")
        .exits(2)
        .says("cannot be used");
}
