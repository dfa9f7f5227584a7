//! A run that is watched: by a real Prometheus, in a log, and by the parent of its processes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use lockbench::unstable::free_port;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::*;

const SOAK: &str = r#"
store.kind = 'redis'
keys.count = 1
operation.'a"d\\d' = { kind = 'increment', work = '5ms' }
load = { clients = 8, rate = 100, deadline = '5s', warmup = '0s', duration = '10m', trials = 1 }
[strategy.optimistic]
"#;

/// The value of an expression; none until Prometheus has one.
fn query(port: u16, expression: &str) -> Option<f64> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    let encoded = String::from_iter(url::form_urlencoded::byte_serialize(expression.as_bytes()));
    write!(stream, "GET /api/v1/query?query={encoded} HTTP/1.0\r\n\r\n").ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    let body: serde_json::Value = serde_json::from_str(reply.split_once("\r\n\r\n")?.1).ok()?;
    body["data"]["result"][0]["value"][1].as_str()?.parse().ok()
}

#[test]
fn prometheus_and_the_log_see_all_processes_and_a_dead_one_ends_the_run() {
    let [ours, theirs] = [(); 2].map(|()| free_port().unwrap());
    let workspace = Workspace::with(SOAK);
    let scraped = format!(
        "[{{job_name: lockbench, scrape_interval: 1s, static_configs: [{{targets: ['127.0.0.1:{ours}']}}]}}]"
    );
    workspace.write("prometheus.yml", format!("scrape_configs: {scraped}"));
    let flags = format!(
        "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:{theirs}"
    );
    let _prometheus = Running::start(
        workspace
            .command_of("prometheus", &flags)
            .stderr(Stdio::null()),
    );
    let mut running = workspace.start(&format!(
        "run w.toml --processes 2 --patience 1h --metrics 127.0.0.1:{ours}"
    ));
    let mut log = BufReader::new(running.0.as_mut().unwrap().stderr.take().unwrap())
        .lines()
        .map(Result::unwrap);
    let line = log.find(|line| line.contains("commits/s")).unwrap();
    assert!(
        line.starts_with("optimistic, trial 1: ")
            && line.contains("p99")
            && line.contains("unsuccessful"),
        "{line}"
    );

    // One process alone is offered 50 a second.
    let committed = r#"lockbench_operations_total{strategy='optimistic',operation=`a"d\\d`,outcome='committed'}"#;
    for expression in [
        format!("rate({committed}[4s]) > 80"),
        "rate(lockbench_offered_total[4s]) > 80 < 120".into(),
        "lockbench_retries_total{reason='conflict'} > 0".into(),
        "histogram_quantile(0.01, lockbench_latency_seconds_bucket) >= 0.005".into(),
        "sum(lockbench_latency_seconds_count) == sum(lockbench_operations_total)".into(),
    ] {
        wait_until(&expression, || query(theirs, &expression).is_some());
    }
    workspace
        .run(&format!("run w.toml --metrics 127.0.0.1:{ours}"))
        .exits(2)
        .says("cannot serve metrics");

    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.id())).unwrap();
    let follows = |child: &&str| {
        std::fs::read_to_string(format!("/proc/{child}/cmdline"))
            .is_ok_and(|words| words.contains("follow"))
    };
    let child = children.split_whitespace().find(follows).unwrap();
    kill(Pid::from_raw(child.parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_until("the run ends", || !is_alive(&running.id().to_string()));
    assert!(log.any(|line| line.contains("shard 1 died")));
    running.finish().exits(3).says("not known");
}
