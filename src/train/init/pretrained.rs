//! Assigns pretrained vectors to a classifier's features. `train/embedding/` trains on them.
//!
//! A word has the vector that the source lists for it, or the sum of its subword tokens' vectors.
//! Unsegmented text has no words, so there the vectors are assigned to character n-grams.

use std::collections::HashMap;
use std::sync::Arc;

use crate::corpus::read::TokenizedCorpus;
use crate::corpus::scripts::{ScriptSet, ScriptStats};
use crate::dict::{ABSENT, Dictionary, Vocabulary, hash};
use crate::error::Result;
use crate::features::subwords::{add_brackets, list_ngram_spans};
use crate::format::vecfile::WordVectors;
use crate::kernel::matrix::Matrix;
use crate::kernel::ragged::RaggedArray;
use crate::kernel::rowset::RowSet;
use crate::kernel::{add_scaled, squared_norm};
use crate::options::Options;
use crate::text::normalize::Normalizer;
use crate::text::script::has_unspaced_script;
use crate::text::token::{EOS, Token, is_separator};

/// The number of words that a model takes from the start of a vector file, in addition to those of
/// its corpus. It also limits the corpus words that are split into subword tokens.
const MAX_ADDED_WORDS: usize = 100_000;
/// Smooth inverse frequency weighting under Zipf's law: a vector file is sorted by frequency, and
/// a vector's norm is set to `rank / (rank + HALF_WEIGHT_RANK)`. Equal norms lost 0.012 of P@1 on
/// six data sets with ten examples per label.
const HALF_WEIGHT_RANK: f32 = 200.0;

/// Which words of a source to keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WordSelection {
    /// Those that occur in the corpus, which suffice for cross-validation.
    Corpus,
    /// Also those that are written in the corpus's scripts.
    CorpusScripts,
}

/// Vectors whose norms are their weights. Each row is a vector followed by its weight, so that a
/// sum of rows includes the total weight.
pub struct PretrainedVectors {
    /// The words of the first rows, normalized if the model normalizes text. Their counts are 0,
    /// so that the dictionary has the counts of the corpus.
    pub words: Vocabulary,
    /// The n-gram buckets of the remaining rows.
    buckets: Vec<u32>,
    pub rows: Matrix,
}

/// Sets the zeroed `row` to the weighted sum of the source's rows `row_ids`, followed by its norm.
fn fill_row(source: &WordVectors, row_ids: &[u32], row: &mut [f32]) {
    for &row_id in row_ids {
        let (vector, rank) = (source.get_row(row_id), row_id as f32 + 1.0);
        // A static embedding is trained for pooling, so its norms are weights already.
        let scale = match source.tokenizer {
            Some(_) => 1.0,
            None => rank / (rank + HALF_WEIGHT_RANK) / squared_norm(vector).sqrt().max(1e-12),
        };
        add_scaled(row, scale, vector);
    }
    row[source.dim] = squared_norm(row).sqrt();
}

/// Returns buckets and their concatenated rows, such that the rows of an entry's n-grams sum to the
/// entry's vector. Shorter entries come first, and each entry's residual is divided among its
/// longest n-grams that have no row yet. Without the residuals, overlapping entries count their
/// characters twice, which lost 0.02 of P@1 on zh_news.
fn assign_to_ngrams(
    source: &WordVectors,
    mut entries: Vec<(Vec<u8>, u32)>,
    options: &Options,
) -> (Vec<u32>, Vec<f32>) {
    let count_characters = |text: &[u8]| String::from_utf8_lossy(text).chars().count();
    entries.sort_by_cached_key(|(text, _)| count_characters(text));
    let (width, lengths) = (source.dim + 1, options.minn.max(1) as usize..=options.maxn as usize);
    let (mut buckets, mut values, mut row_indices) = (Vec::new(), Vec::new(), HashMap::new());
    for (text, row_id) in entries {
        let (bracketed, mut residual, mut unassigned) =
            (add_brackets(&text), vec![0.0; width], Vec::new());
        let max_length = count_characters(&text).min(*lengths.end());
        fill_row(source, &[row_id], &mut residual);
        let spans = list_ngram_spans(&bracketed, lengths.clone()).into_iter();
        for span in spans.filter(|span| span.start > 0 && span.end < bracketed.len()) {
            let bucket = hash(&bracketed[span.clone()]) % options.bucket;
            if let Some(&index) = row_indices.get(&bucket) {
                add_scaled(&mut residual, -1.0, &values[index * width..][..width]);
            } else if count_characters(&bracketed[span]) == max_length {
                unassigned.push(bucket);
            }
        }
        for &bucket in &unassigned {
            row_indices.entry(bucket).or_insert_with(|| {
                values.extend(residual.iter().map(|value| value / unassigned.len() as f32));
                buckets.push(bucket);
                buckets.len() - 1
            });
        }
    }
    (buckets, values)
}

