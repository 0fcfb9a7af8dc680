//! Encodes a tokenized corpus as examples, once the dictionary and the n-gram options are known.

use std::ops::Range;
use std::sync::Arc;

use rand::{RngExt, SeedableRng};

use super::example::{BlockBuilder, Example, HEADER_LEN};
use super::examples::{Examples, WordFeatures};
use super::partition::PartitionWriter;
use super::read::Corpus;
use super::segment::{Segment, decode_examples};
use super::spill::Store;
use crate::dict::{ABSENT, Dictionary, hash_tokens};
use crate::error::{Result, ensure};
use crate::features::{FeatureScratch, Features};
use crate::kernel::rowset::{BitSet, RowSet};
use crate::options::Options;
use crate::sys::Random;
use crate::sys::memory::prefer_huge_pages;
use crate::sys::parallel::{self, CachePadded};
use crate::text::source::get_label_probability;
use crate::text::token::EOS;
use crate::text::tokens::Tokens;

/// Limits on the size of a partition. The next partition is loaded while the current one is in
/// use, so two must fit in memory.
const MAX_PARTITION_EXAMPLES: u64 = 4 << 20;
const MAX_PARTITION_BYTES: usize = 128 << 20;
/// The largest example weight, as a multiple of the mean.
const MAX_WEIGHT: f32 = 1000.0;

/// What a segment-local token id refers to.
#[derive(Clone, Copy)]
struct Word {
    /// The id in the dictionary, or [`ABSENT`].
    id: u32,
    /// The FNV hash, from which word n-grams are hashed.
    hash: u32,
}

/// One thread's buffers and partial results.
#[derive(Default)]
struct Scratch {
    tokens: Tokens,
    hashes: Vec<u32>,
    /// Indexed by segment-local token id.
    words: Vec<Word>,
    /// For each of `words`, its byte range if it is out of vocabulary, and otherwise an empty range.
    /// Empty if the model has no character n-grams.
    oov_spans: Vec<Range<usize>>,
    features: FeatureScratch,
    /// The dictionary words of the current example.
    word_ids: Vec<u32>,
    used_rows: BitSet,
    /// See [`Examples::label_weight_sums`].
    label_weight_sums: Vec<f64>,
}

/// Returns the mean of `label_weights` over `labels`, weighted by their `probabilities`.
pub fn compute_class_weight(
    label_weights: Option<&[f32]>,
    labels: &[u32],
    probabilities: &[f32],
) -> f32 {
    let Some(weights) = label_weights.filter(|_| !labels.is_empty()) else { return 1.0 };
    let probabilities = (0..labels.len()).map(|i| get_label_probability(probabilities, i));
    let terms = labels.iter().zip(probabilities.clone());
    terms.map(|(&label, probability)| weights[label as usize] * probability).sum::<f32>()
        / probabilities.sum::<f32>()
}

/// An example that is not in the corpus, and is excluded from the label priors.
pub struct SyntheticExample {
    /// Indices into the model's input matrix.
    pub rows: Vec<u32>,
    pub label: u32,
    pub weight: f32,
}

/// The inputs and settings of encoding.
pub struct Encoder<'a> {
    pub corpus: &'a Corpus,
    pub synthetic_examples: &'a [SyntheticExample],
    pub dict: &'a Dictionary,
    pub options: &'a Options,
    /// The class weight of each label, if any were given.
    pub label_weights: Option<&'a [f32]>,
    /// Whether an example of weight over 1 is stored as several copies of weight at most 1.
    pub repeats_weighted_examples: bool,
    /// Whether examples that were given no label are kept, as negatives for every label.
    pub keeps_unlabelled_examples: bool,
    /// Examples whose hash is below this value are held out.
    pub holdout_threshold: u32,
}

