//! Uses the initial model's probabilities as calibration targets, if it was trained on the held-out
//! examples.
//!
//! A warm-started model then fits those examples too, so their true labels would make it
//! overconfident. It is calibrated to reproduce the initial model's probabilities instead.

use std::collections::BTreeMap;

use crate::corpus::sample::SampledExample;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::model::Model;
use crate::model::predict::{Predictor, Query};
use crate::train::data::GroundTruth;

/// A model is taken to have been trained on the examples if its error rate on them is below
/// `MAX_ERROR_RATIO × (1 - mean confidence) + LABEL_CONFLICT_RATE`.
const MAX_ERROR_RATIO: f32 = 0.75;
/// The fraction of examples that no model fits, because similar texts have other labels.
const LABEL_CONFLICT_RATE: f32 = 0.01;
/// Labels outside this query get a target of 0.
const TARGET_QUERY: Query = Query { k: 50, threshold: 1e-4 };

/// An initial model that was trained on the held-out examples.
pub struct Teacher {
    model: Model,
}

impl Teacher {
    /// Returns `initial_model` as a teacher, if it has the labels of at least half of `examples` and
    /// its error rate shows that it was trained on them.
    pub fn detect(
        initial_model: &Model,
        examples: &[SampledExample],
        threads: usize,
    ) -> Result<Option<Self>> {
        let (input, output) = (initial_model.input.clone(), initial_model.output.clone());
        let mut model = initial_model.with_matrices(input, output)?;
        // A second link comes from appendix version 1, and adjusts the probabilities for F1.
        model.appendix.calibration.iter_mut().for_each(|calibration| calibration.links.truncate(1));
        let teacher = Self { model };
        let known = Vec::from_iter(examples.iter().filter(|example| teacher.has_labels(example)));
        if 2 * known.len() < examples.len() {
            return Ok(None);
        }
        let texts = Vec::from_iter(known.iter().map(|example| Some(&*example.text)));
        let query = Query { k: 1, threshold: 0.0 };
        let batches =
            Predictor::new(&teacher.model, threads)?.predict_top_k(&texts, query, threads)?;
        let (mut error_count, mut max_error_count) = (0.0, 0.0);
        for (example, predicted) in known.iter().zip(batches.iter().flat_map(|x| x.iter_texts())) {
            if let Some(top) = predicted.first().filter(|_| !example.labels.is_empty()) {
                let top_label = teacher.model.dict.label(top.id as usize);
                error_count += f32::from(example.labels.iter().all(|label| label != top_label));
                max_error_count += MAX_ERROR_RATIO * (1.0 - top.score) + LABEL_CONFLICT_RATE;
            }
        }
        Ok((error_count < max_error_count).then_some(teacher))
    }

    /// Whether the teacher's dictionary has all labels of `example`.
    pub fn has_labels(&self, example: &SampledExample) -> bool {
        example.labels.iter().all(|label| self.model.dict.label_id(label).is_some())
    }

    /// Returns the teacher's probabilities for `text`, with the label ids of `dict`.
    pub fn predict_targets(
        &self,
        text: &[u8],
        dict: &Dictionary,
        weight: f32,
    ) -> Result<GroundTruth> {
        let batches =
            Predictor::new(&self.model, 1)?.predict_top_k(&[Some(text)], TARGET_QUERY, 1)?;
        let targets =
            batches.iter().flat_map(|batch| batch.iter_texts()).flatten().filter_map(|label| {
                Some((dict.label_id(self.model.dict.label(label.id as usize))?, label.score))
            });
        let (labels, probabilities) = BTreeMap::from_iter(targets).into_iter().unzip();
        Ok(GroundTruth { labels, probabilities, weight })
    }
}
