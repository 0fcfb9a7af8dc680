//! Chooses `min_count` and `bucket`, which determine the size of the model file.

use crate::corpus::read::TokenizedCorpus;
use crate::corpus::scripts::ScriptStats;
use crate::error::Result;
use crate::options::{Options, PartialOptions};

/// The size limit is the largest of these three, and at most [`MAX_MODEL_BYTES`].
const MIN_SIZE_LIMIT: f64 = 20e6;
const BYTES_PER_CORPUS_BYTE: f64 = 20.0;
const BYTES_PER_LABEL: f64 = 60e3;
const MAX_MODEL_BYTES: f64 = 600e6;
/// The part of the limit that is allocated; the rest covers errors in the estimated sizes.
const USABLE_FRACTION: f64 = 0.9;
/// In the file, a dictionary entry has a terminator, a count and a type besides its token.
const ENTRY_OVERHEAD_BYTES: f64 = 10.0;

/// With fewer buckets, collisions make n-grams useless.
const MIN_BUCKETS: u32 = 2000;
/// fastText's default.
const MAX_BUCKETS: f64 = 2e6;

/// Returns a bucket count somewhat above the number of distinct n-grams.
pub fn estimate_bucket_count(stats: &ScriptStats, options: &Options) -> u32 {
    let ngram_length_count = f64::from((options.maxn - options.minn.max(1) + 1).max(0));
    // N-grams of letters repeat far more often than those of words or of Chinese characters.
    let distinct_fraction = if stats.han_fraction() > 0.1 { 0.5 } else { 0.1 };
    let ngram_count = stats.word_count * f64::from(options.word_ngrams - 1)
        + distinct_fraction * ngram_length_count * stats.character_count;
    // Heaps' law. A small corpus gets more, because each collision costs it more accuracy.
    let bucket_count = (4.0 * ngram_count.powf(0.87)).max((10.0 * ngram_count).min(3e5));
    bucket_count.clamp(1e4, MAX_BUCKETS) as u32
}

/// Raises `min_count` and sets `bucket` so that the file fits the size limit. If too few buckets
/// fit, disables n-grams. The limit grows in proportion to a `dim` above `default_dim`.
pub fn apply_size_limit(
    mut options: Options,
    given: &PartialOptions,
    corpus: &TokenizedCorpus,
    stats: &ScriptStats,
    default_dim: usize,
) -> Result<Options> {
    let (label_count, row_bytes) = (corpus.labels.entry_count(), 4.0 * options.dim as f64);
    let get_entry_bytes = |(count, token_bytes): (usize, usize)| {
        count as f64 * (row_bytes + ENTRY_OVERHEAD_BYTES) + token_bytes as f64
    };
    // `size.byte_count` includes each example's `</s>`, which is not in the input.
    let corpus_bytes = corpus.size.byte_count as f64 - 4.0 * corpus.size.example_count as f64;
    let limit = MIN_SIZE_LIMIT
        .max(BYTES_PER_CORPUS_BYTE * corpus_bytes)
        .max(BYTES_PER_LABEL * label_count as f64)
        * (options.dim as f64 / default_dim as f64).max(1.0);
    let limit = USABLE_FRACTION * limit.min(MAX_MODEL_BYTES);
    let label_token_bytes = corpus.labels.entries().map(|(label, _)| label.len()).sum();
    let input_budget = (limit - get_entry_bytes((label_count, label_token_bytes))).max(limit / 2.0);

    let word_budget = if options.has_ngrams() { input_budget / 2.0 } else { input_budget };
    let mut words = corpus.estimate_dictionary_size(options.min_count.into())?;
    if given.min_count.is_none() {
        // `</s>` occurs once in each example, and must stay in the dictionary.
        let max_min_count = i32::try_from(corpus.size.example_count).unwrap_or(i32::MAX);
        while get_entry_bytes(words) > word_budget && options.min_count < max_min_count {
            let min_count = (1.3 * f64::from(options.min_count)).ceil() as i32;
            let fewer_words = corpus.estimate_dictionary_size(min_count.into())?;
            if fewer_words.0 < label_count {
                break;
            }
            (options.min_count, words) = (min_count, fewer_words);
        }
        options.min_count = options.min_count.min(max_min_count);
    }

    let max_buckets = ((input_budget - get_entry_bytes(words)) / row_bytes) as u32;
    if max_buckets < MIN_BUCKETS && given.bucket.is_none() {
        options = given.apply_to(Options { word_ngrams: 1, minn: 0, maxn: 0, ..options });
    }
    let bucket = estimate_bucket_count(stats, &options).min(max_buckets).max(MIN_BUCKETS);
    Ok(given.apply_to(Options { bucket, ..options }))
}
