//! The weighted update rule: preconditioned SGD that behaves like a linear model on TF-IDF features,
//! and still produces an ordinary fastText model.
//!
//! - The output rows start orthonormal and the input rows at zero, so the first step already has a
//!   gradient of full size.
//! - Each feature has a weight, which grows with its IDF and its label purity. An example's features
//!   divide the update in proportion to their weights.
//! - The update is normalized, so that the hidden vector moves equally far for any example length.
//! - In training, the sum of the rows is divided by the square root of the summed feature weights,
//!   instead of by the feature count. A positive scale does not change the ranking of the rows' logits.

use super::feature_stats::{CorpusStats, FeatureStats};
use super::{RuleSetup, StepScales, UpdateRule};
use crate::corpus::example::Example;
use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::rowset::RowSet;
use crate::kernel::{squared_norm, sum};
use crate::sys::memory::prefer_huge_pages;
use crate::sys::{Random, parallel};
use crate::train::data::TrainingData;
use crate::train::init::warm_start::WarmStart;
use crate::train::loss::Loss;
use crate::train::step::RelativeRates;

// These constants were tuned for P@1 on validation splits of the data sets in docs/benchmarks.md.

/// The exponents of the IDF and of the label purity in a feature's weight.
const IDF_EXPONENT: f32 = 3.0;
const PURITY_EXPONENT: f32 = 0.9;
/// Added to the IDF, so that a word as frequent as `who` can still predict a label.
const IDF_OFFSET: f32 = 2.0;
/// Added to the document frequency in the label purity, since one example gives a noisy estimate.
const PURITY_PSEUDO_COUNT: f32 = 2.5;
/// Added to the label purity, so that every feature has a positive weight.
const MIN_PURITY: f32 = 0.02;
/// The weight factor of character n-grams, which are redundant with the others of their word.
const SUBWORD_WEIGHT: f32 = 0.5;
/// An example's hidden vector is divided by its weight to this power, so that it needs a wider margin.
/// Repeating it would have little effect, since its rarest features fit it in one step.
const MARGIN_EXPONENT: f32 = 0.7;
/// The relative learning rate of the output rows is the label count divided by this. With a dimension
/// per label their initial values suffice; the more labels share the dimensions, the more they must move.
const OUTPUT_RATE_DIVISOR: f32 = 1800.0;
/// The learning-rate factor of augmented examples. A higher one lowers P@1 on whole examples.
const AUGMENTATION_RATE: f32 = 0.3;
/// The squared norm of a trained hidden vector, for unit output rows and logits of 5 or 6.
const TYPICAL_HIDDEN_SQUARED_NORM: f32 = 30.0;

/// The weighted rule, with its statistics of the corpus.
#[derive(Default)]
pub struct Weighted {
    /// Indexed by feature id.
    feature_weights: Vec<f32>,
    /// The geometric mean of the examples' feature counts.
    mean_feature_count: f32,
    /// The mean of `feature_weights` over all feature occurrences.
    mean_feature_weight: f32,
    /// The mean squared norm of the initial output rows, by which the rates are normalized.
    output_squared_norm: f32,
    /// See [`OUTPUT_RATE_DIVISOR`].
    output_rate: f32,
    /// The factor on the learning rate, which is below 1 in a warm start.
    rate_factor: f32,
    /// Set if every feature belongs to one word, so that any subset of the words is a valid example.
    augmentation_rate: Option<f32>,
}

/// Returns the weight of a feature in a corpus of `example_count` examples.
fn compute_feature_weight(stats: &FeatureStats, example_count: f32) -> f32 {
    let document_frequency = stats.document_frequency.max(1.0);
    let idf = ((example_count + 2.0) / (document_frequency + 1.0)).ln() + IDF_OFFSET;
    let label_purity =
        stats.label_sum_norm / (document_frequency + PURITY_PSEUDO_COUNT) + MIN_PURITY;
    // A feature that repeats within an example receives the update once per occurrence.
    let mean_term_frequency = stats.occurrence_count.max(1.0) / document_frequency;
    idf.powf(IDF_EXPONENT) * label_purity.powf(PURITY_EXPONENT) / mean_term_frequency.sqrt()
}

impl Weighted {
    /// The output rate is divided by the hidden vector's squared norm, as in normalized LMS.
    fn compute_rates_for_norm(&self, hidden_squared_norm: f32) -> RelativeRates {
        let hidden = 1.0 / self.output_squared_norm;
        RelativeRates { hidden, output: self.output_rate / (hidden + hidden_squared_norm) }
    }
}

impl UpdateRule for Weighted {
    fn setup(&self) -> RuleSetup {
        RuleSetup {
            repeats_weighted_examples: false,
            has_random_input: false,
            has_bias: true,
            allows_sampled_softmax: true,
            projects_pretrained_vectors: true,
            replays_labels: true,
        }
    }

