//! Per-worker replicas of hot rows, which are the rows that every worker writes often.
//!
//! If such a row were shared, its cache lines would move between cores on every write, and two
//! threads would be slower than one. So each worker updates a replica at the end of the same matrix.
//! Periodically it merges: it adds its local delta to the shared row, and copies the result back.

use crate::kernel::matrix::SharedMatrixView;
use crate::kernel::rowset::RowSet;
use crate::kernel::{Element, merge_rows};

/// A replica that is merged less often would be too stale.
const MIN_MERGES_PER_EPOCH: f32 = 8.0;
/// A replica that is used less often would save no coherence traffic.
const MIN_USES_PER_MERGE: f32 = 6.0;
/// Unused rows between the replicas of two workers, which prevent false sharing.
const PADDING_ROWS: usize = 16;

/// Returns how many rows of `row_bytes` bytes fit in a typical per-core cache of 2 MB.
pub fn compute_cache_capacity(row_bytes: usize) -> usize {
    (2 << 20) / row_bytes
}

/// The rows of a matrix that are replicated, and the merge interval of each.
pub struct HotRows {
    rows: RowSet,
    /// `tiers[t]` lists the rows that are merged every `2^t` batches, each with its rank in `rows`.
    tiers: Vec<Vec<[u32; 2]>>,
    /// The number of shared rows, which the replicas follow.
    shared_row_count: usize,
}

/// The limits within which hot rows are selected.
#[derive(Clone, Copy)]
pub struct ReplicaLimits {
    /// The number of batches that one worker processes in an epoch.
    pub batches_per_epoch: f32,
    /// The number of times that a worker may use a replica between merges.
    pub uses_per_merge: f32,
    pub max_rows: usize,
}

impl HotRows {
    /// Replicates no row.
    pub fn empty(shared_row_count: usize) -> Self {
        Self { rows: RowSet::from_members(std::iter::empty()), tiers: Vec::new(), shared_row_count }
    }

    /// Selects the frequently used rows. `uses` has each row's expected number of uses per batch.
    pub fn select_frequent(uses: &[f32], limits: ReplicaLimits) -> Self {
        let min_uses = MIN_MERGES_PER_EPOCH * MIN_USES_PER_MERGE / limits.batches_per_epoch;
        Self::select(uses, min_uses, limits)
    }

    /// Selects up to `limits.max_rows` of the rows that have at least `min_uses` uses per batch.
    pub fn select(uses: &[f32], min_uses: f32, limits: ReplicaLimits) -> Self {
        let get_uses = |row: u32| uses[row as usize];
        let mut selected: Vec<u32> =
            (0..uses.len() as u32).filter(|&row| get_uses(row) >= min_uses).collect();
        if selected.len() > limits.max_rows {
            selected.select_nth_unstable_by(limits.max_rows, |&a, &b| {
                get_uses(b).total_cmp(&get_uses(a))
            });
            selected.truncate(limits.max_rows);
        }
        let max_interval = limits.batches_per_epoch / MIN_MERGES_PER_EPOCH;
        let (rows, mut tiers) = (RowSet::from_members(selected.into_iter()), Vec::new());
        for (row, rank) in rows.members().zip(0..) {
            let interval = (limits.uses_per_merge / get_uses(row)).min(max_interval);
            let tier = (interval as u32).max(1).ilog2() as usize;
            tiers.resize(tiers.len().max(tier + 1), Vec::new());
            tiers[tier].push([row, rank]);
        }
        Self { rows, tiers, shared_row_count: uses.len() }
    }

    /// Returns the height of a matrix with space for `worker_count` workers. For every hot row, each
    /// has a replica, and a snapshot of it as of the last merge.
    pub fn compute_matrix_height(&self, worker_count: usize) -> usize {
        self.shared_row_count + PADDING_ROWS + worker_count * (2 * self.rows.size() + PADDING_ROWS)
    }

    /// Returns the mean number of rows that a worker merges per batch.
    #[cfg(feature = "test-hooks")]
    pub fn count_merges_per_batch(&self) -> f32 {
        self.tiers.iter().zip(0..).map(|(rows, tier)| rows.len() as f32 / 2_f32.powi(tier)).sum()
    }

