//! The gradient step, which is the same for every model, loss and update rule:
//!
//! 1. `hidden` is a scaled sum of input rows.
//! 2. Each selected output row has the logit `row · hidden + bias`.
//! 3. The loss gives each of those rows a residual: its target minus its predicted probability.
//! 4. `gradient = Σ residual × row` is the descent direction of `hidden`.
//! 5. Each output row gains `lr × residual × hidden`, and each input row a multiple of `lr × gradient`.
//!
//! Stages 1 to 4 only read the weights, and stage 5 only writes them. Stages 1 to 3 run on a block
//! of up to four steps, which share the loads of output rows and overlap their cache misses.

use std::ops::Range;

use rand::Rng;
use rand::seq::SliceRandom;

use super::LossSum;
use super::loss::{Loss, OutputBatch, Scoring, StepTargets};
use super::replicas::RowReplicas;
use crate::kernel::matrix::{MatrixView, SharedMatrixView};
use crate::kernel::{
    Element, LANES, SparseGradient, SumMode, WritableElement, add_scaled, add_to_rows, dot_rows,
    dot_rows_batch, padded, sparsify_gradient, squared_norm, sum_rows,
};
use crate::sys::Random;

/// A residual of smaller magnitude is rounded stochastically, to this magnitude or to 0. The
/// expected update is unchanged, and most output rows need no write.
pub const SPARSIFY_THRESHOLD: f32 = 0.02;
/// The period of the random cutoffs that stochastic rounding compares residuals with.
const CUTOFF_PERIOD: usize = 1024;
/// The largest change of the logits in one step. A sigmoid saturates beyond ±8, so this spans its slope.
const MAX_LOGIT_STEP: f32 = 20.0;
/// Steps at up to this learning rate are not clipped. Without clipping, hierarchical softmax lost
/// accuracy on wordnet at 0.7, and diverged on two threads at 1.
const MAX_UNCLIPPED_LR: f32 = 0.25;

/// The settings of a worker's steps.
#[derive(Clone, Copy)]
pub struct StepConfig {
    /// The number of output rows.
    pub target_count: usize,
    /// The number of steps that are scored together: a power of two, and 1 for [`Scoring::Sampled`].
    pub block_size: usize,
    /// See [`SPARSIFY_THRESHOLD`].
    pub sparsify_threshold: f32,
    /// Logarithms are slow, so the loss is computed only once in this many steps.
    pub loss_interval: usize,
}

/// The rates at which a step moves the hidden vector and the output rows, as multiples of `lr`.
#[derive(Clone, Copy)]
pub struct RelativeRates {
    pub hidden: f32,
    pub output: f32,
}

/// The input rows that a step updates. Row `i` gains `lr × gradient_scale × weights[i] × gradient`.
pub struct InputUpdate<'a, C> {
    pub matrix: SharedMatrixView<'a, C>,
    pub rows: &'a [u32],
    pub gradient_scale: f32,
    /// `None` means that every weight is 1.
    pub weights: Option<&'a [f32]>,
}

/// The outcome of stage 3 for one step.
#[derive(Clone)]
struct StepResult {
    /// The step's range in [`Step::residuals`].
    residual_range: Range<usize>,
    /// See [`Loss::compute_step_weight`].
    weight: f32,
}

/// One worker's buffers for the step, and its access to the output matrix.
pub struct Step<'a> {
    loss: &'a dyn Loss,
    is_dense: bool,
    /// See [`MAX_UNCLIPPED_LR`].
    max_unclipped_lr: f32,
    /// The bias of each output row. Empty if there is none.
    bias: &'a [f32],
    config: StepConfig,
    pub output: RowReplicas<'a>,
    pub rng: Random,
    pub loss_sum: LossSum,
    steps_until_loss: usize,
    batch: OutputBatch,
    /// The bias plus the logit correction of each row in `batch`. Empty if all are 0.
    batch_offsets: Vec<f32>,
    /// For a dense loss, the index of every output row, or of its replica.
    dense_rows: Vec<u32>,
    /// The hidden vectors of a block, each of `padded_dim` floats.
    hidden: Vec<f32>,
    padded_dim: usize,
    /// The logits of a block, which stage 3 replaces by their gradients, and each step's range.
    logits: Vec<f32>,
    logit_ranges: Vec<Range<usize>>,
    /// Uniform random numbers between 0 and `sparsify_threshold`.
    cutoffs: Vec<f32>,
    /// The nonzero residuals of a block, with their rows.
    residuals: SparseGradient,
    results: Vec<StepResult>,
    gradient: Vec<f32>,
}

