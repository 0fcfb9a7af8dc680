//! The per-thread state for reading a corpus.

use std::ops::{AddAssign, Range};
use std::sync::Mutex;

use serde::Serialize;

use super::counts::ConcurrentCounter;
use super::sample::{SampledExample, Sampler};
use super::segment::{Segment, TokenizedExample};
use super::spill::Store;
use super::token_counter::BatchedTokenCounter;
use super::validation::ValidationSplitter;
use crate::dict::Vocabulary;
use crate::error::{Result, ensure};
use crate::options::Options;
use crate::sys::lock;
use crate::text::input_stats::OccurrenceCount;
use crate::text::labels::LabelFinder;
use crate::text::parallel_reader::SourceInfo;
use crate::text::source::{Record, get_label_probability};
use crate::text::token::extend_sequence_hash;
use crate::text::token::{EOS, Token, is_separator};
use crate::text::words::{Preprocessing, Splitter};

const MAX_TOKEN_BYTES: usize = 16 << 20;
/// For word vectors, longer lines are split after this many words, as in fastText.
const MAX_SENTENCE_WORDS: usize = 1024;

/// Counts of one source's records, from which the caller detects missing labels.
#[derive(Clone, Default, Serialize)]
pub struct LabelStats {
    /// Records that have labels, or need none.
    pub accepted: OccurrenceCount,
    /// Records that have text and no label.
    pub unlabeled: OccurrenceCount,
    /// Records with weight 0.
    pub zero_weight_count: usize,
}

/// The position of a record in the input.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    /// The index of the source.
    pub source: usize,
    /// The 1-based number of the record in that source.
    pub line: u64,
}

/// Totals over the training examples.
#[derive(Clone, Copy, Default, Serialize)]
pub struct CorpusSize {
    /// The number of examples.
    pub example_count: u64,
    /// The number of examples whose label list is explicitly empty.
    pub unlabeled_count: u64,
    /// The sum over examples of |label mass - 1|, where an example's label mass is the sum of its
    /// label probabilities. It is 0 for single-label data.
    pub label_mass_deviation: f64,
    /// The number of word and label tokens.
    pub token_count: i64,
    /// The bytes of those tokens, with one separator each.
    pub byte_count: u64,
}

impl AddAssign for CorpusSize {
    fn add_assign(&mut self, other: Self) {
        self.example_count += other.example_count;
        self.unlabeled_count += other.unlabeled_count;
        self.label_mass_deviation += other.label_mass_deviation;
        self.token_count += other.token_count;
        self.byte_count += other.byte_count;
    }
}

/// The merged results of all flushed segments.
#[derive(Default)]
pub struct CorpusTotals {
    pub labels: Vocabulary,
    /// Indexed by label id.
    pub first_label_locations: Vec<Location>,
    pub size: CorpusSize,
    pub segments: Vec<Segment>,
}

/// The state that all reading threads share.
pub struct ReadContext<'a> {
    pub options: &'a Options,
    pub label_finder: LabelFinder,
    pub store: &'a Store,
    pub words: ConcurrentCounter,
    /// The tokens before normalization, if `counts_raw_tokens` is set.
    pub raw_tokens: ConcurrentCounter,
    pub counts_raw_tokens: bool,
    pub totals: Mutex<CorpusTotals>,
    pub sampler: Option<Sampler>,
    pub validation: Option<&'a ValidationSplitter>,
    /// Segments are flushed when [`Shard::buffered_len`] reaches this.
    pub max_segment_len: usize,
}

/// The segment that one thread is building.
#[derive(Default)]
pub struct Shard {
    words: BatchedTokenCounter,
    raw_tokens: BatchedTokenCounter,
    labels: Vocabulary,
    /// Indexed by the ids of `labels`.
    first_label_locations: Vec<Location>,
    encoded_examples: Vec<u32>,
    size: CorpusSize,
    splitter: Splitter,
    /// The examples whose words are buffered in `words`, and their concatenated label ids.
    pending_examples: Vec<PendingExample>,
    pending_label_ids: Vec<u32>,
}

/// An accepted record whose words have no ids yet.
struct PendingExample {
    /// The index of the record in its chunk.
    record_index: usize,
    /// A range of `pending_label_ids`.
    label_range: Range<usize>,
}

impl Shard {
    /// Returns the approximate size of the buffered segment, in 32-bit words.
    pub fn buffered_len(&self) -> usize {
        self.encoded_examples.len().max(16 * self.words.vocabulary.entry_count())
    }

    /// Adds one chunk of a source's records to the segment.
    pub fn add_records(
        &mut self,
        context: &ReadContext,
        records: &[Record],
        SourceInfo { index: source_index, name }: SourceInfo,
    ) -> Result<LabelStats> {
        let zero_weight_count = records.iter().filter(|record| record.weight <= 0.0).count();
        let mut stats = LabelStats { zero_weight_count, ..LabelStats::default() };
        for (record_index, record) in records.iter().enumerate().filter(|x| x.1.weight > 0.0) {
            let mut tokens = record.text.split(|&byte| is_separator(byte));
            ensure!(
                record.text.len() <= MAX_TOKEN_BYTES
                    || tokens.all(|token| token.len() <= MAX_TOKEN_BYTES),
                Data,
                "line {} of {name} has a token over the limit of {} MB; check that it is a text file",
                record.number,
                MAX_TOKEN_BYTES >> 20
            );
            let start = self.pending_label_ids.len();
            if self.buffer_record(context, record, source_index, &mut stats)? {
                let label_range = start..self.pending_label_ids.len();
                self.pending_examples.push(PendingExample { record_index, label_range });
            }
        }
        self.encode_pending_examples(context, records);
        if let Some(validation) = context.validation {
            validation.add_records(
                records,
                source_index,
                &context.label_finder,
                &mut self.splitter,
            )?;
        }
        // The reader flushes between batches, but a batch of table rows has no size limit.
        if self.buffered_len() >= 2 * context.max_segment_len {
            self.flush_segment(context)?;
        }
        Ok(stats)
    }

