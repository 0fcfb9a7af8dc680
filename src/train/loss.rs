//! The interface of the losses. `factory.rs` chooses among the five implementations.
//!
//! A loss selects output rows for each step, and a target probability for each row. Every loss is
//! a cross-entropy, so the gradient with respect to a row's logit is its predicted probability
//! minus its target probability. `step.rs` backpropagates that gradient.

pub mod factory;
mod hierarchical_softmax;
pub mod label_prior;
mod negative_sampling;
mod one_vs_all;
mod sample_buffer;
pub mod sampled_softmax;
mod softmax;

use std::ops::Range;

use self::label_prior::LabelPrior;
use self::sample_buffer::SampleBuffer;
use crate::kernel::matrix::MatrixView;
use crate::kernel::{add_scaled, apply_sigmoid, prefetch_rows};
use crate::sys::Random;
use crate::text::source::get_label_probability;
use crate::tree::Paths;

/// Added to probabilities before taking their logarithm.
const LOG_EPSILON: f32 = 1e-7;

/// A loss over a fixed set of targets, which are labels or words.
pub trait Loss: Send + Sync {
    /// Appends the output rows of one step to `batch.rows`, and their target probabilities to
    /// `batch.targets`. Trailing zeros may be omitted. A dense loss appends only the positive rows.
    fn select_outputs(&self, step: StepTargets, rng: &mut Random, batch: &mut OutputBatch);

    /// Replaces the first `len` of `logits` by the gradient of the loss with respect to each.
    /// `logits` must be padded to a whole SIMD vector. By default, each has its own sigmoid.
    fn compute_logit_gradients(&self, outputs: StepOutputs, logits: &mut [f32], len: usize) {
        apply_sigmoid(logits, len);
        add_scaled(logits, -1.0, outputs.targets);
    }

    /// Returns the loss of a step, given its logit gradients. By default, the binary cross-entropy.
    fn compute_value(&self, _outputs: StepOutputs, logit_gradients: &[f32]) -> f32 {
        compute_binary_cross_entropy(logit_gradients)
    }

    /// Returns a factor for the learning rate of a step, given its logit gradients.
    fn compute_step_weight(&self, _outputs: StepOutputs, _logit_gradients: &[f32]) -> f32 {
        1.0
    }

    /// Returns the logit offsets under which a zero hidden vector predicts `prior`.
    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32>;

    /// Which rows a step scores.
    fn scoring(&self) -> Scoring;

    /// Returns roughly how many output rows a step scores.
    fn estimate_scored_rows(&self) -> usize;

    /// Whether an example's labels are all its positives, and every other label is a negative.
    /// Then it may have any number of labels, including none.
    fn is_multilabel(&self) -> bool {
        false
    }

    /// Whether prediction normalizes the logits with a softmax.
    fn predicts_with_softmax(&self) -> bool {
        false
    }

    /// Returns the targets' paths, if the output rows are the inner nodes of a Huffman tree.
    fn get_tree_paths(&self) -> Option<&Paths> {
        None
    }

    /// Returns the learning rate of the output rows relative to that of the hidden vector, for an
    /// update rule that requests `requested_rate`.
    fn adjust_output_rate(&self, requested_rate: f32) -> f32 {
        requested_rate.min(0.5)
    }

    /// Allocates any state that the loss keeps per input feature. Called once, before training.
    fn allocate_feature_state(&mut self, _feature_count: usize) {}

    /// Prefetches those of a step's `rows` that may be out of cache.
    fn prefetch_outputs(&self, output: MatrixView<f32>, rows: &[u32]) {
        rows.iter().for_each(|&row| prefetch_rows(output, &[row]));
    }
}

/// Which output rows a step scores.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scoring {
    /// All rows.
    Dense,
    /// A sample that approximates all rows.
    Sampled,
    /// A few rows for each target. The loss is a sum of independent terms, one per row.
    PerTarget,
}

/// What one step is to predict.
#[derive(Clone, Copy, Default)]
pub struct StepTargets<'a> {
    /// Label ids or word ids.
    pub ids: &'a [u32],
    /// The probability of each. Empty unless the labels are soft; unused by [`Scoring::PerTarget`].
    pub probabilities: &'a [f32],
    /// The step's input features and their weights, from which hard negatives are found.
    pub feature_ids: &'a [u32],
    pub feature_weights: &'a [f32],
}

impl<'a> StepTargets<'a> {
    /// Creates hard targets with no features.
    #[inline]
    pub fn from_ids(ids: &'a [u32]) -> Self {
        Self { ids, ..Self::default() }
    }
}

