//! Reads the records once, into token counts and examples of token ids.
//!
//! The dictionary depends on the final counts, and the input may not be readable twice. So each
//! thread assigns ids from a small vocabulary of its own, and periodically flushes that vocabulary
//! with its examples as a segment.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use super::counts::{ConcurrentCounter, TokenCounts};
use super::sample::{SampledExample, Sampler};
use super::segment::Segment;
pub use super::shard::{CorpusSize, LabelStats, Location};
use super::shard::{CorpusTotals, ReadContext, Shard};
use super::spill::Store;
use super::validation::ValidationSplitter;
use crate::dict::Vocabulary;
use crate::error::{Result, ensure};
use crate::options::{Options, Recipe};
use crate::sys::parallel::{self, CachePadded};
use crate::text::labels::LabelFinder;
use crate::text::parallel_reader::{ParallelReader, SourceInfo};
use crate::text::source::{CHUNK_BYTES, ChunkOptions, Record, Source};
use crate::text::token::Token;

/// The token counts and the tokenized examples of a corpus.
pub struct TokenizedCorpus {
    pub words: TokenCounts,
    pub labels: Vocabulary,
    /// Indexed by label id.
    pub first_label_locations: Vec<Location>,
    /// The tokens before normalization; empty unless `normalize` is set.
    pub raw_tokens: TokenCounts,
    pub size: CorpusSize,
    pub segments: Vec<Segment>,
}

impl TokenizedCorpus {
    /// Estimates the number of words and raw tokens in a dictionary built with `min_count`, and
    /// their total length in bytes.
    pub fn estimate_dictionary_size(&self, min_count: i64) -> Result<(usize, usize)> {
        let add = |a: (usize, usize), b: (usize, usize)| (a.0 + b.0, a.1 + b.1);
        let measure = |counts: &TokenCounts, filter: &(dyn Fn(&[u8]) -> bool + Sync)| {
            let sizes = counts.map_partitions(|partition| {
                let entries = partition.entries();
                let accepted = entries.filter(|&(word, count)| count >= min_count && filter(word));
                accepted.map(|(word, _)| (1, word.len())).fold((0, 0), add)
            });
            sizes.map(|sizes| sizes.into_iter().fold((0, 0), add))
        };
        let (word_count, word_bytes) = measure(&self.words, &|_| true)?;
        let (raw_count, raw_bytes) =
            measure(&self.raw_tokens, &|token| self.words.get(Token::new(token)).is_none())?;
        // The dictionary holds at most as many raw tokens as words.
        let (mean_raw_len, raw_count) =
            (raw_bytes.div_ceil(raw_count.max(1)), raw_count.min(word_count));
        Ok((word_count + raw_count, word_bytes + mean_raw_len * raw_count))
    }
}

/// A corpus that has been read. Any number of models can be trained from it.
pub struct Corpus {
    pub tokenized: TokenizedCorpus,
    /// Holds the segments' data.
    pub store: Store,
    /// The sample for feature selection and calibration; empty under fastText's recipe.
    pub sample: Arc<[SampledExample]>,
    /// One entry for each source.
    pub label_stats: Vec<LabelStats>,
}

impl Corpus {
    /// Reads the training data of an internal model, which needs neither a sample nor raw tokens.
    pub fn read_internal(source: Source, options: &Options) -> Result<Self> {
        Self::read_sources([Ok(source)], options, None, usize::MAX, None, false)
    }

    /// Reads all `sources`, keeping up to `memory_budget` bytes in memory and spilling the rest.
    /// `weights` must have one entry for each record.
    pub fn read(
        sources: impl IntoIterator<Item = Result<Source>>,
        options: &Options,
        weights: Option<Vec<f32>>,
        memory_budget: usize,
        validation: Option<&ValidationSplitter>,
    ) -> Result<Self> {
        Self::read_sources(sources, options, weights, memory_budget, validation, true)
    }

