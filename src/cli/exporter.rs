//! `--metrics`: serves a run's live figures to Prometheus, from a thread of its own.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};

use hyper::{Response, StatusCode, header::CONTENT_TYPE};
use hyper_util::rt::TokioIo;
use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{Registry, Unit};
use tokio::net::TcpListener;

use super::output::note;
use crate::metrics::{LiveFigures, Spread};
use crate::model::{Error, Locked};

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The buckets' upper bounds, in seconds.
const BOUNDS: [f64; 19] = [
    1e-5,
    2.5e-5,
    5e-5,
    1e-4,
    2.5e-4,
    5e-4,
    1e-3,
    2.5e-3,
    5e-3,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1.0,
    2.5,
    5.0,
    f64::INFINITY,
];

/// Each strategy's figures since the run began.
#[derive(Clone, Default)]
pub struct Exporter(Arc<Mutex<IndexMap<String, LiveFigures>>>);

impl Exporter {
    /// Serves until the program ends.
    pub fn start(address: &str) -> Result<Self, Error> {
        let exporter = Self::default();
        let mut registry = Registry::with_prefix("lockbench");
        registry.register_collector(Box::new(exporter.clone()));
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?;
            let listener = runtime.block_on(TcpListener::bind(address))?;
            note(format!(
                "Metrics are at http://{}/metrics",
                listener.local_addr()?
            ));
            std::thread::Builder::new()
                .spawn(move || runtime.block_on(serve(listener, registry.into())))
        };
        start().map(|_| exporter).map_err(|error| {
            Error::Input(format!("cannot serve metrics on `{address}`: {error}; give a free address, like 127.0.0.1:9464"))
        })
    }

    pub fn add(&self, recent: &LiveFigures) {
        let mut all = self.0.locked();
        all.entry(recent.strategy.clone()).or_default().add(recent);
    }
}

async fn serve(listener: TcpListener, registry: Arc<Registry>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // It is out of files, and would otherwise spin.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let registry = registry.clone();
        let answer = hyper::service::service_fn(move |request| {
            let mut body = String::new();
            let status = match request.uri().path() {
                "/metrics" => text::encode(&mut body, &registry)
                    .map_or(StatusCode::INTERNAL_SERVER_ERROR, |()| StatusCode::OK),
                _ => StatusCode::NOT_FOUND,
            };
            let response = Response::builder()
                .status(status)
                .header(CONTENT_TYPE, FORMAT)
                .body(body);
            async { Ok::<_, Infallible>(response.expect("its parts are fixed")) }
        });
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), answer),
        );
    }
}

fn buckets(latency: &Spread) -> [(f64, u64); BOUNDS.len()] {
    let mut buckets = BOUNDS.map(|bound| (bound, 0));
    if let Some(histogram) = latency.histogram.as_ref().map(|packed| packed.unpack()) {
        for step in histogram.iter_recorded() {
            let seconds = histogram.lowest_equivalent(step.value_iterated_to()) as f64 / 1e9;
            buckets[BOUNDS.partition_point(|bound| *bound < seconds)].1 += step.count_at_value();
        }
    }
    buckets
}

impl fmt::Debug for Exporter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Exporter")
    }
}

impl Collector for Exporter {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let all = self.0.locked().clone();
        let strategies = || {
            all.iter()
                .map(|(label, figures)| (("strategy", label.clone()), figures))
        };
        let operations = || {
            strategies().flat_map(|(strategy, figures)| {
                figures.operations.iter().map(move |(name, tally)| {
                    (
                        vec![strategy.clone(), ("operation", name.to_string())],
                        tally,
                    )
                })
            })
        };
        let offered = strategies().map(|(strategy, figures)| (vec![strategy], figures.offered));
        let outcomes = operations().flat_map(|(labels, tally)| {
            tally.outcomes.named().map(|(outcome, count)| {
                (
                    [&labels[..], &[("outcome", outcome.replace(' ', "_"))]].concat(),
                    count,
                )
            })
        });
        let retries = strategies().flat_map(|(strategy, figures)| {
            figures
                .retries
                .named()
                .map(|(reason, count)| (vec![strategy.clone(), ("reason", reason.into())], count))
        });
        for (name, help, series) in [
            (
                "offered",
                "Operations that have arrived",
                Vec::from_iter(offered),
            ),
            (
                "operations",
                "Operations that have ended",
                outcomes.collect(),
            ),
            (
                "retries",
                "Attempts that ended in a conflict, a busy lock or the like",
                retries.collect(),
            ),
        ] {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, count) in series {
                family
                    .encode_family(&labels)?
                    .encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        let help = "From arrival to end; at least the deadline if unsuccessful";
        let mut family = encoder.encode_descriptor(
            "latency",
            help,
            Some(&Unit::Seconds),
            MetricType::Histogram,
        )?;
        for (labels, tally) in operations() {
            let latency = &tally.latency_us;
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(
                    latency.total() / 1e6,
                    latency.count,
                    &buckets(latency),
                    None,
                )?;
        }
        Ok(())
    }
}