impl PretrainedVectors {
    /// Selects and weights the vectors of `source` for a classifier of `corpus`.
    pub fn new(
        source: &WordVectors,
        corpus: &TokenizedCorpus,
        options: &Options,
        selection: WordSelection,
    ) -> Result<Self> {
        let scripts = ScriptSet::compute(&corpus.words)?;
        let uses_ngrams = options.maxn > 0
            && options.bucket > 0
            && ScriptStats::compute(&corpus.words)?.needs_subwords();
        let is_ngram_entry = |word: &[u8]| uses_ngrams && has_unspaced_script(word);
        // For each word, the source's rows that sum to its vector.
        let (mut words, mut row_ids) = (Vocabulary::default(), RaggedArray::default());
        let (mut ngram_entries, mut normalizer) = (Vec::new(), Normalizer::default());
        for (word_id, (word, _)) in source.words.entries().enumerate() {
            let word = if options.normalize { normalizer.apply(word).trim_ascii() } else { word };
            let is_word = !(word.is_empty()
                || word == EOS
                || word.iter().any(|&byte| is_separator(byte))
                || word.starts_with(options.label.as_bytes()));
            if !is_word || words.find(Token::new(word)) != ABSENT {
                continue;
            }
            let is_usable = || {
                (source.tokenizer.is_some() || word_id < MAX_ADDED_WORDS) && scripts.covers(word)
            };
            if is_ngram_entry(word) {
                ngram_entries
                    .extend(is_usable().then(|| (word.to_vec(), source.get_row_id(word_id))));
            } else if selection == WordSelection::CorpusScripts && is_usable()
                || corpus.words.get(Token::new(word)).is_some()
            {
                words.add(Token::new(word), 0);
                row_ids.values.push(source.get_row_id(word_id));
                row_ids.finish_list();
            }
        }

        if let Some(tokenizer) = &source.tokenizer {
            let unlisted = corpus.words.sort_by_frequency(|word, count| {
                count >= options.min_count.into()
                    && words.find(word) == ABSENT
                    && word.bytes != EOS
                    && !is_ngram_entry(word.bytes)
            })?;
            let unlisted = unlisted.iter().flatten().take(MAX_ADDED_WORDS);
            let unlisted = Vec::from_iter(unlisted.map(|(word, _)| word.bytes));
            for (word, token_ids) in unlisted.iter().zip((tokenizer.encode)(&unlisted)?) {
                if !token_ids.is_empty() {
                    words.add(Token::new(word), 0);
                    row_ids.values.extend(token_ids);
                    row_ids.finish_list();
                }
            }
        }

        let (buckets, ngram_values) = assign_to_ngrams(source, ngram_entries, options);
        let (word_count, width) = (words.entry_count(), source.dim + 1);
        let shape = (word_count + buckets.len(), width);
        let rows = Matrix::from_rows(shape, options.thread, |index, row| {
            match index.checked_sub(word_count) {
                None => fill_row(source, row_ids.get(index), row),
                Some(index) => row.copy_from_slice(&ngram_values[index * width..][..width]),
            }
        })?;
        Ok(Self { words, buckets, rows })
    }

    /// Iterates over the n-gram rows of the model's input matrix that have a vector.
    pub fn iter_ngram_rows(&self, dict: &Dictionary) -> impl Iterator<Item = u32> {
        self.buckets.iter().map(|bucket| dict.word_count as u32 + bucket)
    }
}

/// The pretrained vectors of one run's features.
pub struct VectorFeatures {
    pub pretrained: Arc<PretrainedVectors>,
    /// For each feature id, the index of its row in `pretrained`, or [`ABSENT`].
    pub vector_ids: Vec<u32>,
}

impl VectorFeatures {
    /// `stored_rows` must include [`PretrainedVectors::iter_ngram_rows`].
    pub fn new(
        pretrained: Arc<PretrainedVectors>,
        dict: &Dictionary,
        stored_rows: &RowSet,
    ) -> Self {
        let words = dict.vocabulary.entries().take(dict.word_count);
        let mut vector_ids =
            Vec::from_iter(words.map(|(word, _)| pretrained.words.find(Token::new(word))));
        vector_ids.resize(stored_rows.size(), ABSENT);
        let first_id = pretrained.words.entry_count() as u32;
        for (row, vector_id) in pretrained.iter_ngram_rows(dict).zip(first_id..) {
            vector_ids[stored_rows.rank(row).expect("the row is stored")] = vector_id;
        }
        Self { pretrained, vector_ids }
    }
}
