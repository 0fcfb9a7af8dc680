//! fastText's update rule: stochastic gradient descent on the mean of an example's input rows.

use rand::RngExt;

use super::{RuleSetup, StepScales, UpdateRule};
use crate::corpus::example::Example;
use crate::sys::Random;
use crate::train::loss::Loss;
use crate::train::step::RelativeRates;

/// Plain stochastic gradient descent.
pub struct Sgd;

impl UpdateRule for Sgd {
    fn setup(&self) -> RuleSetup {
        RuleSetup {
            repeats_weighted_examples: true,
            has_random_input: true,
            has_bias: false,
            allows_sampled_softmax: false,
            projects_pretrained_vectors: false,
            replays_labels: false,
        }
    }

    /// Like fastText, samples one label unless the loss is multilabel.
    fn select_labels<'l>(&self, labels: &'l [u32], loss: &dyn Loss, rng: &mut Random) -> &'l [u32] {
        if labels.len() == 1 || loss.is_multilabel() {
            labels
        } else {
            std::slice::from_ref(&labels[rng.random_range(0..labels.len())])
        }
    }

    fn compute_scales(
        &self,
        example: &Example,
        lr: f32,
        feature_ids: &[u32],
        _: &mut Vec<f32>,
    ) -> StepScales {
        let scale = 1.0 / feature_ids.len() as f32;
        StepScales { lr: lr * example.weight, hidden_scale: scale, gradient_scale: scale }
    }

    fn compute_rates(&self, scales: StepScales, _: &[f32]) -> RelativeRates {
        RelativeRates { hidden: scales.gradient_scale, output: 1.0 }
    }

    fn estimate_hot_row_rates(&self) -> RelativeRates {
        RelativeRates { hidden: 1.0, output: 1.0 }
    }
}
