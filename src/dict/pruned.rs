//! The n-gram buckets that remain after pruning.

use crate::kernel::rowset::RowSet;

/// Maps the buckets that a pruned model retains to their rows.
#[derive(Clone)]
pub struct PrunedBuckets {
    /// The retained buckets.
    pub buckets: RowSet,
    /// For each bucket in ascending order, its index among the n-gram rows.
    pub row_indices: Vec<u32>,
}

impl PrunedBuckets {
    /// Builds the map from pairs of a bucket and its row index.
    pub fn new(mut pairs: Vec<[u32; 2]>) -> Self {
        pairs.sort_unstable_by_key(|pair| pair[0]);
        pairs.dedup_by_key(|pair| pair[0]);
        let buckets = RowSet::from_members(pairs.iter().map(|pair| pair[0]));
        Self { buckets, row_indices: pairs.iter().map(|pair| pair[1]).collect() }
    }

    /// Returns the pairs of a bucket and its row index, in ascending order of bucket.
    pub fn pairs(&self) -> impl Iterator<Item = [u32; 2]> {
        self.buckets
            .members()
            .zip(&self.row_indices)
            .map(|(bucket, &row_index)| [bucket, row_index])
    }
}