impl Encoder<'_> {
    fn features(&self) -> Features<'_> {
        Features::new(self.dict, self.options)
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.corpus.tokenized.segments.iter()
    }

    /// Encodes the corpus. Only the input rows that it uses, and `used_rows`, are to be allocated.
    pub fn encode(&self, mut used_rows: BitSet) -> Result<Examples> {
        let (features, threads) = (self.features(), self.options.thread);
        let mut word_features = WordFeatures::default();
        if !self.options.is_supervised() || features.subword_lengths().is_some() {
            word_features = WordFeatures::new(features, self.dict, threads)?;
        }
        (0..self.dict.word_count as u32).for_each(|word_id| used_rows.insert(word_id));
        used_rows.union_with(&word_features.collect_subword_ids(self.dict.word_count, threads)?);
        let mut scratches = parallel::create_states::<Scratch>(threads);
        let has_ngrams =
            features.max_word_ngram_length() > 1 || features.subword_lengths().is_some();
        if self.options.is_supervised() && has_ngrams {
            parallel::for_each_with_state(
                &mut scratches,
                self.segments(),
                |CachePadded(scratch), segment| self.mark_used_rows(segment, scratch),
            )?;
            for CachePadded(scratch) in &mut scratches {
                used_rows.union_with(&std::mem::take(&mut scratch.used_rows));
            }
        }
        let stored_rows = RowSet::new(&used_rows);
        word_features.remap_ids(&stored_rows, threads)?;

        let store = Store::new(self.corpus.store.budget());
        let partition_count = self.choose_partition_count() + 1;
        let writer = PartitionWriter::new(&store, partition_count);
        let segments = self.segments().enumerate();
        parallel::for_each_with_state(
            &mut scratches,
            segments,
            |CachePadded(scratch), (index, segment)| {
                let mut builders = vec![BlockBuilder::default(); partition_count];
                self.encode_segment(segment, index, &stored_rows, scratch, &mut builders)?;
                builders
                    .into_iter()
                    .enumerate()
                    .try_for_each(|(i, builder)| writer.append(i, builder))
            },
        )?;
        let builders = self.encode_synthetic_examples(&stored_rows, partition_count);
        builders.into_iter().enumerate().try_for_each(|(i, builder)| writer.append(i, builder))?;
        let mut partitions = writer.finish()?;
        let count: usize = partitions.iter().map(|partition| partition.count).sum();
        ensure!(
            count > 0,
            Data,
            "no training examples remain with min_count={} and min_count_label={}: each has no \
             label in the dictionary, no features, or weight 0. Lower min_count or min_count_label",
            self.options.min_count,
            self.options.min_count_label
        );
        let held_out = partitions.pop().expect("the last partition holds the held-out examples");
        let sum_over_threads =
            |i: usize| scratches.iter().filter_map(|x| x.0.label_weight_sums.get(i)).sum();
        let ids_per_example = store.size() / size_of::<u32>() / count - HEADER_LEN - 1;
        Ok(Examples {
            store,
            partitions,
            held_out,
            label_weight_sums: (0..=self.dict.label_count()).map(sum_over_threads).collect(),
            count,
            mean_feature_count: ids_per_example as f32
                * word_features.compute_mean_feature_count(self.dict),
            stored_rows,
            word_features,
        })
    }

    /// Returns how many partitions are needed for each to be shuffled in memory. Examples are
    /// assigned at random, so that each partition is representative even if the corpus is sorted.
    fn choose_partition_count(&self) -> usize {
        let bytes = self.corpus.store.size() * self.features().max_word_ngram_length();
        let budget = self.corpus.store.budget();
        let partition_bytes = (budget / 4).clamp(1 << 16, MAX_PARTITION_BYTES);
        let count_by_size = if bytes > budget { bytes / partition_bytes } else { 0 };
        count_by_size
            .max((self.corpus.tokenized.size.example_count / MAX_PARTITION_EXAMPLES) as usize)
            + 1
    }

    /// Fills `scratch.words` and `scratch.oov_spans`, and returns the bytes of the segment's tokens.
    fn look_up_words(&self, segment: &Segment, scratch: &mut Scratch) -> Result<Arc<Vec<u8>>> {
        let token_bytes = self.corpus.store.get(&segment.words)?;
        let Scratch { tokens, hashes, words, oov_spans, word_ids, .. } = scratch;
        tokens.split(&token_bytes);
        self.dict.vocabulary.find_all(tokens, &token_bytes, word_ids);
        hashes.resize(word_ids.len(), 0);
        if self.features().max_word_ngram_length() > 1 {
            hash_tokens(tokens, &token_bytes, hashes);
        }
        words.clear();
        words.extend(word_ids.iter().zip(&*hashes).map(|(&id, &hash)| Word {
            id: if (id as usize) < self.dict.word_count { id } else { ABSENT },
            hash,
        }));
        oov_spans.clear();
        if self.features().subword_lengths().is_some() {
            oov_spans.extend(tokens.spans().zip(words).map(|(span, word)| {
                if word.id == ABSENT && token_bytes[span.clone()] != *EOS { span } else { 0..0 }
            }));
        }
        Ok(token_bytes)
    }

    /// Writes an example's dictionary words to `scratch.word_ids`, and the input rows of its word
    /// n-grams to `scratch.features`.
    #[inline]
    fn extract_features(&self, token_ids: &[u32], scratch: &mut Scratch) {
        let Scratch { words, features, word_ids, .. } = scratch;
        features.feature_ids.clear();
        word_ids.resize(token_ids.len(), 0);
        features.word_hashes.resize(token_ids.len(), 0);
        let mut known_count = 0;
        for (&token_id, word_hash) in token_ids.iter().zip(&mut features.word_hashes) {
            let Word { id, hash } = words[token_id as usize];
            (word_ids[known_count], *word_hash) = (id, hash);
            known_count += usize::from(id != ABSENT);
        }
        word_ids.truncate(known_count);
        if self.options.is_supervised() {
            self.features().append_word_ngram_ids(
                &features.word_hashes,
                usize::MAX,
                &mut features.feature_ids,
            );
        }
    }

    /// Adds to `scratch.used_rows` the rows of the segment's word n-grams, and of the character
    /// n-grams of its out-of-vocabulary words.
    fn mark_used_rows(&self, segment: &Segment, scratch: &mut Scratch) -> Result<()> {
        let token_bytes = self.look_up_words(segment, scratch)?;
        let Scratch { oov_spans, features, used_rows, .. } = scratch;
        for spans in oov_spans.chunks(64) {
            for span in spans.iter().filter(|span| !span.is_empty()) {
                features.subwords.push_word(&token_bytes[span.clone()]);
            }
            features.feature_ids.clear();
            self.features().append_subword_ids(&mut features.subwords, &mut features.feature_ids);
            features.feature_ids.iter().for_each(|&row| used_rows.insert(row));
        }
        if self.features().max_word_ngram_length() > 1 {
            for example in decode_examples(&self.corpus.store.get(&segment.examples)?) {
                self.extract_features(example.words, scratch);
                scratch.features.feature_ids.iter().for_each(|&row| scratch.used_rows.insert(row));
            }
        }
        Ok(())
    }

    /// Distributes the synthetic examples over the partitions. The last one gets its fraction too.
    fn encode_synthetic_examples(
        &self,
        stored_rows: &RowSet,
        partition_count: usize,
    ) -> Vec<BlockBuilder> {
        let mut builders = vec![BlockBuilder::default(); partition_count];
        let (mut rng, mut feature_ids) = (Random::seed_from_u64(u64::MAX), Vec::new());
        for SyntheticExample { rows, label, weight } in self.synthetic_examples {
            feature_ids.clone_from(rows);
            stored_rows.map_to_ranks(&mut feature_ids, 0);
            let (labels, holdout_index) = (&[*label], partition_count - 1);
            let weight =
                (weight * compute_class_weight(self.label_weights, labels, &[])).min(MAX_WEIGHT);
            let is_held_out = rng.random::<u32>() < self.holdout_threshold;
            let index =
                if is_held_out { holdout_index } else { rng.random_range(0..holdout_index) };
            let feature_ids = &feature_ids;
            if weight > 0.0 {
                builders[index].push(Example {
                    weight,
                    labels,
                    probabilities: &[],
                    feature_ids,
                    word_ids: &[],
                    oov_text: &[],
                });
            }
        }
        builders
    }

    /// Distributes a segment's examples over `builders`. The last receives the held-out examples.
    fn encode_segment(
        &self,
        segment: &Segment,
        segment_index: usize,
        stored_rows: &RowSet,
        scratch: &mut Scratch,
        builders: &mut [BlockBuilder],
    ) -> Result<()> {
        let token_bytes = self.look_up_words(segment, scratch)?;
        let tokenized = self.corpus.store.get(&segment.examples)?;
        let holdout_index = builders.len() - 1;
        let capacity =
            tokenized.len() * (self.features().max_word_ngram_length() + 1) / holdout_index;
        for BlockBuilder { data, .. } in &mut builders[..holdout_index] {
            data.reserve(capacity);
            prefer_huge_pages(data.spare_capacity_mut());
        }
        scratch.label_weight_sums.resize(self.dict.label_count() + 1, 0.0);
        let label_bytes = self.corpus.store.get(&segment.labels)?;
        let label_ids: Vec<_> =
            label_bytes.split(|&byte| byte == b' ').map(|name| self.dict.label_id(name)).collect();
        let (mut labels, mut probabilities, mut oov_text) = (Vec::new(), Vec::new(), Vec::new());
        let mut rng = Random::seed_from_u64(segment_index as u64);
        for example in decode_examples(&tokenized) {
            self.extract_features(example.words, scratch);
            let Scratch { features, word_ids, oov_spans, label_weight_sums, .. } = scratch;
            stored_rows.map_to_ranks(&mut features.feature_ids, 0);
            let example_labels = example.labels.iter().map(|&id| label_ids[id as usize]);
            labels.clear();
            labels.extend(example_labels.clone().flatten());
            probabilities.clear();
            probabilities.extend(
                (example.probabilities.iter().zip(example_labels))
                    .filter_map(|(&probability, label)| label.map(|_| probability)),
            );
            oov_text.clear();
            if self.options.is_supervised() && oov_spans.is_empty() {
                // Every word's row is allocated, so its word id is also its feature id.
                features.feature_ids.append(word_ids);
            } else if self.options.is_supervised() {
                let spans = example.words.iter().map(|&id| &oov_spans[id as usize]);
                for span in spans.filter(|span| !span.is_empty()) {
                    oov_text.extend_from_slice(&token_bytes[span.start..=span.end]);
                }
            }
            let has_features =
                !(features.feature_ids.is_empty() && word_ids.is_empty() && oov_text.is_empty());
            let has_targets = !self.options.is_supervised()
                || !labels.is_empty()
                || self.keeps_unlabelled_examples && example.labels.is_empty();
            if !(has_features && has_targets) {
                continue;
            }
            let class_weight = compute_class_weight(self.label_weights, &labels, &probabilities);
            let weight = (example.weight * class_weight).min(MAX_WEIGHT);
            for (i, &label) in labels.iter().chain(&[self.dict.label_count() as u32]).enumerate() {
                label_weight_sums[label as usize] +=
                    f64::from(weight * get_label_probability(&probabilities, i));
            }
            // Several updates of weight 1 are stable where one large update would overshoot.
            let max_copies = if self.repeats_weighted_examples { MAX_WEIGHT } else { 1.0 };
            let copies = weight.ceil().min(max_copies);
            for _ in 0..copies as usize {
                let partition_index = if example.hash < self.holdout_threshold {
                    holdout_index
                } else {
                    rng.random_range(0..holdout_index)
                };
                builders[partition_index].push(Example {
                    weight: weight / copies,
                    labels: &labels,
                    probabilities: &probabilities,
                    feature_ids: &features.feature_ids,
                    word_ids,
                    oov_text: &oov_text,
                });
            }
        }
        Ok(())
    }
}
