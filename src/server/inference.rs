//! Validates and computes `predict`, `embed` and `explain` requests.

use std::borrow::Cow;
use std::cell::RefCell;

use hyper::StatusCode;
use serde::Serialize;

use super::config::{Limits, MAX_EXPLAIN_BYTES};
use super::request::{EmbedRequest, ExplainRequest, PredictRequest, Text, Threshold, parse_body};
use super::response::{HttpError, HttpResult};
use super::served_model::ServedModel;
use crate::error::{Result, ensure};
use crate::explain::explain_label;
use crate::explain::words::{Attribution, Word, attribute_to_words};
use crate::format::json::{push_json, push_predictions};
use crate::model::label_subset::LabelSubset;
use crate::model::predict::{DEFAULT_LABEL_THRESHOLD, PredictionScratch, Predictor, Query};
use crate::model::vectors::embed;

thread_local!(static SCRATCH: RefCell<PredictionScratch> = RefCell::default());

/// What a request asks of a model.
#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Predict,
    Embed,
    Explain,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Predict, Self::Embed, Self::Explain];

    /// Returns the last segment of the operation's path.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Predict => "predict",
            Self::Embed => "embed",
            Self::Explain => "explain",
        }
    }
}

enum Arguments {
    Predict { query: Query, threshold: Option<Threshold>, only: Option<Vec<String>> },
    Embed,
    Explain { label: Option<String> },
}

/// A request that is within the limits.
pub struct Job<'j> {
    served: &'j ServedModel,
    texts: Vec<Text<'j>>,
    /// The total size of `texts`.
    byte_count: usize,
    arguments: Arguments,
}

#[derive(Serialize)]
struct Explanation<'m> {
    label: Cow<'m, str>,
    probability: f32,
    score: f64,
    baseline: f64,
    words: Vec<Word>,
}