/// The five stages. `step` is an index into the current batch.
impl Step<'_> {
    /// 1. Sets a step's hidden vector to `scale` times the sum of `rows`.
    #[inline]
    pub fn compute_hidden<C: Element>(
        &mut self,
        step: usize,
        input: MatrixView<C>,
        rows: &[u32],
        mode: SumMode,
        scale: f32,
    ) {
        let offset = self.get_index_in_block(step) * self.padded_dim;
        sum_rows(input, rows, mode, scale, &mut self.hidden[offset..offset + self.padded_dim]);
    }

    /// 2. Computes the logits of a block of steps, without the bias.
    #[inline]
    pub fn compute_logits(&mut self, steps: Range<usize>) {
        let (output, target_count) = (self.output.matrix.read(), self.config.target_count);
        self.logit_ranges.clear();
        if self.is_dense {
            let (count, stride) = (steps.len(), padded(target_count));
            self.logit_ranges.extend((0..count).map(|i| i * stride..i * stride + target_count));
            self.ensure_capacity(count * stride);
            let (rows, hidden) =
                (&self.dense_rows[..target_count], &self.hidden[..count * self.padded_dim]);
            return dot_rows_batch(output, rows, hidden, count, &mut self.logits[..count * stride]);
        }
        self.ensure_capacity(self.batch.get_steps(steps.clone()).rows.len() + LANES);
        let mut offset = 0;
        for (step, hidden) in steps.zip(self.hidden.chunks_exact(self.padded_dim)) {
            let rows = self.batch.get_step(step).rows;
            dot_rows(output, rows, hidden, &mut self.logits[offset..]);
            self.logit_ranges.push(offset..offset + rows.len());
            offset += rows.len();
        }
    }

    /// 3. Adds the bias, and computes the sparsified residuals of the same block.
    #[inline]
    pub fn compute_residuals(&mut self, steps: Range<usize>) {
        let Self { loss, batch, logits, logit_ranges, residuals, .. } = self;
        let compute_gradients = |outputs, logits: &mut [f32], offsets: &[f32], len: usize| {
            if !offsets.is_empty() {
                add_scaled(logits, 1.0, &offsets[..len]);
            }
            loss.compute_logit_gradients(outputs, logits, len);
        };
        if self.is_dense {
            for (step, range) in steps.clone().zip(&*logit_ranges) {
                let logits = &mut logits[range.start..];
                compute_gradients(batch.get_step(step), logits, self.bias, range.len());
            }
        } else {
            let outputs = batch.get_steps(steps.clone());
            let offsets = self.batch_offsets.get(outputs.start..).unwrap_or_default();
            compute_gradients(outputs, logits, offsets, outputs.rows.len());
        }

        residuals.len = 0;
        self.results.clear();
        for (step, range) in steps.zip(&*logit_ranges) {
            let (outputs, gradients) = (batch.get_step(step), &logits[range.start..]);
            let rows = if self.is_dense { &self.dense_rows } else { &batch.rows[outputs.start..] };
            let cutoffs = &self.cutoffs[self.rng.next_u32() as usize % CUTOFF_PERIOD..];
            let start = residuals.len;
            sparsify_gradient(
                rows,
                gradients,
                cutoffs,
                range.len(),
                self.config.sparsify_threshold,
                residuals,
            );
            let weight = loss.compute_step_weight(outputs, gradients);
            self.results.push(StepResult { residual_range: start..residuals.len, weight });
            if self.steps_until_loss == 0 {
                self.loss_sum.sum +=
                    f64::from(loss.compute_value(outputs, &gradients[..range.len()]));
                self.loss_sum.step_count += 1;
                self.steps_until_loss = self.config.loss_interval;
            }
            self.steps_until_loss -= 1;
        }
    }

    /// 4. Backpropagates one step's residuals to its hidden vector.
    #[inline]
    pub fn backpropagate(&mut self, step: usize) {
        let range = self.results[self.get_index_in_block(step)].residual_range.clone();
        if !range.is_empty() {
            let mode = SumMode::Weighted(&self.residuals.residuals[range.clone()]);
            let rows = &self.residuals.rows[range];
            sum_rows(self.output.matrix.read(), rows, mode, 1.0, &mut self.gradient);
        }
    }

    /// 5. Updates the output rows and the input rows. `get_rates` receives the hidden vector.
    #[inline]
    pub fn update_weights<C: WritableElement>(
        &self,
        step: usize,
        lr: f32,
        get_rates: impl Fn(&[f32]) -> RelativeRates,
        input: InputUpdate<C>,
    ) {
        let index = self.get_index_in_block(step);
        let StepResult { residual_range, weight } = self.results[index].clone();
        if residual_range.is_empty() {
            return;
        }
        let rows = &self.residuals.rows[residual_range.clone()];
        let residuals = &self.residuals.residuals[residual_range];
        let hidden = &self.hidden[index * self.padded_dim..][..self.padded_dim];
        let rates = get_rates(hidden);
        let lr = self.clip_lr(lr * weight, rates, hidden, residuals);
        add_to_rows(self.output.matrix, rows, Some(residuals), lr * rates.output, hidden);
        let input_lr = lr * input.gradient_scale;
        add_to_rows(input.matrix, input.rows, input.weights, input_lr, &self.gradient);
    }

    /// Lowers `lr` if the step would change its logits by more than [`MAX_LOGIT_STEP`], averaged by
    /// the residuals' magnitudes. It is lowered at most 100-fold, so that an absurd `lr` still
    /// raises a divergence error.
    #[inline]
    fn clip_lr(&self, lr: f32, rates: RelativeRates, hidden: &[f32], residuals: &[f32]) -> f32 {
        if lr <= self.max_unclipped_lr {
            return lr;
        }
        // To first order, this is `Σ residual × logit change` at `lr = 1`.
        let sensitivity = rates.hidden * squared_norm(&self.gradient)
            + rates.output * squared_norm(hidden) * squared_norm(residuals);
        let residual_l1_norm: f32 = residuals.iter().map(|residual| residual.abs()).sum();
        lr.min(MAX_LOGIT_STEP * residual_l1_norm / sensitivity).max(lr / 100.0)
    }

    #[inline]
    fn ensure_capacity(&mut self, logit_count: usize) {
        if self.logits.len() < logit_count {
            self.logits.resize(logit_count, 0.0);
            self.cutoffs =
                generate_cutoffs(logit_count, self.config.sparsify_threshold, &mut self.rng);
        }
    }
}

