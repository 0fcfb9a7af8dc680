//! Softmax over all targets, optionally robust to label noise.

use super::label_prior::LabelPrior;
use super::{Loss, OutputBatch, Scoring, StepOutputs, StepTargets};
use crate::kernel::softmax;
use crate::sys::Random;

/// The cross-entropy of a softmax over all output rows.
pub struct Softmax {
    target_count: usize,
    noise: Option<LabelNoise>,
}

impl Softmax {
    /// `label_noise` is the assumed fraction of random labels; see [`LabelNoise`].
    pub fn new(counts: &[i64], label_noise: f32) -> Self {
        Self { target_count: counts.len(), noise: LabelNoise::new(label_noise, counts) }
    }
}

impl Loss for Softmax {
    fn select_outputs(&self, step: StepTargets, _: &mut Random, batch: &mut OutputBatch) {
        batch.push_normalized_positives(step);
    }

    fn compute_logit_gradients(&self, outputs: StepOutputs, logits: &mut [f32], len: usize) {
        softmax(logits, len);
        outputs.subtract_from_dense(logits);
    }

    fn compute_value(&self, outputs: StepOutputs, logit_gradients: &[f32]) -> f32 {
        outputs.compute_cross_entropy(outputs.rows.iter().map(|&row| logit_gradients[row as usize]))
    }

    fn compute_step_weight(&self, outputs: StepOutputs, logit_gradients: &[f32]) -> f32 {
        let (Some(noise), Some(label)) = (&self.noise, outputs.single_label) else { return 1.0 };
        noise.compute_weight(label, logit_gradients[label as usize] + 1.0)
    }

    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32> {
        prior.compute_centred_log_probabilities()
    }

    fn scoring(&self) -> Scoring {
        Scoring::Dense
    }

    fn estimate_scored_rows(&self) -> usize {
        self.target_count
    }

    fn predicts_with_softmax(&self) -> bool {
        true
    }
}

/// A mixture model of the labels: with probability `rate`, an example's label is drawn from the
/// label frequencies, independently of its text.
pub struct LabelNoise {
    rate: f32,
    /// `rate` times the frequency of each label.
    label_rates: Vec<f32>,
}

impl LabelNoise {
    /// Returns `None` if `rate` is 0.
    pub fn new(rate: f32, counts: &[i64]) -> Option<Self> {
        let total: f32 = counts.iter().map(|&count| count as f32).sum();
        let label_rates = counts.iter().map(|&count| rate * count as f32 / total);
        (rate > 0.0).then(|| Self { rate, label_rates: label_rates.collect() })
    }

    /// Returns the posterior probability that `label` is not noise, divided by the prior `1 - rate`,
    /// if the model predicts it with `probability`. A label that the model finds unlikely gets a
    /// small weight.
    #[inline]
    pub fn compute_weight(&self, label: u32, probability: f32) -> f32 {
        probability
            / ((1.0 - self.rate) * probability + self.label_rates[label as usize]).max(1e-20)
    }
}