/// The output rows of a batch of steps, and one worker's buffers for selecting them.
#[derive(Default)]
pub struct OutputBatch {
    /// The rows of all steps, concatenated.
    pub rows: Vec<u32>,
    /// The target probability of each of `rows`.
    targets: Vec<f32>,
    /// What to add to the logit of each of `rows`. Empty unless the loss is sampled softmax.
    pub logit_corrections: Vec<f32>,
    /// Where each step's rows end.
    ends: Vec<usize>,
    /// Each step's label, if it has exactly one. Empty unless the loss is a softmax.
    single_labels: Vec<Option<u32>>,
    negatives: SampleBuffer,
    /// Sampled softmax's score for each label, and the labels whose score is nonzero.
    candidate_scores: Vec<f32>,
    candidates: Vec<u32>,
}

/// The part of an [`OutputBatch`] for one step, or for consecutive steps.
#[derive(Clone, Copy)]
pub struct StepOutputs<'a> {
    pub rows: &'a [u32],
    targets: &'a [f32],
    single_label: Option<u32>,
    /// The index of `rows[0]` in the batch.
    pub start: usize,
}

impl OutputBatch {
    /// Removes all steps.
    pub fn clear(&mut self) {
        self.rows.clear();
        self.targets.clear();
        self.logit_corrections.clear();
        self.ends.clear();
        self.single_labels.clear();
    }

    /// Appends a step, with the rows that `loss` selects.
    #[inline(always)]
    pub fn push_step(&mut self, loss: &dyn Loss, step: StepTargets, rng: &mut Random) {
        loss.select_outputs(step, rng, self);
        self.targets.resize(self.rows.len(), 0.0);
        self.ends.push(self.rows.len());
    }

    /// Returns the number of steps.
    #[inline]
    pub fn step_count(&self) -> usize {
        self.ends.len()
    }

    /// Returns the outputs of one step.
    #[inline]
    pub fn get_step(&self, step: usize) -> StepOutputs<'_> {
        self.get_steps(step..step + 1)
    }

    /// Returns the concatenated outputs of `steps`.
    #[inline]
    pub fn get_steps(&self, steps: Range<usize>) -> StepOutputs<'_> {
        let start = steps.start.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        let range = start..self.ends[steps.end - 1];
        StepOutputs {
            start,
            rows: &self.rows[range.clone()],
            targets: &self.targets[range],
            single_label: self.single_labels.get(steps.start).copied().flatten(),
        }
    }

    /// Appends the row and the probability of each distinct target.
    #[inline]
    fn push_positives(&mut self, step: StepTargets) {
        for (i, &id) in step.ids.iter().enumerate() {
            if !step.ids[..i].contains(&id) {
                self.rows.push(id);
                self.targets.push(get_label_probability(step.probabilities, i));
            }
        }
    }

    /// Like [`push_positives`](Self::push_positives), with the probabilities normalized to sum to 1.
    #[inline]
    fn push_normalized_positives(&mut self, step: StepTargets) {
        let start = self.rows.len();
        self.push_positives(step);
        let total: f32 = self.targets[start..].iter().sum();
        self.targets[start..].iter_mut().for_each(|target| *target /= total);
        self.single_labels.push((self.rows.len() - start == 1).then(|| self.rows[start]));
    }
}

impl StepOutputs<'_> {
    /// Subtracts the targets from `probabilities`, which has an element for every output row.
    #[inline]
    fn subtract_from_dense(&self, probabilities: &mut [f32]) {
        for (&row, target) in self.rows.iter().zip(self.targets) {
            probabilities[row as usize] -= target;
        }
    }

    /// Returns the cross-entropy of a softmax, given the logit gradient of each of `rows`.
    fn compute_cross_entropy(&self, logit_gradients: impl Iterator<Item = f32>) -> f32 {
        let terms = self.targets.iter().zip(logit_gradients);
        terms.map(|(target, gradient)| -target * (gradient + target + LOG_EPSILON).ln()).sum()
    }
}

/// Returns the summed cross-entropy of sigmoids whose targets are 0 or 1.
fn compute_binary_cross_entropy(logit_gradients: &[f32]) -> f32 {
    // A product of four probabilities cannot underflow, and needs only one logarithm.
    let get_likelihood = |gradient: &f32| 1.0 - gradient.abs() + LOG_EPSILON;
    let chunks = logit_gradients.chunks(4);
    chunks.map(|chunk| -chunk.iter().map(get_likelihood).product::<f32>().ln()).sum()
}