    fn fit(&mut self, data: &TrainingData, output: &Matrix, threads: usize) -> Result<()> {
        const CHUNK_SIZE: usize = 1 << 14;
        let corpus_stats = CorpusStats::compute(data, threads)?;
        let example_count = corpus_stats.example_count();
        let subword_ids =
            data.examples.word_features.collect_subword_ids(data.dict.word_count, threads)?;
        let subword_ids = RowSet::new(&subword_ids);
        // `</s>` is not trained if there is a bias, so that an empty text predicts the label prior.
        let frozen_id = data.dict.eos_id().filter(|_| data.bias.is_some());
        let mut feature_weights = vec![0.0; data.examples.stored_rows.size()];
        prefer_huge_pages(&feature_weights);
        let chunks = feature_weights.chunks_mut(CHUNK_SIZE).enumerate();
        let partial_sums = parallel::map(threads, chunks, |(), (chunk_index, weights)| {
            let (mut weight_sum, mut occurrence_count) = (0.0, 0.0);
            for (weight, id) in weights.iter_mut().zip(chunk_index * CHUNK_SIZE..) {
                let stats = corpus_stats.get_feature(id);
                let factor =
                    if subword_ids.rank(id as u32).is_some() { SUBWORD_WEIGHT } else { 1.0 };
                *weight = compute_feature_weight(&stats, example_count) * factor;
                if let Some(warm_start) = &data.warm_start {
                    *weight *= warm_start.get_feature_factor(id as u32);
                }
                if frozen_id == Some(id as u32) {
                    *weight = 0.0;
                }
                weight_sum += *weight * stats.occurrence_count;
                occurrence_count += stats.occurrence_count;
            }
            Ok([weight_sum, occurrence_count])
        })?;
        let [weight_sum, occurrence_count] =
            [0, 1].map(|i| partial_sums.iter().map(|sums| sums[i]).sum::<f32>());
        let label_count = data.target_count() as f32;
        let squared_norms = (0..data.target_count()).map(|row| squared_norm(output.row(row)));
        let warm_start = data.warm_start.as_ref();
        let feature_count = corpus_stats.mean_feature_count();
        *self = Self {
            feature_weights,
            mean_feature_count: warm_start
                .map_or(feature_count, |x| x.combine_feature_counts(feature_count)),
            mean_feature_weight: weight_sum / occurrence_count.max(1.0) + 1e-12,
            output_squared_norm: (squared_norms.sum::<f32>() / label_count).max(1e-6),
            output_rate: data.loss.adjust_output_rate(label_count / OUTPUT_RATE_DIVISOR)
                * warm_start.map_or(1.0, WarmStart::get_output_factor),
            rate_factor: warm_start.map_or(1.0, WarmStart::get_rate_factor),
            augmentation_rate: (data.features().max_word_ngram_length() == 1
                && data.features().subword_lengths().is_some())
            .then(|| {
                AUGMENTATION_RATE * warm_start.map_or(1.0, WarmStart::get_augmentation_factor)
            }),
        };
        Ok(())
    }

    /// Selects all labels. With steps this large, sampling one would add too much variance.
    fn select_labels<'l>(&self, labels: &'l [u32], _: &dyn Loss, _: &mut Random) -> &'l [u32] {
        labels
    }

    fn compute_scales(
        &self,
        example: &Example,
        lr: f32,
        feature_ids: &[u32],
        feature_weights: &mut Vec<f32>,
    ) -> StepScales {
        let start = feature_weights.len();
        feature_weights.extend(feature_ids.iter().map(|&id| self.feature_weights[id as usize]));
        let typical_sum = self.mean_feature_weight * self.mean_feature_count;
        // The second term keeps the scales finite for an example whose only feature is `</s>`.
        let weight_sum = sum(&feature_weights[start..]) + 0.01 * typical_sum;
        let hidden_scale = (typical_sum / weight_sum).sqrt()
            / self.mean_feature_count
            / example.weight.powf(MARGIN_EXPONENT);
        // The hidden vector then moves by about `lr × gradient / (2 × output_squared_norm)`.
        let gradient_scale = 0.5 / (self.output_squared_norm * hidden_scale * weight_sum);
        StepScales { lr: lr * self.rate_factor, hidden_scale, gradient_scale }
    }

    fn compute_rates(&self, _: StepScales, hidden: &[f32]) -> RelativeRates {
        self.compute_rates_for_norm(squared_norm(hidden))
    }

    fn estimate_hot_row_rates(&self) -> RelativeRates {
        let rates =
            self.compute_rates_for_norm(TYPICAL_HIDDEN_SQUARED_NORM / self.output_squared_norm);
        // A frequent feature has about a quarter of the mean weight.
        RelativeRates { hidden: rates.hidden * self.mean_feature_count / 4.0, ..rates }
    }

    fn get_augmentation_rate(&self) -> Option<f32> {
        self.augmentation_rate
    }

    fn mean_feature_count(&self) -> f32 {
        self.mean_feature_count
    }
}
