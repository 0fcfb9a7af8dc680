//! Selects the examples for the filters, stratified by label, and extracts their n-grams.

use std::collections::HashSet;
use std::ops::Range;

use crate::corpus::read::Corpus;
use crate::corpus::segment::{Segment, TokenizedExample, decode_examples};
use crate::dict::Vocabulary;
use crate::error::Result;
use crate::model::scope::ngrams::sample_window;
use crate::sys::parallel;
use crate::text::source::get_label_probability;
use crate::text::token::{EOS, Token};
use crate::text::tokens::Tokens;
use crate::text::words::Words;

/// English text has about this many n-grams per byte, and Chinese a third as many.
const NGRAMS_PER_TEXT_BYTE: f64 = 1.6;
/// If the corpus does not fit, long examples are first cut to excerpts, down to this length.
const MIN_EXCERPT_BYTES: usize = 1024;

/// One label of one example.
pub struct Entry {
    /// The example's expected rank among those of its label, in descending order of hash. Held-out
    /// examples thus come last, since leave-one-out understates the coverage of an excerpted one.
    rank: f32,
    pub example_hash: u32,
    /// The label's id in `ExampleNgrams::labels`, or the label count for an unlabeled example.
    pub label_id: usize,
    segment_index: usize,
    pub ngram_range: Range<usize>,
}

/// The selected examples of a corpus.
pub struct ExampleNgrams<'c> {
    pub labels: &'c Vocabulary,
    /// In ascending order of rank, so that every prefix has about equally many of each label.
    pub entries: Vec<Entry>,
    ngrams_by_segment: Vec<Vec<u32>>,
}

/// Returns the limit on the examples per label at which there are about `example_count` in all.
fn find_max_rank(label_counts: &[i64], example_count: f64) -> f32 {
    let (mut counts, mut remaining) = (label_counts.to_vec(), example_count);
    counts.sort_unstable();
    for (index, &count) in counts.iter().enumerate() {
        let limit = remaining / (counts.len() - index) as f64;
        if count as f64 > limit {
            return limit as f32;
        }
        remaining -= count as f64;
    }
    f32::INFINITY
}

impl<'c> ExampleNgrams<'c> {
    /// Selects examples with about `max_ngram_count` n-grams in all.
    pub fn collect(corpus: &'c Corpus, max_ngram_count: usize, threads: usize) -> Result<Self> {
        let (labels, size) = (&corpus.tokenized.labels, corpus.tokenized.size);
        let label_counts = [labels.counts(), &[size.unlabeled_count as i64]].concat();
        let mean_len = size.byte_count as f64 / size.example_count as f64;
        let max_bytes = max_ngram_count as f64 / NGRAMS_PER_TEXT_BYTE;
        let mut excerpt_len = usize::MAX;
        if size.byte_count as f64 > max_bytes {
            excerpt_len = MIN_EXCERPT_BYTES.max((max_bytes / size.example_count as f64) as usize);
        }
        let max_rank = find_max_rank(&label_counts, max_bytes / mean_len.min(excerpt_len as f64));
        let segments = corpus.tokenized.segments.iter().enumerate();
        let parts = parallel::map(threads, segments, |(), (index, segment)| {
            read_segment(corpus, segment, index, &label_counts, max_rank, excerpt_len)
        })?;
        let (entries, ngrams_by_segment): (Vec<_>, _) = parts.into_iter().unzip();
        let mut entries = Vec::from_iter(entries.into_iter().flatten());
        entries.sort_unstable_by_key(|x| (x.rank.to_bits(), x.example_hash, x.label_id));
        entries.dedup_by_key(|entry| (entry.example_hash, entry.label_id));
        Ok(Self { labels, entries, ngrams_by_segment })
    }

    /// Returns the total number of the entries' n-grams.
    pub fn ngram_count(&self) -> usize {
        self.entries.iter().map(|entry| entry.ngram_range.len()).sum()
    }

    /// Returns the n-grams of `entry`.
    pub fn get_ngrams(&self, entry: &Entry) -> &[u32] {
        &self.ngrams_by_segment[entry.segment_index][entry.ngram_range.clone()]
    }
}

/// Sets `text` to the words of `example`, or to `max_len` bytes at a pseudorandom position.
fn join_words(example: &TokenizedExample, words: &[&[u8]], max_len: usize, text: &mut Vec<u8>) {
    text.clear();
    for word in example.words.iter().map(|&id| words[id as usize]).filter(|&word| word != EOS) {
        text.extend_from_slice(word);
        text.push(b' ');
    }
    let excess = text.len().saturating_sub(max_len);
    text.drain(..example.hash as usize % (excess + 1));
    text.truncate(max_len);
}

/// Returns the entries of `segment` whose rank is at most `max_rank`, and their n-grams.
fn read_segment(
    corpus: &Corpus,
    segment: &Segment,
    segment_index: usize,
    label_counts: &[i64],
    max_rank: f32,
    excerpt_len: usize,
) -> Result<(Vec<Entry>, Vec<u32>)> {
    let (word_bytes, label_bytes) =
        (corpus.store.get(&segment.words)?, corpus.store.get(&segment.labels)?);
    let words = Vec::from_iter(word_bytes.split(|&byte| byte == b' '));
    let find_label = |label| corpus.tokenized.labels.find(Token::new(label)) as usize;
    let label_ids = Vec::from_iter(label_bytes.split(|&byte| byte == b' ').map(find_label));
    let (mut entries, mut ngrams, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    let (mut text, mut tokens) = (Vec::new(), Tokens::default());
    for example in decode_examples(&corpus.store.get(&segment.examples)?) {
        let max_probability = example.probabilities.iter().copied().fold(0.0, f32::max);
        let is_likely =
            |i| get_label_probability(example.probabilities, i) >= max_probability / 2.0;
        let likely_labels = (0..example.labels.len()).filter(|&i| is_likely(i));
        let likely_labels = likely_labels.map(|i| label_ids[example.labels[i] as usize]);
        let no_label = example.labels.is_empty().then_some(label_counts.len() - 1);
        let mut ngram_range = None;
        for label_id in likely_labels.chain(no_label) {
            let rank = !example.hash as f32 / u32::MAX as f32 * label_counts[label_id] as f32;
            if rank > max_rank || !seen.insert((example.hash, label_id)) {
                continue;
            }
            let ngram_range = ngram_range.get_or_insert_with(|| {
                join_words(&example, &words, excerpt_len, &mut text);
                tokens.split(&text);
                let start = ngrams.len();
                sample_window(Words { text: &text, tokens: &tokens }, usize::MAX, &mut ngrams);
                start..ngrams.len()
            });
            let (example_hash, ngram_range) = (example.hash, ngram_range.clone());
            entries.push(Entry { rank, example_hash, label_id, segment_index, ngram_range });
        }
    }
    Ok((entries, ngrams))
}

#[cfg(test)]
mod tests {
    #[test]
    fn max_rank_caps_only_frequent_labels() {
        assert_eq!(super::find_max_rank(&[500, 10, 100, 30], 200.0), 80.0);
        assert_eq!(super::find_max_rank(&[500, 10], 600.0), f32::INFINITY);
    }
}
