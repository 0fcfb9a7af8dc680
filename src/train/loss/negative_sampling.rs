//! Negative sampling: distinguishes the target from a few random targets.

use super::label_prior::LabelPrior;
use super::sample_buffer::SampleBuffer;
use super::{Loss, OutputBatch, Scoring, StepTargets};
use crate::error::{Result, ensure};
use crate::kernel::matrix::MatrixView;
use crate::kernel::prefetch_rows;
use crate::sys::Random;
use crate::train::NegativeTable;

/// The binary cross-entropy of the target's row and of `negative_count` sampled rows.
pub struct NegativeSampling {
    table: NegativeTable,
    negative_count: usize,
}

impl NegativeSampling {
    pub fn new(counts: &[i64], negative_count: usize) -> Result<Self> {
        ensure!(
            counts.len() > 1,
            Data,
            "loss='ns' needs at least two labels or words to sample negatives from, but the \
             dictionary has {}; choose another loss",
            counts.len()
        );
        Ok(Self { table: NegativeTable::new(counts), negative_count })
    }
}

impl Loss for NegativeSampling {
    fn select_outputs(&self, step: StepTargets, rng: &mut Random, batch: &mut OutputBatch) {
        let OutputBatch { rows, targets, negatives, .. } = batch;
        for &id in step.ids {
            targets.resize(rows.len(), 0.0);
            targets.push(1.0);
            rows.push(id);
            negatives.append_samples(&self.table, id, self.negative_count, rng, rows);
        }
    }

    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32> {
        prior.compute_log_odds()
    }

    fn scoring(&self) -> Scoring {
        Scoring::PerTarget
    }

    fn estimate_scored_rows(&self) -> usize {
        self.negative_count.max(10)
    }

    /// A step updates few output rows, so each needs a larger update.
    fn adjust_output_rate(&self, requested_rate: f32) -> f32 {
        (4.0 * requested_rate).min(0.5)
    }

    /// Reused negatives are already in cache.
    fn prefetch_outputs(&self, output: MatrixView<f32>, rows: &[u32]) {
        for rows in rows.chunks(self.negative_count + 1) {
            prefetch_rows(output, &[rows[0]]);
            SampleBuffer::iter_first_uses(&rows[1..]).for_each(|row| prefetch_rows(output, &[row]));
        }
    }
}
