//! Skip-gram steps, in which a word predicts its context, and CBOW steps, which do the reverse.
//!
//! A word's input rows are summed once, when it enters the window, and updated once, when it leaves.
//! In between, steps read the cached sum, and add their gradients both to it and to a pending total.

use std::ops::Range;

use rand::RngExt;

use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::{SumMode, WritableElement, add_to_rows, get_prefetch_distance, sum_rows};
use crate::options::ModelKind;
use crate::train::data::TrainingData;
use crate::train::loss::{Scoring, StepTargets};
use crate::train::replicas::RowReplicas;
use crate::train::step::{InputUpdate, RelativeRates, Step};
use crate::train::{LossSum, ScheduledPartition, Worker};

/// The number of context words that one skip-gram step predicts. The hidden vector is updated only
/// between steps, and rare words get worse vectors if a step covers the whole window.
const CONTEXT_WORDS_PER_STEP: usize = 4;

/// One step. Its positions are indices into [`WindowWorker::word_ids`].
#[derive(Clone, Copy)]
struct PreparedStep {
    centre: u32,
    /// The hidden vector averages the words at `start..end`; under CBOW, except for `centre`.
    start: u32,
    end: u32,
    lr: f32,
}

/// The worker for unlabelled text.
pub struct WindowWorker<'a, C> {
    data: &'a TrainingData,
    input: RowReplicas<'a, C>,
    step: Step<'a>,
    /// The words of the batch that remain after subsampling.
    word_ids: Vec<u32>,
    /// The features of those words, concatenated, and the offset at which each word's start.
    feature_ids: Vec<u32>,
    feature_offsets: Vec<usize>,
    steps: Vec<PreparedStep>,
    /// The positions that are in `cache`.
    cached_positions: Range<usize>,
    /// A ring buffer of the words' row sums, followed by a ring buffer of their pending gradients.
    cache: Matrix,
    /// The largest distance of an input word from the centre: `ws` for CBOW, and 0 for skip-gram.
    input_radius: usize,
    /// The current step's rows in `cache`, and the multiple of the gradient that each receives.
    cache_rows: Vec<u32>,
    gradient_weights: Vec<f32>,
    context_ids: Vec<u32>,
    /// The numbers of steps and of their targets so far. The reported loss is per target.
    step_count: usize,
    target_count: usize,
}

impl<'a, C: WritableElement> WindowWorker<'a, C> {
    pub fn new(data: &'a TrainingData, input: RowReplicas<'a, C>, step: Step<'a>) -> Result<Self> {
        let options = &data.options;
        let input_radius = if options.model == ModelKind::Cbow { options.ws as usize } else { 0 };
        Ok(Self {
            data,
            input,
            step,
            word_ids: Vec::new(),
            feature_ids: Vec::new(),
            feature_offsets: Vec::new(),
            steps: Vec::new(),
            cached_positions: 0..0,
            cache: Matrix::zeros(2 * (2 * input_radius + 1).next_power_of_two(), options.dim)?,
            input_radius,
            cache_rows: Vec::new(),
            gradient_weights: Vec::new(),
            context_ids: Vec::new(),
            step_count: 0,
            target_count: 0,
        })
    }

    /// Returns the capacity of each ring buffer, which is a power of two.
    fn ring_size(&self) -> usize {
        self.cache.shape().0 / 2
    }

    /// Returns the row of `cache` that holds the sum for `position`.
    fn get_cache_row(&self, position: usize) -> usize {
        position & (self.ring_size() - 1)
    }

    fn get_feature_range(&self, position: usize) -> Range<usize> {
        self.feature_offsets[position]..self.feature_offsets[position + 1]
    }

    /// Appends the steps of the example at `positions`.
    #[inline]
    fn prepare_steps(&mut self, positions: Range<u32>, context_words_per_step: usize, lr: f32) {
        let Self { data, step, word_ids, steps, context_ids, target_count, .. } = self;
        for centre in positions.clone() {
            let radius = step.rng.random_range(1..=data.options.ws as u32);
            let start = centre.saturating_sub(radius).max(positions.start);
            let end = (centre + radius + 1).min(positions.end);
            if data.options.model == ModelKind::Skipgram {
                context_ids.clear();
                context_ids.extend_from_slice(&word_ids[start as usize..centre as usize]);
                context_ids.extend_from_slice(&word_ids[centre as usize + 1..end as usize]);
                *target_count += context_ids.len();
                for ids in context_ids.chunks(context_words_per_step) {
                    steps.push(PreparedStep { centre, start: centre, end: centre + 1, lr });
                    step.push_step(StepTargets::from_ids(ids));
                }
            } else if end - start > 1 {
                *target_count += 1;
                steps.push(PreparedStep { centre, start, end, lr });
                step.push_step(StepTargets::from_ids(&[word_ids[centre as usize]]));
            }
        }
    }

