//! A model in service, and the slot in which a reload replaces it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use prometheus_client::metrics::counter::Counter;

use super::config::MAX_ENUMERATED_LABELS;
use super::metrics::{Metrics, ModelMetrics};
use crate::error::{Error, Result, ensure, format_excerpt};
use crate::kernel::top_k::Candidate;
use crate::model::Model;
use crate::model::predict::Predictor;

/// A text whose in-scope score is below this counts as out of scope.
const OUT_OF_SCOPE_CUTOFF: f32 = 0.05;

/// One version of a model, with what requests need to know about it.
pub struct ServedModel {
    pub model: Arc<Model>,
    /// The model's JSON object in the response of `/v1/models`.
    pub description: String,
    /// The number of versions that have been served under this name, including this one.
    version: u64,
    label_ids: HashMap<String, u32>,
    metrics: Arc<ModelMetrics>,
    /// Each label's counter, created on first use. Empty if the model has too many labels.
    label_counters: Vec<OnceLock<Counter>>,
}

impl ServedModel {
    /// Prepares the weights, so that no request waits for that. Fails if a probe request fails.
    fn new(
        name: &str,
        model: Arc<Model>,
        version: u64,
        metrics: Arc<ModelMetrics>,
    ) -> Result<Self> {
        const PROBE_TEXT: &str = "a probe";
        let is_classifier = model.options.is_supervised();
        if is_classifier {
            Predictor::new(&model, 0)?;
            model.predict(PROBE_TEXT, 1, 0.0)?;
        }
        let is_finite = model.embed_text(PROBE_TEXT)?.iter().all(|value| value.is_finite());
        ensure!(is_finite, ModelFile, "the model has weights that are not finite");
        let labels = Vec::from_iter(model.label_names().map(String::from));
        let description = serde_json::json!({
            "name": name,
            "version": version,
            "kind": if is_classifier { "classifier" } else { "word_vectors" },
            "dim": model.options.dim,
            "labels": labels,
        });
        let counter_count = if labels.len() <= MAX_ENUMERATED_LABELS { labels.len() } else { 0 };
        Ok(Self {
            model,
            description: description.to_string(),
            version,
            label_ids: labels.into_iter().zip(0..).collect(),
            metrics,
            label_counters: vec![OnceLock::new(); counter_count],
        })
    }

    /// Returns the id of the label with this plain name or token.
    pub fn find_label_id(&self, name: &str) -> Result<u32> {
        let label_id = self.label_ids.get(name).copied();
        let label_id = label_id.or_else(|| self.model.dict.label_id(name.as_bytes()));
        label_id.ok_or_else(|| {
            let name = format_excerpt(name.as_bytes());
            Error::Option(format!(
                "'{name}' is not one of the model's labels; /v1/models lists them"
            ))
        })
    }

    /// Counts one text, its top label, and whether it is out of scope.
    pub fn record_prediction(&self, labels: &[Candidate], in_scope: Option<f32>) {
        self.metrics.texts.inc();
        if in_scope.is_some_and(|score| score < OUT_OF_SCOPE_CUTOFF) {
            self.metrics.out_of_scope_texts.inc();
        }
        if let Some(label_id) = labels.first().map(|label| label.id as usize)
            && let Some(counter) = self.label_counters.get(label_id)
        {
            let create_counter =
                || self.metrics.get_label_counter(&self.model.decode_label(label_id));
            counter.get_or_init(create_counter).inc();
        }
    }
}

/// A model's name, and its current version.
pub struct ModelSlot {
    pub name: Arc<String>,
    pub metrics: Arc<ModelMetrics>,
    current: RwLock<Arc<ServedModel>>,
}

impl ModelSlot {
    pub fn new(name: String, model: Arc<Model>, metrics: &Metrics) -> Result<Self> {
        ensure!(
            name.starts_with(char::is_alphanumeric)
                && name.chars().all(|x| x.is_alphanumeric() || "_-.".contains(x)),
            Option,
            "the model name '{name}' must start with a letter or a digit, and have only those, _, - and ."
        );
        let metrics = Arc::new(metrics.create_model_metrics(&name));
        let current = RwLock::new(Arc::new(ServedModel::new(&name, model, 1, metrics.clone())?));
        Ok(Self { name: Arc::new(name), metrics, current })
    }

    pub fn get_current(&self) -> Arc<ServedModel> {
        self.current.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace(&self, model: Arc<Model>) -> Result<()> {
        // This reference also keeps the previous model from being freed under the lock.
        let previous = self.get_current();
        ensure!(
            model.options.is_supervised() || !previous.model.options.is_supervised(),
            Option,
            "word vectors cannot replace a classifier"
        );
        let served =
            ServedModel::new(&self.name, model, previous.version + 1, self.metrics.clone())?;
        *self.current.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(served);
        self.metrics.reloads.inc();
        Ok(())
    }
}