/// Output rows are selected for a batch of steps in advance, so that they can be prefetched.
impl<'a> Step<'a> {
    /// Creates the buffers, with an empty batch.
    pub fn new(
        loss: &'a dyn Loss,
        bias: &'a [f32],
        output: RowReplicas<'a>,
        config: StepConfig,
        rng: Random,
    ) -> Self {
        let is_dense = loss.scoring() == Scoring::Dense;
        let mut dense_rows = (0..if is_dense { config.target_count as u32 } else { 0 }).collect();
        output.redirect_rows(&mut dense_rows);
        dense_rows.resize(padded(dense_rows.len()), 0);
        let padded_dim = padded(output.matrix.read().cols());
        Self {
            loss,
            is_dense,
            // Hundreds of independent labels can have residuals of one sign, whose gradients add up.
            max_unclipped_lr: if loss.is_multilabel() { 0.0 } else { MAX_UNCLIPPED_LR },
            bias,
            config,
            output,
            rng,
            loss_sum: LossSum::default(),
            steps_until_loss: 0,
            batch: OutputBatch::default(),
            batch_offsets: Vec::new(),
            dense_rows,
            hidden: vec![0.0; config.block_size * padded_dim],
            padded_dim,
            logits: Vec::new(),
            logit_ranges: Vec::new(),
            cutoffs: Vec::new(),
            residuals: SparseGradient::default(),
            results: Vec::new(),
            gradient: vec![0.0; padded_dim],
        }
    }

    /// Clears the batch, and merges the output replicas that are due.
    pub fn start_batch(&mut self, lr: f32) {
        self.output.merge_due_rows(lr);
        self.batch.clear();
    }