    fn read_sources(
        sources: impl IntoIterator<Item = Result<Source>>,
        options: &Options,
        weights: Option<Vec<f32>>,
        memory_budget: usize,
        validation: Option<&ValidationSplitter>,
        is_user_input: bool,
    ) -> Result<Self> {
        let store = Store::new(memory_budget);
        let mut shards = parallel::create_states::<Shard>(options.thread);
        let context = ReadContext {
            validation,
            options,
            label_finder: LabelFinder::new(&options.label, std::iter::empty()),
            store: &store,
            words: ConcurrentCounter::new(shards.len()),
            raw_tokens: ConcurrentCounter::new(shards.len()),
            totals: Mutex::default(),
            sampler: (is_user_input && options.recipe == Recipe::Auto).then(Sampler::default),
            counts_raw_tokens: is_user_input && options.normalize,
            max_segment_len: (memory_budget / shards.len() / 16).clamp(1 << 14, 1 << 21),
        };
        let chunk_options =
            ChunkOptions { bytes: CHUNK_BYTES, may_split_lines: !options.is_supervised() };
        let mut reader = ParallelReader::new(
            sources.into_iter(),
            chunk_options,
            weights.as_deref().unwrap_or_default(),
        );
        let mut stats_by_source = BTreeMap::<usize, LabelStats>::new();
        let mut merge_stats = |source_index, chunk_stats: LabelStats| {
            let stats = stats_by_source.entry(source_index).or_default();
            stats.accepted.merge(chunk_stats.accepted);
            stats.unlabeled.merge(chunk_stats.unlabeled);
            stats.zero_weight_count += chunk_stats.zero_weight_count;
            Ok(())
        };
        // Shards flush together, since one that flushed alone would stall the others.
        let flush_shards = |shards: &mut [CachePadded<Shard>]| {
            let nonempty = Vec::from_iter(shards.iter_mut().filter(|x| x.0.buffered_len() > 0));
            parallel::for_each(options.thread, nonempty.into_iter(), |(), shard| {
                shard.0.flush_segment(&context)
            })
        };
        let add_records = |shard: &mut Shard, source: SourceInfo, records: &[Record]| {
            shard.add_records(&context, records, source)
        };
        while reader.process_round(&mut shards, add_records, &mut merge_stats)? {
            if shards.iter().any(|shard| shard.0.buffered_len() >= context.max_segment_len) {
                flush_shards(&mut shards)?;
            }
        }
        flush_shards(&mut shards)?;
        let record_count = reader.record_counts.iter().sum::<u64>() as usize;
        let weight_count = weights.as_ref().map_or(record_count, Vec::len);
        ensure!(
            weight_count == record_count,
            Data,
            "there are {weight_count} sample weights for {record_count} lines"
        );
        let CorpusTotals { labels, first_label_locations, size, segments } =
            context.totals.into_inner().unwrap_or_else(PoisonError::into_inner);
        let [words, raw_tokens] =
            [context.words, context.raw_tokens].map(|counter| counter.finish(options.thread));
        let take_stats = |source_index| stats_by_source.remove(&source_index).unwrap_or_default();
        Ok(Self {
            tokenized: TokenizedCorpus {
                words,
                labels,
                first_label_locations,
                raw_tokens,
                size,
                segments,
            },
            sample: context.sampler.unwrap_or_default().finish(),
            label_stats: (0..reader.record_counts.len()).map(take_stats).collect(),
            store,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::corpus::counts::MAX_DISTINCT_TOKENS;
    use crate::options::ModelKind;

    #[test]
    fn rare_words_are_evicted_above_max_distinct_tokens() {
        let format_line = |i| format!("__label__{} common w{} rare{i}\n", i % 3, i % 50);
        let text = std::io::Cursor::new((0..30_000).map(format_line).collect::<String>());
        let options = Options { thread: 2, ..Options::new(ModelKind::Supervised) };
        let source = Source::lines("text", Box::new(text), false);
        let TokenizedCorpus { words, labels, size, .. } =
            Corpus::read([source], &options, None, 1 << 16, None).unwrap().tokenized;
        assert!(
            words.sort_by_frequency(|_, _| true).unwrap().concat().len() <= MAX_DISTINCT_TOKENS
        );
        assert_eq!(words.get(Token::new(b"common")), Some(30_000));
        assert_eq!((labels.counts(), size.token_count), (&[10_000; 3][..], 150_000));
    }
}
