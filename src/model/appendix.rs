//! The properties of a classifier for which fastText's file format has no field.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::calibration::{Calibration, TextScale};
use super::scope::ScopeModel;

/// The effect on a typical text of pruning the input matrix to `cutoff` rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct PruningScale {
    pub cutoff: usize,
    /// The fraction of the text's features that remain.
    pub feature_fraction: f32,
    /// The factor on the remaining rows that restores the size of the top logits.
    pub row_scale: f32,
}

/// Every field is empty for a model that fastText trained.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Appendix {
    /// The version of ftrs that trained the model. If it is set, all training options are known.
    pub trained_by: Option<String>,
    pub calibration: Option<Calibration>,
    /// How the matrices encode the bias. Only `format/bias.rs` interprets it.
    pub bias_offset: Option<Vec<f32>>,
    /// Measured on held-out examples, in ascending order of `cutoff`.
    pub pruning_scales: Vec<PruningScale>,
    /// In descending order of size. Prediction uses the first, and compression removes some.
    pub scope_models: Vec<ScopeModel>,
    /// Whether training had class weights. The probabilities are then calibrated for the weighted
    /// distribution of the labels.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_class_weighted: bool,
    /// Each label's number of training examples, if a warm start has chosen the dictionary's counts
    /// to preserve the Huffman tree. Otherwise empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub label_counts: Vec<i64>,
    /// The report on the validation examples, as JSON that only the Python package interprets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Box<RawValue>>,
    /// The user's JSON object.
    pub metadata: Option<Box<RawValue>>,
}

impl Appendix {
    /// Returns the scale of the logits of a text with `feature_count` features.
    #[inline]
    pub fn get_text_scale(&self, feature_count: usize) -> TextScale {
        let feature_count = feature_count as f32;
        let factor = self.calibration.as_ref().map_or(1.0, |x| x.get_scale(feature_count));
        TextScale { feature_count, factor, offset: 0.0 }
    }

    /// Whether all values are in range for a model with `dim` columns.
    pub fn is_valid(&self, dim: usize) -> bool {
        let is_valid_offset =
            |offset: &Vec<f32>| offset.len() == dim && offset.iter().all(|x| x.abs() < 1e9);
        let is_valid_scale = |scale: &PruningScale| {
            scale.cutoff > 0
                && (0.0..=1.0).contains(&scale.feature_fraction)
                && (1e-9..1e9).contains(&scale.row_scale)
        };
        self.calibration.as_ref().is_none_or(Calibration::is_valid)
            && self.bias_offset.as_ref().is_none_or(is_valid_offset)
            && self.pruning_scales.iter().all(is_valid_scale)
            && self.pruning_scales.is_sorted_by_key(|scale| scale.cutoff)
            && self.scope_models.iter().all(ScopeModel::is_valid)
            && self.scope_models.is_sorted_by(|a, b| a.filter.byte_count > b.filter.byte_count)
            && self.metadata.as_ref().is_none_or(|json| json.get().starts_with('{'))
    }
}
