//! Cross-validates candidate options on part of the sample, at a cost that does not grow with the
//! corpus.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use crate::corpus::read::Corpus;
use crate::corpus::sample::SampledExample;
use crate::error::Result;
use crate::options::Options;
use crate::sys::parallel;
use crate::train::calibrate::fold::{Fold, read_training_examples, split_validation_ranges};
use crate::train::run::TrainingConfig;

/// The text that one candidate trains on, summed over its folds.
const MAX_TEXT_BYTES: usize = 600_000;
/// Less frequent labels have too few examples in the sample to be learned.
const MAX_LABELS: usize = 100;
const FOLD_COUNT: usize = 4;
/// No further fold is evaluated once this many examples have been.
const TARGET_VALIDATION_EXAMPLES: usize = 1500;
/// Enough for the n-grams of [`MAX_TEXT_BYTES`].
const BUCKET_COUNT: u32 = 100_000;

/// The examples on which candidates are compared.
pub struct TrialData {
    /// Sorted by hash.
    examples: Arc<[SampledExample]>,
    /// The range of `examples` that each evaluated fold validates on.
    validation_ranges: Vec<Range<usize>>,
    /// The tokenized training examples of each of those folds, which all candidates share.
    corpora: Vec<Arc<Corpus>>,
    /// The size of a corpus with all labels that has as many examples per label as the trial.
    pub equivalent_corpus_size: f32,
}

impl TrialData {
    /// Selects examples of the most frequent labels from `sample`, up to [`MAX_TEXT_BYTES`].
    pub fn new(sample: &[SampledExample], options: &Options) -> Result<Self> {
        let (eligible, mut text_bytes) = (Vec::from_iter(keep_frequent_labels(sample)), 0);
        let eligible_count = eligible.len();
        let examples: Arc<[_]> = eligible
            .into_iter()
            .take_while(|example| {
                text_bytes += example.text.len();
                text_bytes <= MAX_TEXT_BYTES
            })
            .collect();
        let mut validation_ranges =
            split_validation_ranges(&examples, FOLD_COUNT, TARGET_VALIDATION_EXAMPLES);
        validation_ranges.truncate((MAX_TEXT_BYTES / text_bytes.max(1)).max(1));
        let sampled_count: usize = sample.iter().map(|example| example.occurrence_count).sum();
        let equivalent_corpus_size =
            sampled_count as f32 * examples.len() as f32 / eligible_count.max(1) as f32;
        let corpora = parallel::map(options.thread, validation_ranges.iter(), |(), range| {
            read_training_examples(&examples, range, options)
        })?;
        Ok(Self { examples, validation_ranges, corpora, equivalent_corpus_size })
    }

    /// Returns the number of examples that each candidate is evaluated on.
    pub fn validation_count(&self) -> usize {
        self.validation_ranges.iter().map(Range::len).sum()
    }

    /// Returns the index of the candidate that classifies the most validation examples correctly.
    /// The first is the default, which another replaces only if it gains over `min_gain` examples.
    /// Each candidate's loss must be softmax or ova.
    pub fn select_best(
        &self,
        candidates: &[Options],
        min_gain: f32,
        threads: usize,
    ) -> Result<usize> {
        let fold_count = self.validation_ranges.len();
        // The last candidates have the most n-grams. Starting them first balances the threads.
        let jobs = (0..candidates.len() * fold_count).rev();
        let mut fold_scores = parallel::map(threads, jobs, |(), job| {
            self.count_correct(&candidates[job / fold_count], job % fold_count)
        })?;
        fold_scores.reverse();
        let (mut best_index, mut best_score) = (0, 0.0);
        for (index, scores) in fold_scores.chunks(fold_count.max(1)).enumerate() {
            let score = scores.iter().sum::<f32>() + if index == 0 { min_gain } else { 0.0 };
            if score > best_score {
                (best_index, best_score) = (index, score);
            }
        }
        Ok(best_index)
    }

    /// Trains on the other folds, and returns the number of correct predictions in one fold. A near
    /// tie counts fractionally, which reduces the variance.
    fn count_correct(&self, options: &Options, fold_index: usize) -> Result<f32> {
        // The choice must not depend on the caller's seed.
        let options = Options {
            bucket: BUCKET_COUNT,
            min_count_label: 1,
            portable: false,
            seed: 0,
            ..options.clone()
        };
        options.validate()?;
        let range = self.validation_ranges[fold_index].clone();
        let (corpus, config) = (self.corpora[fold_index].clone(), TrainingConfig::new(&options));
        let Some(mut fold) = Fold::new(corpus, &self.examples, range, config)? else {
            return Ok(0.0);
        };
        fold.train_until(options.epoch as usize)?;
        Ok(fold.compute_soft_accuracies(&self.examples)?.iter().sum())
    }
}

/// Removes all but the [`MAX_LABELS`] most frequent labels, and the examples that lose every label.
fn keep_frequent_labels(sample: &[SampledExample]) -> impl Iterator<Item = SampledExample> {
    let mut counts = HashMap::<&[u8], usize>::new();
    for label in sample.iter().flat_map(|example| &example.labels) {
        *counts.entry(label).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_unstable_by_key(|&(label, count)| (Reverse(count), label));
    let frequent: HashSet<_> = counts.iter().take(MAX_LABELS).map(|&(label, _)| label).collect();
    sample.iter().filter_map(move |example| {
        let indices =
            || (0..example.labels.len()).filter(|&i| frequent.contains(&*example.labels[i]));
        let labels: Vec<_> = indices().map(|i| example.labels[i].clone()).collect();
        let probabilities =
            indices().filter_map(|i| example.probabilities.get(i).copied()).collect();
        (labels.is_empty() == example.labels.is_empty()).then(|| SampledExample {
            labels,
            probabilities,
            ..example.clone()
        })
    })
}