    /// Returns the sum of `uses` over the rows that are not replicated.
    #[cfg(feature = "test-hooks")]
    pub fn sum_unreplicated_uses(&self, uses: &[f32]) -> f32 {
        uses.iter().zip(0..).filter(|&(_, row)| self.rows.rank(row).is_none()).map(|x| x.0).sum()
    }
}

/// One worker's replicas.
pub struct RowReplicas<'a, C = f32> {
    hot_rows: &'a HotRows,
    /// The shared rows, followed by every worker's replicas.
    pub matrix: SharedMatrixView<'a, C>,
    /// See [`compute_cache_capacity`].
    pub cache_capacity: usize,
    worker_index: usize,
    first_replica: u32,
    /// Starts at `worker_index`, so that workers merge different rows at any one time.
    batch_counter: usize,
    /// The shared row, replica and snapshot of each row in the current merge.
    merge_buffer: Vec<[u32; 3]>,
    /// See [`merge`](Self::merge).
    damping: f32,
    lr: f32,
}

impl<'a, C: Element> RowReplicas<'a, C> {
    /// Creates the replicas of one worker. [`merge_all_rows`](Self::merge_all_rows) initializes them.
    pub fn new(
        hot_rows: &'a HotRows,
        matrix: SharedMatrixView<'a, C>,
        worker_index: usize,
        damping: f32,
    ) -> Self {
        Self {
            hot_rows,
            matrix,
            cache_capacity: compute_cache_capacity(matrix.read().row_bytes()),
            worker_index,
            first_replica: hot_rows.compute_matrix_height(worker_index) as u32,
            batch_counter: worker_index,
            merge_buffer: Vec::new(),
            damping,
            lr: 1.0,
        }
    }

    /// Replaces the index of each hot row in `rows` by the index of its replica.
    #[inline]
    pub fn redirect_rows(&self, rows: &mut Vec<u32>) {
        if !self.hot_rows.tiers.is_empty() {
            self.hot_rows.rows.remap_members(rows, self.first_replica);
        }
    }

    /// Merges the next `1 / 2^t` of each tier `t`. Called once per batch, with its learning rate.
    pub fn merge_due_rows(&mut self, lr: f32) {
        (self.batch_counter, self.lr) = (self.batch_counter + 1, lr);
        let batch_counter = self.batch_counter;
        self.merge(self.hot_rows.tiers.iter().enumerate().flat_map(|(tier, rows)| {
            let phase = batch_counter & ((1 << tier) - 1);
            &rows[(phase * rows.len()) >> tier..((phase + 1) * rows.len()) >> tier]
        }));
    }

    /// Merges every row. All workers do this concurrently, so each starts at a different row to
    /// avoid lost updates.
    pub fn merge_all_rows(&mut self) {
        let (rows, row_count) = (self.hot_rows.tiers.iter().flatten(), self.hot_rows.rows.size());
        let start = ((self.worker_index.reverse_bits() as u128 * row_count as u128) >> usize::BITS)
            as usize;
        self.merge(rows.clone().skip(start).chain(rows.take(start)));
    }

    /// Adds a fraction of each local delta to its shared row.
    ///
    /// Workers that correct the same error independently would overshoot in sum. So the delta is
    /// compensated for its delay: with `damping × delta × deltaᵀ / lr` as an estimate of the Hessian,
    /// it becomes the update that the same steps would have made from the current shared row.
    fn merge<'r>(&mut self, ranked_rows: impl Iterator<Item = &'r [u32; 2]>) {
        let replicas = self.first_replica;
        let snapshots = replicas + self.hot_rows.rows.size() as u32;
        self.merge_buffer.clear();
        self.merge_buffer
            .extend(ranked_rows.map(|&[row, rank]| [row, replicas + rank, snapshots + rank]));
        let curvature = self.damping / self.lr.max(f32::MIN_POSITIVE.sqrt());
        let compute_fraction = |[delta_squared, _, delta_dot_drift]: [f32; 3]| {
            1.0 - curvature * delta_dot_drift / (1.0 + curvature * delta_squared)
        };
        merge_rows(self.matrix, &self.merge_buffer, (curvature > 0.0).then_some(compute_fraction));
    }
}