    /// Appends a step to the batch.
    #[inline(always)]
    pub fn push_step(&mut self, targets: StepTargets) {
        self.batch.push_step(self.loss, targets, &mut self.rng);
    }

    /// Completes the batch, after which its steps can run.
    pub fn finish_batch(&mut self) {
        if self.is_dense {
            return;
        }
        self.batch_offsets.clone_from(&self.batch.logit_corrections);
        if !self.bias.is_empty() {
            self.batch_offsets.resize(self.batch.rows.len(), 0.0);
            for (offset, &row) in self.batch_offsets.iter_mut().zip(&self.batch.rows) {
                *offset += self.bias[row as usize];
            }
        }
        self.output.redirect_rows(&mut self.batch.rows);
        // The kernels read whole SIMD vectors.
        self.batch.rows.extend([0; LANES]);
    }

    /// Prefetches the output rows of a later step, if the output matrix exceeds the cache.
    #[inline]
    pub fn prefetch_outputs(&self, step: usize) {
        let exceeds_cache = self.config.target_count > self.output.cache_capacity;
        if !self.is_dense && exceeds_cache && step < self.batch.step_count() {
            self.loss.prefetch_outputs(self.output.matrix.read(), self.batch.get_step(step).rows);
        }
    }

    /// Returns the number of steps that are scored together.
    #[inline]
    pub fn block_size(&self) -> usize {
        self.config.block_size
    }

    /// Returns the index of `step` within its block.
    #[inline]
    pub fn get_index_in_block(&self, step: usize) -> usize {
        step & (self.config.block_size - 1)
    }
}

/// Returns `len + CUTOFF_PERIOD` numbers in `0..max`. Each period is the same permutation of evenly
/// spaced values, so a slice at a random offset is uniform at every index.
fn generate_cutoffs(len: usize, max: f32, rng: &mut Random) -> Vec<f32> {
    let mut period: Vec<_> =
        (0..CUTOFF_PERIOD).map(|i| (i as f32 + 0.5) / CUTOFF_PERIOD as f32).collect();
    period.shuffle(rng);
    period.iter().cycle().take(len + CUTOFF_PERIOD).map(|fraction| fraction * max).collect()
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::super::loss::factory::create_loss;
    use super::super::replicas::HotRows;
    use super::*;
    use crate::kernel::matrix::Matrix;
    use crate::options::{ModelKind, Options};

    #[test]
    fn sparsification_preserves_the_mean_residuals() {
        let (target_count, step_count, hot_rows) = (40, 20_000, HotRows::empty(40));
        let fill_row = |row: usize, values: &mut [f32]| values[0] = 1.0 - 0.2 * row as f32;
        let mut matrix = Matrix::from_rows((target_count, 1), 1, fill_row).unwrap();
        let loss = create_loss(&Options::new(ModelKind::Supervised), &[1; 40], false).unwrap();
        let mut measure_residuals = |sparsify_threshold: f32| {
            let config =
                StepConfig { target_count, block_size: 1, sparsify_threshold, loss_interval: 1 };
            // SAFETY: the view stays on this thread.
            let (shared, rng) =
                (unsafe { matrix.share_unsynchronized() }, Random::seed_from_u64(1));
            let output = RowReplicas::new(&hot_rows, shared, 0, 0.0);
            let mut step = Step::new(&*loss, &[], output, config, rng);
            let (mut means, mut nonzero_count) = (vec![0.0; target_count], 0);
            step.push_step(StepTargets::from_ids(&[0]));
            step.compute_hidden(0, shared.read(), &[0], SumMode::Cached, 1.0);
            for _ in 0..step_count {
                step.compute_logits(0..1);
                step.compute_residuals(0..1);
                let residuals = &step.residuals;
                nonzero_count += residuals.len;
                for (&row, &residual) in
                    residuals.rows[..residuals.len].iter().zip(&residuals.residuals)
                {
                    means[row as usize] += f64::from(residual) / step_count as f64;
                }
            }
            (means, nonzero_count / step_count)
        };
        let (expected, dense_count) = measure_residuals(0.0);
        let (actual, sparse_count) = measure_residuals(SPARSIFY_THRESHOLD);
        assert!(expected.iter().zip(&actual).all(|(a, b)| (a - b).abs() < 3e-4));
        assert!(dense_count == target_count && sparse_count < target_count / 2);
    }
}
