//! The parts of a calibration that are not fitted.

use super::inherited::CalibrationPrior;
use crate::model::activation::Activation;
use crate::train::loss::sampled_softmax::MAX_DENSE_LABELS;

/// Under a sigmoid, about this many labels of a text can have a high probability.
pub const MAX_RANK_COUNT: usize = 8;

/// The properties of a classifier that determine the form of its calibration.
#[derive(Clone, Copy)]
pub struct CalibrationConfig {
    pub activation: Activation,
    /// Whether the logits are normalized by softmax. With many labels, that precedes a sigmoid too.
    pub applies_softmax: bool,
    /// Whether the whole calibration must fit in fastText's format. The only parameter is then a
    /// constant factor on the raw logits.
    pub portable: bool,
    pub label_count: usize,
    pub base_scale: BaseScale,
    pub prior: CalibrationPrior,
}

/// Returns [`BaseScale::multiplier`] for a model that is trained from scratch.
pub fn get_base_multiplier(example_count: f32) -> f32 {
    // A model trained on few examples knows few features of a new text, so its raw logits are too
    // small relative to the bias. The line is fitted to five data sets at 10 to 40,000 examples.
    (1.25 - 0.2 * (example_count / 100.0).ln()).clamp(0.0, 1.25).exp()
}

impl CalibrationConfig {
    pub fn has_link(&self) -> bool {
        self.activation == Activation::Sigmoid && !self.portable
    }

    /// Whether the logits are rescaled by their spread. Under softmax, that lowers the Brier score by
    /// 7% on wordnet's 4,912 labels, but only by 1% with up to 205, which is not worth its time.
    pub fn has_spread_scale(&self) -> bool {
        let has_many_labels = self.label_count > MAX_DENSE_LABELS;
        self.has_link()
            || self.activation == Activation::Softmax && !self.portable && has_many_labels
    }

    /// Returns the number of top labels of a text that the fit uses.
    pub fn get_rank_count(&self) -> usize {
        if self.has_link() { MAX_RANK_COUNT } else { MAX_RANK_COUNT / 2 }
    }
}

/// The factor on a text's raw logits, before the bias is added. It is not fitted, because it changes
/// their size relative to the bias, and so the ranking of the labels.
#[derive(Clone, Copy)]
pub struct BaseScale {
    /// The factor at `mean_feature_count`.
    pub multiplier: f32,
    /// The geometric mean of the training examples' feature counts.
    pub mean_feature_count: f32,
    /// At other feature counts `n`, the factor is proportional to `n / (n + pseudo_count)`.
    pub pseudo_count: f32,
}

impl BaseScale {
    /// Returns the factor for a text with `feature_count` features.
    pub fn get_factor(&self, feature_count: usize) -> f32 {
        let shrink = |count: f32| count / (count + self.pseudo_count);
        self.multiplier * shrink(feature_count.max(1) as f32) / shrink(self.mean_feature_count)
    }
}