impl<'j> Job<'j> {
    pub fn parse(
        served: &'j ServedModel,
        operation: Operation,
        body: &'j [u8],
        limits: &Limits,
    ) -> HttpResult<Self> {
        let (texts, arguments) = match operation {
            Operation::Predict => {
                let PredictRequest { texts, k, threshold, only } = parse_body(body)?;
                let label_count = only.as_ref().map_or(served.model.dict.label_count(), Vec::len);
                let query = create_query(k.unwrap_or(1.0), &threshold, label_count, limits)?;
                (texts, Arguments::Predict { query, threshold, only })
            }
            Operation::Embed => (parse_body::<EmbedRequest>(body)?.texts, Arguments::Embed),
            Operation::Explain => {
                let ExplainRequest { texts, label } = parse_body(body)?;
                (texts, Arguments::Explain { label })
            }
        };
        let (text_count, max_count) = (texts.len(), limits.max_batch_size);
        if text_count > max_count {
            return Err(HttpError::from_invalid_value(format!(
                "the request has {text_count} texts, and the limit is {max_count} (--max-batch-size)"
            )));
        }
        let byte_count = texts.iter().map(|text| text.0.len()).sum();
        if operation == Operation::Explain && byte_count > MAX_EXPLAIN_BYTES {
            let message = format!(
                "explain takes at most {MAX_EXPLAIN_BYTES} bytes of text, not {byte_count}"
            );
            return Err(HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        Ok(Self { served, texts, byte_count, arguments })
    }

    /// Estimates the order of magnitude of the time that [`Self::run`] takes.
    pub fn estimate_nanoseconds(&self) -> Result<usize> {
        /// The time to format one number, or to add one label to a Huffman tree.
        const ITEM_NANOSECONDS: usize = 50;
        /// The time to name and score the features that start at one byte.
        const EXPLAIN_BYTE_NANOSECONDS: usize = 1000;
        let (model, text_count) = (&*self.served.model, self.texts.len());
        let (byte_count, label_count, dim) =
            (self.byte_count, model.dict.label_count(), model.options.dim);
        let (scoring_time, item_count) = match &self.arguments {
            Arguments::Predict { query, only, .. } => (
                Predictor::new(model, 1)?.estimate_nanoseconds(text_count, byte_count),
                text_count * query.k + if only.is_some() { label_count } else { 0 },
            ),
            Arguments::Embed => (byte_count * (4 + dim / 4), text_count * dim),
            Arguments::Explain { .. } => {
                (byte_count * EXPLAIN_BYTE_NANOSECONDS, text_count * label_count)
            }
        };
        Ok(scoring_time + item_count * ITEM_NANOSECONDS)
    }

    /// Returns the body of the response.
    pub fn run(self) -> HttpResult<Vec<u8>> {
        let (served, texts) = (self.served, Vec::from_iter(self.texts.iter().map(|x| &*x.0)));
        let mut out = Vec::with_capacity(256);
        match self.arguments {
            Arguments::Predict { query, threshold, only } => {
                let subset = only.map(|names| select_labels(served, &names)).transpose()?;
                let label_thresholds = resolve_label_thresholds(served, threshold)?;
                let mut predictor = Predictor::new(&served.model, 1)?;
                predictor.only = subset.as_ref();
                predictor.label_thresholds = label_thresholds.as_deref();
                out.extend_from_slice(b"{\"predictions\":[");
                SCRATCH.with_borrow_mut(|scratch| {
                    push_predictions(&mut out, predictor, &texts, query, b',', scratch, |x, y| {
                        served.record_prediction(x, y);
                    })
                })?;
                out.pop_if(|byte| *byte == b',');
                out.push(b']');
            }
            Arguments::Embed => {
                let dim = served.model.options.dim;
                let mut vectors = vec![0.0; texts.len() * dim];
                let texts = Vec::from_iter(texts.into_iter().map(Some));
                embed(&served.model, &texts, false, 1, &mut vectors)?;
                out.extend_from_slice(b"{\"vectors\":");
                push_json(&mut out, &Vec::from_iter(vectors.chunks(dim)));
            }
            Arguments::Explain { label } => {
                let predictor = Predictor::new(&served.model, 1)?;
                let label_id = label.map(|name| served.find_label_id(&name)).transpose()?;
                let explanations = texts.iter().map(|text| explain_text(predictor, text, label_id));
                out.extend_from_slice(b"{\"explanations\":");
                push_json(&mut out, &explanations.collect::<Result<Vec<_>>>()?);
            }
        }
        out.push(b'}');
        Ok(out)
    }
}

fn create_query(
    k: f64,
    threshold: &Option<Threshold>,
    label_count: usize,
    &Limits { max_k, .. }: &Limits,
) -> Result<Query> {
    let threshold =
        if let Some(Threshold::Uniform(threshold)) = threshold { *threshold } else { 0.0 };
    ensure!(k.fract() == 0.0, Option, "k must be an integer, not {k}");
    let mut query = Query::new(k as i64, threshold)?;
    if k == -1.0 {
        query.k = label_count.max(1);
    }
    ensure!(query.k <= max_k, Option, "k={k} asks for more than {max_k} labels (--max-k)");
    Ok(query)
}

fn select_labels(served: &ServedModel, names: &[String]) -> Result<LabelSubset> {
    let label_ids = names.iter().map(|name| served.find_label_id(name));
    let mut label_ids = label_ids.collect::<Result<Vec<_>>>()?;
    label_ids.sort_unstable();
    label_ids.dedup();
    LabelSubset::new(&served.model, label_ids)
}

/// Returns the threshold of each label id, if the request has thresholds per label.
fn resolve_label_thresholds(
    served: &ServedModel,
    threshold: Option<Threshold>,
) -> Result<Option<Vec<f32>>> {
    let Some(Threshold::PerLabel(thresholds_by_name)) = threshold else { return Ok(None) };
    let mut thresholds = vec![DEFAULT_LABEL_THRESHOLD; served.model.dict.label_count()];
    for (name, threshold) in thresholds_by_name {
        thresholds[served.find_label_id(&name)? as usize] = threshold;
    }
    Ok(Some(thresholds))
}

/// Explains the label with the id `label_id`, or by default the top label.
fn explain_text<'m>(
    predictor: Predictor<'m>,
    text: &[u8],
    label_id: Option<u32>,
) -> Result<Explanation<'m>> {
    let model = predictor.model;
    let mut probabilities = vec![0.0; model.dict.label_count()];
    predictor.predict_probabilities(&[Some(text)], 1, &mut probabilities)?;
    let find_top_label = || Ok(model.predict(text, 1, 0.0)?.first().map_or(0, |x| x.label_id));
    let label_id = label_id.map_or_else::<Result<_>, _, _>(find_top_label, |id| Ok(id as usize))?;
    let Attribution { score, baseline, words, .. } =
        attribute_to_words(text, explain_label(model, text, label_id as u32)?);
    let (label, probability) = (model.decode_label(label_id), probabilities[label_id]);
    Ok(Explanation { label, probability, score, baseline, words })
}
