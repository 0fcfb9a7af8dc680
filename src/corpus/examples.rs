//! The encoded examples of a corpus, and their expansion to feature ids.

use super::example::Example;
use super::partition::ShufflePartition;
use super::shuffle::LoadedPartition;
use super::spill::Store;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::features::subwords::Subwords;
use crate::features::{FeatureScratch, Features};
use crate::kernel::prefetch;
use crate::kernel::ragged::RaggedArray;
use crate::kernel::rowset::{BitSet, RowSet};
use crate::sys::parallel::{self, CachePadded};

/// [`WordFeatures`] is built in parallel, in chunks of this many words.
const WORDS_PER_CHUNK: usize = 4096;

/// The feature ids of each dictionary word: the word's own, and those of its character n-grams.
/// Empty for a classifier without character n-grams.
#[derive(Default)]
pub struct WordFeatures {
    chunks: Vec<RaggedArray>,
}

impl WordFeatures {
    pub(crate) fn new(features: Features, dict: &Dictionary, threads: usize) -> Result<Self> {
        let ranges = parallel::split_range(dict.word_count, WORDS_PER_CHUNK);
        let chunks = parallel::map(threads, ranges, |scratch: &mut FeatureScratch, word_ids| {
            let mut chunk = RaggedArray::default();
            for word_id in word_ids {
                features.extract_from_word(dict.vocabulary.token_bytes(word_id), scratch);
                chunk.values.extend_from_slice(&scratch.feature_ids);
                chunk.finish_list();
            }
            Ok(chunk)
        })?;
        Ok(Self { chunks })
    }

    /// Returns the set of the character n-grams' feature ids, which start at `word_count`.
    pub fn collect_subword_ids(&self, word_count: usize, threads: usize) -> Result<BitSet> {
        let (mut sets, mut union) = (parallel::create_states::<BitSet>(threads), BitSet::default());
        parallel::for_each_with_state(&mut sets, self.chunks.iter(), |CachePadded(set), chunk| {
            chunk
                .values
                .iter()
                .filter(|&&id| id as usize >= word_count)
                .for_each(|&id| set.insert(id));
            Ok(())
        })?;
        sets.iter().for_each(|CachePadded(set)| union.union_with(set));
        Ok(union)
    }

    /// Replaces each feature id by its rank in `stored_rows`.
    pub(crate) fn remap_ids(&mut self, stored_rows: &RowSet, threads: usize) -> Result<()> {
        parallel::for_each(threads, self.chunks.iter_mut(), |(), chunk| {
            stored_rows.remap_members(&mut chunk.values, 0);
            Ok(())
        })
    }

    /// Returns the mean number of features per token of the corpus.
    pub(crate) fn compute_mean_feature_count(&self, dict: &Dictionary) -> f32 {
        let counts = dict.vocabulary.counts()[..dict.word_count].iter().map(|&count| count as f64);
        let lengths = self.chunks.iter().flat_map(RaggedArray::spans).map(|span| span.len() as f64);
        let total: f64 = counts.clone().zip(lengths).map(|(count, length)| count * length).sum();
        (total / counts.sum::<f64>()).max(1.0) as f32
    }

    /// Prefetches the feature ids of a word.
    #[inline]
    pub fn prefetch(&self, word_id: u32) {
        let pointers = self.get(word_id).as_ptr_range();
        prefetch(pointers.start);
        prefetch(pointers.end);
    }

    /// Returns the feature ids of a word.
    #[inline]
    pub fn get(&self, word_id: u32) -> &[u32] {
        self.chunks[word_id as usize / WORDS_PER_CHUNK].get(word_id as usize % WORDS_PER_CHUNK)
    }

    /// Appends the feature ids of a word to `out`.
    #[inline]
    pub fn append_ids(&self, word_id: u32, out: &mut Vec<u32>) {
        let chunk = &self.chunks[word_id as usize / WORDS_PER_CHUNK];
        chunk.append_list_to(word_id as usize % WORDS_PER_CHUNK, out);
    }
}

/// One side of the hold-out split.
#[derive(Clone, Copy)]
pub enum Subset {
    /// The examples of the main training run.
    Main,
    /// The examples that are used for calibration first, and trained on afterwards.
    HeldOut,
}

/// All the encoded examples of a corpus.
pub struct Examples {
    pub(crate) store: Store,
    /// A random partitioning of [`Subset::Main`].
    pub(crate) partitions: Vec<ShufflePartition>,
    pub held_out: ShufflePartition,
    /// The summed example weight of each label, followed by that of all examples.
    pub label_weight_sums: Vec<f64>,
    /// The number of examples in both subsets.
    pub count: usize,
    /// An estimate of the number of features per example.
    pub mean_feature_count: f32,
    /// The rows of the model's input matrix that are allocated. A feature id is a rank in this set.
    pub stored_rows: RowSet,
    pub word_features: WordFeatures,
}

impl Examples {
    /// Returns the partitions of `subset`.
    pub fn get_partitions(&self, subset: Subset) -> &[ShufflePartition] {
        match subset {
            Subset::Main => &self.partitions,
            Subset::HeldOut => std::slice::from_ref(&self.held_out),
        }
    }

    /// Returns the number of examples in `subset`.
    pub fn count_examples(&self, subset: Subset) -> usize {
        self.get_partitions(subset).iter().map(|partition| partition.count).sum()
    }

    /// Loads `partition` into memory.
    pub fn load_partition(&self, partition: &ShufflePartition) -> Result<LoadedPartition> {
        let blocks =
            partition.blocks.iter().map(|block| self.store.get(block)).collect::<Result<_>>()?;
        let prefetch_cache_lines = (self.store.size() / self.count / 64 + 2).min(12);
        Ok(LoadedPartition { blocks, prefetch_cache_lines })
    }

    /// Appends all the feature ids of a supervised example to `feature_ids`.
    #[inline]
    pub fn append_feature_ids(
        &self,
        example: Example,
        features: Features,
        subwords: &mut Subwords,
        feature_ids: &mut Vec<u32>,
    ) {
        feature_ids.extend_from_slice(example.feature_ids);
        for &word_id in example.word_ids {
            self.word_features.append_ids(word_id, feature_ids);
        }
        if !example.oov_text.is_empty() {
            let start = feature_ids.len();
            subwords.push_text(example.oov_text);
            features.append_subword_ids(subwords, feature_ids);
            self.stored_rows.map_to_ranks(feature_ids, start);
        }
    }
}
