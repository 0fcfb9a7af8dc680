//! Approximate top-k search over many labels.
//!
//! Two-bit sketches of the output rows give an estimate of every logit, with a standard error.
//! Only the labels whose upper confidence bound reaches the top `k` are then scored exactly.

use super::weights::Weights;
use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::sketches::{LookupTables, Sketches};
use crate::kernel::top_k::TopK;
use crate::kernel::{dot, vectorized};

/// Exact scoring is about as fast for an output matrix with fewer weights.
const MIN_WEIGHT_COUNT: usize = 2 << 20;
/// A smaller `k` is raised to this, so that the top probability is the same for all of them.
const MIN_K: usize = 5;
/// For a larger `k`, so many labels would be rescored that the index would save little time.
const MAX_K: usize = 100;
/// The width of the confidence bound, in standard errors. On subjects, the top five labels were
/// exact for 997 texts in 1,000 at 3, and for all texts at 3.5.
const CONFIDENCE_WIDTH: f32 = 4.5;

/// An index of a classifier's output rows.
pub struct LabelIndex {
    /// Sketches of all columns but the last.
    sketches: Sketches,
    /// Stored exactly, since its scale may differ from the others'; see `format/bias.rs`.
    last_column: Vec<f32>,
}

/// Reusable per-thread buffers of [`LabelIndex::estimate_logits`].
#[derive(Default)]
pub struct IndexScratch {
    tables: LookupTables,
    standard_errors: Vec<f32>,
    top_k: TopK,
    row: Vec<f32>,
    candidates: Vec<u32>,
}

impl LabelIndex {
    /// Returns the index of `output`, or `None` if exact scoring is about as fast.
    pub fn new(output: &Matrix, threads: usize) -> Result<Option<Self>> {
        let (label_count, dim) = output.shape();
        if label_count * dim < MIN_WEIGHT_COUNT || !(64..=Sketches::MAX_DIM).contains(&dim) {
            return Ok(None);
        }
        let sketches =
            Sketches::new(label_count, dim - 1, threads, |row| &output.row(row)[..dim - 1])?;
        let last_column = (0..label_count).map(|row| output.row(row)[dim - 1]).collect();
        Ok(Some(Self { sketches, last_column }))
    }

    /// Whether the index is faster than exact scoring for the top `k` labels.
    pub fn supports_k(&self, k: usize) -> bool {
        k <= MAX_K
    }

    /// Fills `logits`, which is padded to a multiple of 64. The top `k` are exact. The others are
    /// estimates, which give the softmax denominator within a few percent once the logits are
    /// multiplied by `get_factor` of the largest.
    pub fn estimate_logits(
        &self,
        output: &Weights,
        hidden: &[f32],
        k: usize,
        get_factor: impl FnOnce(f32) -> f32,
        scratch: &mut IndexScratch,
        logits: &mut [f32],
    ) {
        let IndexScratch { tables, standard_errors, top_k, row, candidates } = scratch;
        let ((label_count, dim), k) = (output.shape(), k.max(MIN_K));
        standard_errors.resize(logits.len(), 0.0);
        row.resize(dim, 0.0);
        self.sketches.estimate(&hidden[..dim - 1], tables, logits, standard_errors);

        // Until the last step, `logits` holds the upper confidence bounds.
        let (logits, last_component) = (&mut logits[..label_count], hidden[dim - 1]);
        let terms = logits.iter_mut().zip(&self.last_column).zip(&*standard_errors);
        vectorized!(_ => terms.for_each(|((logit, weight), error)| {
            *logit += last_component * weight + CONFIDENCE_WIDTH * error;
        }));
        let mut score_exactly = |label: u32| {
            output.copy_row(label as usize, row);
            dot(row, hidden)
        };

        // The exact logits of the highest bounds give a lower bound on the k-th largest logit.
        top_k.reset(3 * k);
        top_k.push_all(logits, 0);
        candidates.clear();
        candidates.extend(top_k.iter_unsorted().map(|label| label.id));
        top_k.reset(k);
        candidates.iter().for_each(|&label| top_k.push(score_exactly(label), label));
        let threshold = top_k.threshold();
        let factor = top_k.iter_sorted().next().map_or(1.0, |top| get_factor(top.score));
        for (chunk, first_label) in logits.chunks(64).zip((0..).step_by(64)) {
            if chunk.iter().fold(false, |any, &bound| any | (bound > threshold)) {
                let bounds = chunk.iter().zip(first_label..);
                candidates.extend(bounds.filter(|x| *x.0 > threshold).map(|(_, label)| label));
            }
        }

        // Noise multiplies the expected exponential by exp(variance / 2), so subtract variance / 2.
        let terms = logits.iter_mut().zip(&*standard_errors);
        vectorized!(_ => terms.for_each(|(logit, error)| {
            *logit -= (CONFIDENCE_WIDTH + 0.5 * factor * error) * error;
        }));
        candidates.iter().for_each(|&label| logits[label as usize] = score_exactly(label));
    }
}
