//! The interface of the update rules, which scale a classifier's steps. `factory.rs` chooses one.

pub mod factory;
mod feature_stats;
mod sgd;
mod weighted;

use super::data::TrainingData;
use super::loss::Loss;
use super::step::RelativeRates;
use crate::corpus::example::Example;
use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::sys::Random;

/// An update rule.
pub trait UpdateRule: Send + Sync {
    /// Returns what the rule requires of encoding and initialization.
    fn setup(&self) -> RuleSetup;

    /// Computes any statistics of `data` and of the initial `output` matrix that the rule needs.
    /// Called once, before training.
    fn fit(&mut self, _data: &TrainingData, _output: &Matrix, _threads: usize) -> Result<()> {
        Ok(())
    }

    /// Returns those of an example's `labels` that its step trains on.
    fn select_labels<'l>(&self, labels: &'l [u32], loss: &dyn Loss, rng: &mut Random) -> &'l [u32];

    /// Returns the scales of an example's step, at the scheduled `lr`. If the features receive
    /// unequal multiples of the gradient, appends those to `feature_weights`.
    fn compute_scales(
        &self,
        example: &Example,
        lr: f32,
        feature_ids: &[u32],
        feature_weights: &mut Vec<f32>,
    ) -> StepScales;

    /// Returns the rates of a step with these `scales` and this `hidden` vector.
    fn compute_rates(&self, scales: StepScales, hidden: &[f32]) -> RelativeRates;

    /// Returns typical rates of a frequent input row and of an output row, for damping merges.
    fn estimate_hot_row_rates(&self) -> RelativeRates;

    /// Returns the learning-rate factor of an extra step on a few words of each example, if any.
    fn get_augmentation_rate(&self) -> Option<f32> {
        None
    }

    /// Returns the feature count at which the hidden vector has the same scale in training as in
    /// prediction, which averages the rows.
    fn mean_feature_count(&self) -> f32 {
        1.0
    }
}

/// What an update rule requires of the rest of a run.
#[derive(Clone, Copy)]
pub struct RuleSetup {
    /// Whether sample weights are implemented by repeating examples.
    pub repeats_weighted_examples: bool,
    /// If set, the input rows start random and the output rows at zero. Otherwise the input rows
    /// start at zero and the output rows orthonormal.
    pub has_random_input: bool,
    /// Whether the output rows have a fixed bias.
    pub has_bias: bool,
    /// Whether sampled softmax may be used. It needs feature weights.
    pub allows_sampled_softmax: bool,
    /// Whether pretrained vectors are additional features, instead of initial rows.
    pub projects_pretrained_vectors: bool,
    /// Whether a warm start replays synthetic examples of the initial model's labels.
    pub replays_labels: bool,
}

/// The scalar factors of one example's step.
#[derive(Clone, Copy)]
pub struct StepScales {
    pub lr: f32,
    /// The hidden vector is the sum of the input rows times this.
    pub hidden_scale: f32,
    /// The input rows receive the gradient times this.
    pub gradient_scale: f32,
}