    /// Applies the pending gradients of the positions before `end`, and evicts them from the cache.
    #[inline]
    fn flush_gradients(&mut self, end: usize) {
        let cached = self.cached_positions.clone();
        for position in cached.start..end.min(cached.end) {
            let rows = &self.feature_ids[self.get_feature_range(position)];
            let pending_row = self.ring_size() + self.get_cache_row(position);
            let pending_gradient = self.cache.padded_row_mut(pending_row);
            add_to_rows(self.input.matrix, rows, None, 1.0, pending_gradient);
            pending_gradient.fill(0.0);
        }
        self.cached_positions = cached.start.max(end)..cached.end.max(end);
    }

    /// Caches the row sums of the positions before `end`.
    #[inline]
    fn fill_cache(&mut self, end: usize) {
        let input = self.input.matrix.read();
        for position in self.cached_positions.end..end {
            let (range, cache_row) =
                (self.get_feature_range(position), self.get_cache_row(position));
            let upcoming =
                self.feature_ids.get(range.start + get_prefetch_distance(input.cols())..);
            let mode = SumMode::PrefetchForWrite(upcoming.unwrap_or_default());
            sum_rows(
                input,
                &self.feature_ids[range],
                mode,
                1.0,
                self.cache.padded_row_mut(cache_row),
            );
            self.cached_positions.end += 1;
        }
    }
}

impl<C: WritableElement> Worker for WindowWorker<'_, C> {
    fn prepare_batch(&mut self, partition: &ScheduledPartition, indices: Range<usize>) -> usize {
        let TrainingData { examples, loss, keep_probabilities, .. } = self.data;
        let context_words_per_step =
            if loss.scoring() == Scoring::PerTarget { CONTEXT_WORDS_PER_STEP } else { 1 };
        self.input.merge_due_rows(partition.get_lr(indices.start));
        self.step.start_batch(partition.get_lr(indices.start));
        self.word_ids.clear();
        self.steps.clear();
        self.cached_positions = 0..0;
        for (example, lr) in partition.iter_examples(indices) {
            let start = self.word_ids.len() as u32;
            for &word_id in example.word_ids {
                let is_dropped =
                    self.step.rng.random::<f32>() > keep_probabilities[word_id as usize];
                // Pushing and truncating avoids an unpredictable branch.
                self.word_ids.push(word_id);
                self.word_ids.truncate(self.word_ids.len() - usize::from(is_dropped));
            }
            self.prepare_steps(start..self.word_ids.len() as u32, context_words_per_step, lr);
        }
        self.feature_ids.clear();
        self.feature_offsets.clear();
        self.feature_offsets.push(0);
        self.word_ids.iter().for_each(|&word_id| examples.word_features.prefetch(word_id));
        for &word_id in &self.word_ids {
            examples.word_features.append_ids(word_id, &mut self.feature_ids);
            self.feature_offsets.push(self.feature_ids.len());
        }
        self.step.finish_batch();
        self.input.redirect_rows(&mut self.feature_ids);
        self.step_count += self.steps.len();
        self.steps.len()
    }

    #[inline]
    fn compute_gradient(&mut self, step: usize) {
        let PreparedStep { centre, start, end, .. } = self.steps[step];
        let is_skipgram = self.input_radius == 0;
        self.step.prefetch_outputs(step + if is_skipgram { 1 } else { 2 });
        self.flush_gradients((centre as usize).saturating_sub(self.input_radius));
        self.fill_cache(end as usize);
        self.cache_rows.clear();
        self.gradient_weights.clear();
        for position in (start..end).filter(|&position| is_skipgram || position != centre) {
            self.cache_rows.push(self.get_cache_row(position as usize) as u32);
            // Each of a word's rows receives the gradient, so their sum receives it once per row.
            self.gradient_weights.push(self.get_feature_range(position as usize).len() as f32);
        }
        let scale = 1.0 / self.gradient_weights.iter().sum::<f32>();
        self.step.compute_hidden(step, self.cache.view(), &self.cache_rows, SumMode::Cached, scale);
        self.step.compute_logits(step..step + 1);
        self.step.compute_residuals(step..step + 1);
        self.step.backpropagate(step);
    }

    #[inline]
    fn apply_gradient(&mut self, step: usize) {
        // Each word's pending gradient is updated along with its cached sum.
        for i in 0..self.cache_rows.len() {
            self.cache_rows.push(self.ring_size() as u32 + self.cache_rows[i]);
            self.gradient_weights.push(1.0);
        }
        let update = InputUpdate {
            // SAFETY: the view stays on this worker's thread.
            matrix: unsafe { self.cache.share_unsynchronized() },
            rows: &self.cache_rows,
            gradient_scale: 1.0,
            weights: Some(&self.gradient_weights),
        };
        let rates = RelativeRates { hidden: 1.0, output: 1.0 };
        self.step.update_weights(step, self.steps[step].lr, |_| rates, update);
        if step + 1 == self.steps.len() {
            self.flush_gradients(self.word_ids.len());
        }
    }

    fn merge_replicas(&mut self) {
        self.input.merge_all_rows();
        self.step.output.merge_all_rows();
    }

    fn get_loss_sum(&self) -> LossSum {
        let steps_per_target = self.step_count as f64 / self.target_count.max(1) as f64;
        LossSum { sum: self.step.loss_sum.sum * steps_per_target, ..self.step.loss_sum }
    }
}
