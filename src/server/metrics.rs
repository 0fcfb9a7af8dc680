//! Prometheus metrics. No label of a metric comes from a request, so their number is bounded.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct RouteLabels {
    model: Option<Arc<String>>,
    route: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct StatusLabels {
    status: u16,
}

type CounterFamily<const N: usize> = Family<[(&'static str, String); N], Counter>;

/// All metrics of a server.
pub struct Metrics {
    pub connections: Gauge,
    pub rejected_connections: Counter,
    requests: Family<(RouteLabels, StatusLabels), Counter>,
    durations: Family<RouteLabels, Histogram>,
    texts: CounterFamily<1>,
    out_of_scope_texts: CounterFamily<1>,
    top_labels: CounterFamily<2>,
    reloads: CounterFamily<1>,
    reload_failures: CounterFamily<1>,
    registry: Registry,
}

/// The counters of one model name. They keep their values across reloads.
pub struct ModelMetrics {
    pub texts: Counter,
    pub out_of_scope_texts: Counter,
    pub reloads: Counter,
    pub reload_failures: Counter,
    model_name: String,
    top_labels: CounterFamily<2>,
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("ftrs");
        // From 10 µs to 21 s.
        let create_histogram: fn() -> _ = || Histogram::new(exponential_buckets(1e-5, 2.0, 22));
        let durations = Family::new_with_constructor(create_histogram);
        let help = "Time from a request's headers to its response";
        registry.register("request_duration_seconds", help, durations.clone());
        let all = &mut registry;
        Self {
            durations,
            requests: register(all, "requests", "Requests answered"),
            texts: register(all, "texts", "Texts classified by predict"),
            out_of_scope_texts: register(all, "out_of_scope_texts", "Texts with in_scope < 0.05"),
            top_labels: register(all, "top_labels", "Texts by their most probable label"),
            reloads: register(all, "reloads", "Replacements of a model"),
            reload_failures: register(all, "reload_failures", "Replacements that were rejected"),
            connections: register(all, "connections", "Open connections"),
            rejected_connections: register(
                all,
                "rejected_connections",
                "Connections over the limit",
            ),
            registry,
        }
    }

    pub fn create_model_metrics(&self, model_name: &str) -> ModelMetrics {
        let labels = [("model", model_name.to_owned())];
        ModelMetrics {
            texts: self.texts.get_or_create_owned(&labels),
            out_of_scope_texts: self.out_of_scope_texts.get_or_create_owned(&labels),
            reloads: self.reloads.get_or_create_owned(&labels),
            reload_failures: self.reload_failures.get_or_create_owned(&labels),
            model_name: model_name.to_owned(),
            top_labels: self.top_labels.clone(),
        }
    }

    pub fn record_request(
        &self,
        model: Option<&Arc<String>>,
        route: &'static str,
        status: StatusCode,
        duration: Duration,
    ) {
        let labels = RouteLabels { model: model.cloned(), route };
        self.durations.get_or_create(&labels).observe(duration.as_secs_f64());
        self.requests.get_or_create(&(labels, StatusLabels { status: status.as_u16() })).inc();
    }

    /// Returns all metrics in the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut output = String::new();
        text::encode(&mut output, &self.registry).expect("writing to a string succeeds");
        output
    }
}

impl ModelMetrics {
    pub fn get_label_counter(&self, label: &str) -> Counter {
        let labels = [("model", self.model_name.clone()), ("label", label.to_owned())];
        self.top_labels.get_or_create_owned(&labels)
    }
}
