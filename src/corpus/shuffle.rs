//! Orders the examples of a partition that is in memory.

use std::ops::Range;
use std::sync::Arc;

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::example::{Example, get_example_offsets};
use crate::error::Result;
use crate::kernel::prefetch;
use crate::sys::{Random, parallel};

/// The largest number of examples that one thread shuffles at a time. Their locations fit in its cache.
const SHUFFLE_CHUNK_SIZE: usize = 32 << 10;

/// An example's block index, and its offset in that block.
type Location = [u32; 2];

/// A partition whose blocks are in memory.
pub struct LoadedPartition {
    pub(super) blocks: Vec<Arc<Vec<u32>>>,
    /// The number of cache lines to prefetch per example.
    pub(super) prefetch_cache_lines: usize,
}

/// A loaded partition with an iteration order.
pub struct OrderedPartition {
    partition: LoadedPartition,
    order: Vec<Location>,
}

impl LoadedPartition {
    /// Writes to `locations` the location of the example at each of `indices`, which must ascend.
    fn locate_examples(&self, indices: impl Iterator<Item = usize>, locations: &mut [Location]) {
        let (mut block, mut first_index) = (0, 0);
        let mut offsets = get_example_offsets(&self.blocks[0]);
        for (location, index) in locations.iter_mut().zip(indices) {
            while index - first_index >= offsets.len() {
                (block, first_index) = (block + 1, first_index + offsets.len());
                offsets = get_example_offsets(&self.blocks[block]);
            }
            *location = [block as u32, offsets[index - first_index]];
        }
    }

    fn allocate_order(&self) -> Vec<Location> {
        vec![[0; 2]; self.blocks.iter().map(|block| get_example_offsets(block).len()).sum()]
    }

    /// Orders the examples as they are stored.
    pub fn into_sequential(self, threads: usize) -> Result<OrderedPartition> {
        let mut order = self.allocate_order();
        let chunks = order.chunks_mut(SHUFFLE_CHUNK_SIZE).enumerate();
        parallel::for_each(threads, chunks, |(), (chunk_index, chunk)| {
            self.locate_examples(chunk_index * SHUFFLE_CHUNK_SIZE.., chunk);
            Ok(())
        })?;
        Ok(OrderedPartition { partition: self, order })
    }

    /// Orders the examples at random, in parallel.
    ///
    /// Each stratum of `chunk_count` consecutive examples gives one example to every chunk, under a
    /// random rotation, so every chunk is a stratified sample. Each chunk is then shuffled.
    pub fn into_shuffled(self, seed: u64, threads: usize) -> Result<OrderedPartition> {
        let mut order = self.allocate_order();
        let chunk_count = order.len().div_ceil(SHUFFLE_CHUNK_SIZE).max(1);
        let stratum_count = order.len() / chunk_count;
        let (stratified, remainder) = order.split_at_mut(stratum_count * chunk_count);
        self.locate_examples(stratified.len().., remainder);
        let chunks = stratified.chunks_mut(stratum_count.max(1)).enumerate();
        parallel::for_each(threads, chunks, |(), (chunk_index, chunk)| {
            // Every chunk uses the same seed here, so all agree on each stratum's rotation.
            let mut rotation_rng = Random::seed_from_u64(seed);
            let select_example = |stratum| {
                let rotated = chunk_index + rotation_rng.random_range(0..chunk_count);
                // The minimum is `rotated % chunk_count`, without a division.
                stratum * chunk_count + rotated.min(rotated.wrapping_sub(chunk_count))
            };
            self.locate_examples((0..stratum_count).map(select_example), chunk);
            chunk.shuffle(&mut Random::seed_from_u64(!seed ^ chunk_index as u64));
            Ok(())
        })?;
        Ok(OrderedPartition { partition: self, order })
    }
}

impl OrderedPartition {
    /// Returns the number of examples.
    pub fn example_count(&self) -> usize {
        self.order.len()
    }

    /// Iterates over the examples at `indices` of the order.
    #[inline]
    pub fn iter_examples(&self, indices: Range<usize>) -> impl Iterator<Item = Example<'_>> {
        // Examples are prefetched in groups, so that their TLB misses overlap.
        const GROUP_SIZE: usize = 32;
        let LoadedPartition { blocks, prefetch_cache_lines } = &self.partition;
        let get_data = |&[block, offset]: &Location| &blocks[block as usize][offset as usize..];
        let order = &self.order[indices];
        (0..order.len()).map(move |index| {
            if index % GROUP_SIZE == 0 {
                let start = if index == 0 { 0 } else { index + GROUP_SIZE };
                for data in order.iter().take(index + 2 * GROUP_SIZE).skip(start).map(get_data) {
                    (0..*prefetch_cache_lines)
                        .for_each(|line| prefetch(data.as_ptr().wrapping_add(16 * line)));
                }
            }
            Example::decode(get_data(&order[index]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::example::BlockBuilder;
    use super::*;

    #[test]
    fn shuffle_is_a_permutation_that_mixes_sorted_examples() {
        let build_block = |labels: Range<u32>| {
            let mut builder = BlockBuilder::default();
            for label in labels {
                builder.push(Example {
                    weight: 1.0,
                    labels: &[label],
                    probabilities: &[],
                    feature_ids: &[],
                    word_ids: &[],
                    oov_text: &[],
                });
            }
            Arc::new(builder.into_block())
        };
        let blocks = [0..70_000, 70_000..70_000, 70_000..131_003].map(build_block).into();
        let shuffled =
            LoadedPartition { blocks, prefetch_cache_lines: 1 }.into_shuffled(5, 2).unwrap();
        let examples = shuffled.iter_examples(0..shuffled.example_count());
        let mut labels = Vec::from_iter(examples.map(|example| example.labels[0]));
        for window in labels.as_chunks::<1000>().0 {
            assert!((420..580).contains(&window.iter().filter(|&&x| x < 65_500).count()));
            assert!((420..580).contains(&window.iter().filter(|&&x| x % 2 == 0).count()));
        }
        labels.sort_unstable();
        assert!(labels.into_iter().eq(0..131_003));
    }
}
