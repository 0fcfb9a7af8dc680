//! Supervised steps: the sum of an example's input rows predicts its labels.

use std::ops::Range;

use rand::RngExt;

use crate::corpus::example::{Example, WordSubsample};
use crate::features::subwords::Subwords;
use crate::kernel::{SumMode, WritableElement, get_prefetch_distance, prefetch_rows};
use crate::sys::Random;
use crate::train::data::TrainingData;
use crate::train::loss::{Loss, Scoring, StepTargets};
use crate::train::replicas::RowReplicas;
use crate::train::rule::{StepScales, UpdateRule};
use crate::train::step::{InputUpdate, Step};
use crate::train::{LossSum, ScheduledPartition, Worker};

struct PreparedStep {
    /// The step's range in the feature arrays of [`InputBatch`].
    features: Range<usize>,
    scales: StepScales,
}

/// The input features of a batch of steps.
#[derive(Default)]
struct InputBatch {
    steps: Vec<PreparedStep>,
    /// The features of all steps, concatenated.
    feature_ids: Vec<u32>,
    /// Each feature's factor in the backward pass. Empty if the update rule has no feature weights.
    feature_weights: Vec<f32>,
    subwords: Subwords,
}

impl InputBatch {
    fn clear(&mut self) {
        self.steps.clear();
        self.feature_ids.clear();
        self.feature_weights.clear();
    }

    /// Appends the step of `example` to this batch and to `step`, unless it has no features.
    #[inline]
    fn push_example(
        &mut self,
        data: &TrainingData,
        rule: &dyn UpdateRule,
        example: Example,
        lr: f32,
        step: &mut Step,
    ) {
        let Self { steps, feature_ids, feature_weights, .. } = self;
        let start = feature_ids.len();
        data.examples.append_feature_ids(example, data.features(), &mut self.subwords, feature_ids);
        let ids = &feature_ids[start..];
        if ids.is_empty() {
            return;
        }
        let labels = select_step_labels(example, rule, &*data.loss, &mut step.rng);
        let scales = rule.compute_scales(&Example { labels, ..example }, lr, ids, feature_weights);
        let weights = feature_weights.get(start..).unwrap_or_default();
        step.push_step(StepTargets {
            ids: labels,
            probabilities: example.probabilities,
            feature_ids: ids,
            feature_weights: weights,
        });
        steps.push(PreparedStep { features: start..feature_ids.len(), scales });
    }
}

/// Returns those of the example's labels that its step trains on.
#[inline]
pub fn select_step_labels<'a>(
    example: Example<'a>,
    rule: &dyn UpdateRule,
    loss: &dyn Loss,
    rng: &mut Random,
) -> &'a [u32] {
    if example.probabilities.is_empty() {
        rule.select_labels(example.labels, loss, rng)
    } else if loss.scoring() == Scoring::PerTarget {
        std::slice::from_ref(sample_soft_label(example, rng))
    } else {
        example.labels
    }
}

/// Samples one of the example's labels in proportion to its probability.
fn sample_soft_label<'a>(example: Example<'a>, rng: &mut Random) -> &'a u32 {
    let mut remainder = rng.random::<f32>() * example.probabilities.iter().sum::<f32>();
    let index = example.probabilities.iter().position(|probability| {
        remainder -= probability;
        remainder < 0.0
    });
    &example.labels[index.unwrap_or(0)]
}

/// The worker for labelled examples.
pub struct ClassifierWorker<'a, C> {
    data: &'a TrainingData,
    rule: &'a dyn UpdateRule,
    input: RowReplicas<'a, C>,
    step: Step<'a>,
    batch: InputBatch,
    subsample: WordSubsample,
    /// The number of input rows between a prefetch and the use.
    prefetch_distance: usize,
}

impl<'a, C: WritableElement> ClassifierWorker<'a, C> {
    pub fn new(
        data: &'a TrainingData,
        rule: &'a dyn UpdateRule,
        input: RowReplicas<'a, C>,
        step: Step<'a>,
    ) -> Self {
        let prefetch_distance = get_prefetch_distance(input.matrix.read().cols());
        let (batch, subsample) = Default::default();
        Self { data, rule, input, step, batch, subsample, prefetch_distance }
    }

    /// Runs stages 1 to 3 for the block of steps that starts at `first_step`.
    #[inline]
    fn forward_block(&mut self, first_step: usize) {
        let InputBatch { steps, feature_ids, .. } = &self.batch;
        let block = first_step..steps.len().min(first_step + self.step.block_size());
        for (PreparedStep { features, scales }, step) in
            steps[block.clone()].iter().zip(first_step..)
        {
            let upcoming =
                feature_ids.get(features.start + self.prefetch_distance..).unwrap_or_default();
            let mode = SumMode::PrefetchForWrite(upcoming);
            let (input, rows) = (self.input.matrix.read(), &feature_ids[features.clone()]);
            self.step.compute_hidden(step, input, rows, mode, scales.hidden_scale);
        }
        block.clone().for_each(|step| self.step.prefetch_outputs(step + block.len()));
        self.step.compute_logits(block.clone());
        self.step.compute_residuals(block);
    }
}

impl<C: WritableElement> Worker for ClassifierWorker<'_, C> {
    fn prepare_batch(&mut self, partition: &ScheduledPartition, indices: Range<usize>) -> usize {
        let Self { data, rule, input, step, batch, subsample, .. } = self;
        input.merge_due_rows(partition.get_lr(indices.start));
        step.start_batch(partition.get_lr(indices.start));
        batch.clear();
        let augmentation_rate = rule.get_augmentation_rate();
        for (example, lr) in partition.iter_examples(indices) {
            batch.push_example(data, *rule, example, lr, step);
            if let Some(rate) = augmentation_rate {
                let shortened = subsample.sample_words(example, &mut step.rng);
                batch.push_example(data, *rule, shortened, rate * lr, step);
            }
        }
        step.finish_batch();
        input.redirect_rows(&mut batch.feature_ids);
        let prefetch_count = self.prefetch_distance.min(batch.feature_ids.len());
        prefetch_rows(input.matrix.read(), &batch.feature_ids[..prefetch_count]);
        batch.steps.len()
    }

    #[inline]
    fn compute_gradient(&mut self, step: usize) {
        if self.step.get_index_in_block(step) == 0 {
            self.forward_block(step);
        }
        self.step.backpropagate(step);
    }

    #[inline]
    fn apply_gradient(&mut self, step: usize) {
        let PreparedStep { ref features, scales } = self.batch.steps[step];
        let update = InputUpdate {
            matrix: self.input.matrix,
            rows: &self.batch.feature_ids[features.clone()],
            gradient_scale: scales.gradient_scale,
            weights: self.batch.feature_weights.get(features.clone()),
        };
        let get_rates = |hidden: &[f32]| self.rule.compute_rates(scales, hidden);
        self.step.update_weights(step, scales.lr, get_rates, update);
    }

    fn merge_replicas(&mut self) {
        self.input.merge_all_rows();
        self.step.output.merge_all_rows();
    }

    fn get_loss_sum(&self) -> LossSum {
        self.step.loss_sum
    }
}