    /// Counts the labels of `record` and buffers its words. Returns whether it is a training example.
    fn buffer_record(
        &mut self,
        context: &ReadContext,
        record: &Record,
        source_index: usize,
        stats: &mut LabelStats,
    ) -> Result<bool> {
        let Self { words, labels, raw_tokens, splitter, pending_label_ids, .. } = self;
        let (text, supervised) = (record.text, context.options.is_supervised());
        context.label_finder.find(text, |_| None, &mut splitter.labels);
        let start = pending_label_ids.len();
        if supervised {
            pending_label_ids
                .extend(record.labels(&splitter.labels).map(|x| labels.add(Token::new(x), 1)));
            self.first_label_locations.resize(
                labels.entry_count(),
                Location { source: source_index, line: record.number },
            );
        }
        let label_count = pending_label_ids.len() - start;
        if label_count == 0 && text.iter().all(|&byte| is_separator(byte)) {
            return Ok(false);
        }
        if supervised && label_count == 0 {
            stats.unlabeled.record(record.number, text);
            // An explicitly empty label list is kept, as a negative example for every label.
            if record.labels.is_none() {
                return Ok(false);
            }
            self.size.unlabeled_count += 1;
        } else {
            stats.accepted.record(record.number, text);
        }
        let label_mass: f64 = (0..label_count)
            .map(|index| f64::from(get_label_probability(record.probabilities, index)))
            .sum();
        self.size.label_mass_deviation += (label_mass - 1.0).abs();
        self.size.example_count += 1;

        if context.counts_raw_tokens {
            splitter.for_each_window(text, Preprocessing::None, |window| {
                raw_tokens.push_words(window)
            })?;
        }
        splitter
            .for_each_window(text, context.options.into(), |window| words.push_words(window))?;
        if record.ends_line {
            words.push_words(EOS);
        }
        words.end_example();
        Ok(true)
    }

    /// Assigns ids to the buffered words, and appends the pending examples to the segment.
    fn encode_pending_examples(&mut self, context: &ReadContext, records: &[Record]) {
        let Self { words, raw_tokens, splitter, pending_examples, pending_label_ids, .. } = self;
        raw_tokens.flush();
        words.flush();
        let max_words =
            if context.options.is_supervised() { usize::MAX } else { MAX_SENTENCE_WORDS };
        for (pending, tokens) in pending_examples.drain(..).zip(words.iter_examples()) {
            let (record, mut hash) = (&records[pending.record_index], 0);
            if let Some(sampler) = &context.sampler {
                let word_count = tokens.hashes.len() - usize::from(record.ends_line);
                hash = extend_sequence_hash(0, &tokens.hashes[..word_count]);
                if sampler.accepts_hash(hash) {
                    context.label_finder.find(record.text, |_| None, &mut splitter.labels);
                    sampler.insert(SampledExample::from_record(hash, record, &splitter.labels));
                }
            }
            let Record { weight, probabilities, .. } = *record;
            let labels = &pending_label_ids[pending.label_range];
            for words in tokens.ids.chunks(max_words) {
                TokenizedExample { hash, weight, labels, probabilities, words }
                    .encode_into(&mut self.encoded_examples);
            }
        }
        raw_tokens.clear_examples();
        words.clear_examples();
        pending_label_ids.clear();
    }

    /// Writes the segment to the store, merges its counts into `context`, and starts a new segment.
    pub fn flush_segment(
        &mut self,
        context @ ReadContext { store, .. }: &ReadContext,
    ) -> Result<()> {
        let Self { words, raw_tokens, labels, encoded_examples, .. } = self;
        let (words, raw_tokens) = (&mut words.vocabulary, &mut raw_tokens.vocabulary);
        let mut size = std::mem::take(&mut self.size);
        for (token, count) in words.entries().chain(labels.entries()) {
            size.token_count += count;
            size.byte_count += count as u64 * (token.len() as u64 + 1);
        }
        // The next segment is likely to be as long, so reserving its capacity avoids reallocation.
        let next_buffer = Vec::with_capacity(encoded_examples.len() + encoded_examples.len() / 4);
        let segment = Segment {
            words: store.put(words.as_text().to_vec())?,
            labels: store.put(labels.as_text().to_vec())?,
            examples: store.put(std::mem::replace(encoded_examples, next_buffer))?,
        };
        context.words.add_counts(words);
        context.raw_tokens.add_counts(raw_tokens);
        words.clear();
        raw_tokens.clear();
        let mut totals = lock(&context.totals);
        totals.segments.push(segment);
        totals.size += size;
        for ((label, count), location) in labels.entries().zip(self.first_label_locations.drain(..))
        {
            let id = totals.labels.add(Token::new(label), count) as usize;
            match totals.first_label_locations.get_mut(id) {
                Some(first) => *first = location.min(*first),
                None => totals.first_label_locations.push(location),
            }
        }
        labels.clear();
        Ok(())
    }
}
