//! Caches the summed rows of frequent words, for large models with character n-grams.
//!
//! Such a model always sums word by word, so results do not depend on the contents of the cache. On
//! web documents, the cache saves about 30% of the time of a 1 GB language identifier.

use std::ops::Range;

use super::hidden::divide_by_count;
use super::weights::Weights;
use super::word_table::{Entry, WordKey, WordTable};
use crate::error::Result;
use crate::features::{FeatureScratch, Features};
use crate::kernel::matrix::Matrix;
use crate::kernel::ragged::RaggedArray;
use crate::kernel::{SumMode, add_scaled, sum_rows};
use crate::sys::parallel::split_range;
use crate::text::token::EOS;
use crate::text::words::{Splitter, Words};

/// Below any of these three limits, the cache saves little time.
const MIN_COLUMNS: usize = 64;
const MIN_WEIGHTS: usize = 8 << 20;
const MIN_NGRAM_LENGTHS: usize = 3;
/// The cache takes at most 1/16 of the input matrix's memory, and at most 64 MB. On web documents,
/// doubling it would avoid only 10% of the remaining row reads.
const MODEL_TO_CACHE_RATIO: usize = 16;
const MAX_CACHE_BYTES: usize = 64 << 20;
/// The number of words per batch, chosen so that the sums of cache misses stay in the CPU cache.
const BATCH_SIZE: usize = 256;

/// One thread's reusable buffers for [`WordVectorCache`].
#[derive(Default)]
pub struct WordCacheScratch {
    splitter: Splitter,
    batch: Batch,
}

#[derive(Default)]
struct Batch {
    features: FeatureScratch,
    /// The token indices of the cache misses. The next three fields hold their features and sums.
    misses: Vec<usize>,
    feature_ids: RaggedArray,
    feature_counts: Vec<u32>,
    sums: Option<Matrix>,
    /// The row of each word's sum. `prefetch_indices` is the same, with 0 for cache misses.
    sum_indices: Vec<u32>,
    prefetch_indices: Vec<u32>,
    partial_sum: Vec<f32>,
}

/// The cache of one model, which all threads share.
pub struct WordVectorCache(WordTable);

impl WordVectorCache {
    /// Creates an empty cache, or returns `None` if the model would not benefit.
    pub fn new(features: Features, input: &Weights) -> Result<Option<Self>> {
        let (rows, columns) = input.stored_shape();
        let lengths = features.subword_lengths().map_or(0, Iterator::count);
        let is_worthwhile = columns >= MIN_COLUMNS
            && rows * columns >= MIN_WEIGHTS
            && lengths >= MIN_NGRAM_LENGTHS
            && features.max_word_ngram_length() == 1;
        let capacity =
            (rows / MODEL_TO_CACHE_RATIO).min(MAX_CACHE_BYTES / size_of::<f32>() / input.shape().1);
        is_worthwhile.then(|| WordTable::new(capacity, input.shape().1).map(Self)).transpose()
    }

    /// Sets the padded `total`, which must be zero, to the hidden vector of `text`. Returns the
    /// number of features.
    pub fn compute_hidden(
        &self,
        (features, input): (Features, &Weights),
        text: &[u8],
        appends_eos: bool,
        mut on_window: impl FnMut(Words),
        WordCacheScratch { splitter, batch }: &mut WordCacheScratch,
        total: &mut [f32],
    ) -> Result<usize> {
        let mut sums = match batch.sums.take() {
            Some(sums) if sums.shape().1 == input.shape().1 => sums,
            _ => Matrix::zeros(BATCH_SIZE, input.shape().1)?,
        };
        batch.partial_sum.clear();
        batch.partial_sum.resize(total.len(), 0.0);
        let mut count = 0;
        features.for_each_window(text, splitter, |words| {
            on_window(words);
            for token_range in split_range(words.tokens.lookup_hashes().len(), BATCH_SIZE) {
                count += self.look_up(words, token_range, batch);
                count += self.sum_missed_words(features, input, words, batch, &mut sums);
                let Batch { sum_indices, prefetch_indices, partial_sum, .. } = batch;
                sum_rows(
                    self.0.sums.concatenate(&sums),
                    sum_indices,
                    SumMode::PrefetchAhead(prefetch_indices),
                    1.0,
                    partial_sum,
                );
                add_scaled(total, 1.0, partial_sum);
            }
        })?;
        if appends_eos {
            features.extract_from_word(EOS, &mut batch.features);
            count += batch.features.feature_ids.len();
            input.sum_rows(&mut batch.features.feature_ids, 1.0, &mut batch.partial_sum);
            add_scaled(total, 1.0, &batch.partial_sum);
        }
        batch.sums = Some(sums);
        Ok(divide_by_count(total, count))
    }

    /// Looks up the words in `token_range`, and returns the total feature count of the hits. The
    /// loop is branch-free, so that its memory accesses overlap.
    fn look_up(
        &self,
        Words { text, tokens }: Words,
        token_range: Range<usize>,
        batch: &mut Batch,
    ) -> usize {
        let (Self(table), Batch { misses, sum_indices, prefetch_indices, .. }) = (self, batch);
        let lookup_hashes = &tokens.lookup_hashes()[token_range.clone()];
        lookup_hashes.iter().for_each(|&lookup_hash| table.prefetch(lookup_hash));
        misses.resize(lookup_hashes.len(), 0);
        sum_indices.resize(lookup_hashes.len(), 0);
        prefetch_indices.resize(lookup_hashes.len(), 0);
        let (mut miss_count, mut count) = (0, 0);
        for (((i, &lookup_hash), index), prefetch_index) in
            token_range.zip(lookup_hashes).zip(sum_indices).zip(prefetch_indices)
        {
            let Entry { index: cached_index, feature_count } =
                table.find(lookup_hash, WordKey::from_span(text, tokens.span(i)));
            *index = std::hint::select_unpredictable(
                feature_count > 0,
                cached_index,
                table.capacity + miss_count as u32,
            );
            *prefetch_index = std::hint::select_unpredictable(feature_count > 0, cached_index, 0);
            misses[miss_count] = i;
            miss_count += usize::from(feature_count == 0);
            count += feature_count as usize;
        }
        misses.truncate(miss_count);
        count
    }

    /// Sums the rows of each word that missed the cache, and returns their total feature count.
    fn sum_missed_words(
        &self,
        features: Features,
        input: &Weights,
        words @ Words { text, tokens }: Words,
        Batch { features: scratch, misses, feature_ids, feature_counts, .. }: &mut Batch,
        sums: &mut Matrix,
    ) -> usize {
        features.extract_by_word(words, misses, scratch, feature_ids);
        let total_feature_count = feature_ids.values.len();
        feature_counts.clear();
        feature_counts.extend(feature_ids.spans().map(|span| span.len() as u32));
        input.map_to_stored_rows(feature_ids);
        for (index, ((span, &count), &i)) in
            feature_ids.spans().zip(&*feature_counts).zip(&*misses).enumerate()
        {
            let sum = sums.padded_row_mut(index);
            input.sum_stored(
                &feature_ids.values[span.start..],
                span.len(),
                count as usize,
                1.0,
                sum,
            );
            self.0.try_insert(
                tokens.lookup_hashes()[i],
                WordKey::from_span(text, tokens.span(i)),
                count as usize,
                sum,
            );
        }
        total_feature_count
    }
}
