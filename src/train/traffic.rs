//! Estimates cache-coherence traffic, for core counts at which the tests cannot measure time.

use serde::Serialize;

use super::matrices::InputMatrix;
use super::replicas::HotRows;
use super::row_access::{RowAccessStats, estimate_rows_per_example};
use super::run::Run;
use crate::error::Result;

/// The mean memory traffic per example.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CoherenceEstimate {
    /// The bytes of the replicas that are merged.
    merged_bytes: f32,
    /// An upper bound on the shared cache lines that merges and steps write.
    shared_lines: f32,
    /// The bytes of the rows that steps read.
    read_bytes: f32,
}

impl CoherenceEstimate {
    /// Computes the estimate from the merge intervals of `run`.
    pub(super) fn from_run(run: &Run) -> Result<Self> {
        let (data, config) = (&run.context.data, &run.context.parallel_config);
        let (uses, mut estimate) =
            (RowAccessStats::estimate(data, config.batch_size)?, Self::default());
        let mut add_matrix =
            |hot_rows: &HotRows, uses: &[f32], rows_read: f32, row_bytes: usize| {
                let merges = hot_rows.count_merges_per_batch() / config.batch_size as f32;
                let direct_writes = hot_rows.sum_unreplicated_uses(uses) / config.batch_size as f32;
                estimate.merged_bytes += merges * row_bytes as f32;
                estimate.shared_lines += (merges + direct_writes) * row_bytes.div_ceil(64) as f32;
                estimate.read_bytes += rows_read * row_bytes as f32;
            };
        let input_row_bytes = match &run.matrices.input {
            InputMatrix::Float(matrix) => matrix.view().row_bytes(),
            InputMatrix::FixedPoint(matrix) => matrix.view().row_bytes(),
        };
        let input_rows = data.examples.mean_feature_count;
        add_matrix(&config.hot_inputs, &uses.input, input_rows, input_row_bytes);
        let output_rows = estimate_rows_per_example(data) - input_rows;
        let output_row_bytes = run.matrices.output.view().row_bytes();
        add_matrix(&config.hot_outputs, &uses.output, output_rows, output_row_bytes);
        Ok(estimate)
    }
}
