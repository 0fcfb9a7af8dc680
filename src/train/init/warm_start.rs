//! How a warm start of the automatic recipe balances the new corpus against the initial model.
//!
//! The goal is the model that training on both corpora would give. Two ratios control every part of
//! the update: the new corpus's fraction of all examples, and its fraction of the examples of the
//! labels that it has. Both are near 0 for a small batch of known labels, which changes little. The
//! second is 1 for a corpus of new labels, which are trained as they would be from scratch.

use super::tree_extension::contains_tree;
use crate::corpus::read::TokenizedCorpus;
use crate::dict::Dictionary;
use crate::kernel::rowset::RowSet;
use crate::model::Model;
use crate::text::token::{EOS, Token};
use crate::train::calibrate::config::get_base_multiplier;
use crate::train::calibrate::inherited::is_calibrated;
use crate::train::loss::factory::uses_huffman_tree;

// The constants were tuned with benchmarks/updates.py, and with corrections on cooking.

/// The largest number of synthetic examples per real one. At 4, adding 200 examples of a new label
/// cost twice as much P@1 on sst2.
const MAX_REPLAY_RATIO: f64 = 16.0;
/// The powers of `label_fraction` that scale the learning rate, the weights of the inherited
/// features, and the rate of the output rows. The more texts a parameter affects, the less it moves.
const RATE_EXPONENT: f32 = 0.25;
const INHERITED_FEATURE_EXPONENT: f32 = 0.5;
const OUTPUT_RATE_EXPONENT: f32 = 2.0;
/// The power of the base multiplier that is undone for new labels. At 1, they gain about as much P@1
/// as the old labels lose, 0.015.
const MULTIPLIER_EXPONENT: f32 = 0.5;
/// Under `hs`, an old label's text must pass the new nodes, where its own logit has no effect. So the
/// margin of new labels falls with this power of their number, and the bias decides more texts. It
/// is about the least value at which banking77's old labels lose under 0.05.
const NEW_NODE_EXPONENT: f32 = 0.29;

/// The parameters of an update.
pub struct WarmStart {
    /// The new corpus's fraction of the examples of both corpora.
    pub example_fraction: f32,
    /// The same fraction for each label, averaged over the new examples.
    pub label_fraction: f32,
    /// The divisor of the inherited output rows. Calibration has multiplied them, so at their stored
    /// scale a new label would be trained to a smaller margin than the old labels were.
    pub logit_divisor: f32,
    /// The geometric mean of the old examples' feature counts, if the model records it.
    pub initial_feature_count: Option<f32>,
    /// Each label's count in both corpora, by its id in the new dictionary.
    pub label_counts: Vec<i64>,
    /// The number of synthetic examples of each label, by its id in the initial model.
    pub replay_counts: Vec<usize>,
    /// The ids of the features that the initial model has trained. Set after encoding.
    pub inherited_features: RowSet,
}

impl WarmStart {
    /// Compares `corpus` with the counts of `model`. `dict` has the labels of both.
    pub fn new(model: &Model, corpus: &TokenizedCorpus, dict: &Dictionary) -> Self {
        let get_new_count = |label| corpus.labels.find_count(Token::new(label)).unwrap_or(0);
        let get_total = |label| model.get_label_count(label).saturating_add(get_new_count(label));
        let labels = (0..dict.label_count()).map(|id| dict.label(id));
        // The initial values give 1 for a corpus whose examples have no labels.
        let (mut fraction_sum, mut occurrence_count) = (f64::EPSILON, f64::EPSILON);
        for label in labels.clone() {
            let count = get_new_count(label) as f64;
            fraction_sum += count * count / get_total(label).max(1) as f64;
            occurrence_count += count;
        }
        let label_fraction = fraction_sum / occurrence_count;

        // Replay fills each label up to `label_fraction` of its total count, so that the labels have
        // the same relative frequencies in training as in both corpora together.
        let deficits = (0..model.dict.label_count()).map(|id| model.dict.label(id)).map(|label| {
            (label_fraction * get_total(label) as f64 - get_new_count(label) as f64).max(0.0)
        });
        let new_count = corpus.size.example_count as f64;
        let replay_scale = (MAX_REPLAY_RATIO * new_count / deficits.clone().sum::<f64>()).min(1.0);

        // Every example has one `</s>`.
        let old_count = model.dict.vocabulary.find_count(Token::new(EOS)).unwrap_or(0).max(1);
        let example_fraction = (new_count / (new_count + old_count as f64)) as f32;
        let mut new_label_margin = 1.0;
        if is_calibrated(model) {
            new_label_margin = get_base_multiplier(old_count as f32).powf(MULTIPLIER_EXPONENT);
        }
        if uses_huffman_tree(&model.options) && contains_tree(dict, &model.dict) {
            let leaf_count = 1 + dict.label_count() - model.dict.label_count();
            new_label_margin /=
                (leaf_count as f32).powf(NEW_NODE_EXPONENT * (1.0 - example_fraction));
        }
        let calibration = model.appendix.calibration.as_ref();
        Self {
            example_fraction,
            label_fraction: label_fraction as f32,
            logit_divisor: new_label_margin.powf(label_fraction as f32),
            initial_feature_count: calibration.map(|x| x.pseudo_count).filter(|&x| x >= 1.0),
            label_counts: labels.map(get_total).collect(),
            replay_counts: deficits.map(|x| (replay_scale * x).round() as usize).collect(),
            inherited_features: RowSet::from_members(std::iter::empty()),
        }
    }

    /// Returns the factor on the learning rate.
    pub fn get_rate_factor(&self) -> f32 {
        self.label_fraction.powf(RATE_EXPONENT)
    }

    /// Returns the factor on the weight of `feature_id`. The less of the evidence is new, the more of
    /// a step goes to the features that no old example has.
    pub fn get_feature_factor(&self, feature_id: u32) -> f32 {
        let rank = self.inherited_features.rank(feature_id);
        rank.map_or(1.0, |_| self.label_fraction.powf(INHERITED_FEATURE_EXPONENT))
    }

    /// Returns the factor on the relative rate of the output rows.
    pub fn get_output_factor(&self) -> f32 {
        self.label_fraction.powf(OUTPUT_RATE_EXPONENT)
    }

    /// Returns the factor on the rate of augmented examples. Synthetic examples have no words to
    /// sample, so at the full rate frequent words would come to predict the new corpus's labels.
    pub fn get_augmentation_factor(&self) -> f32 {
        self.example_fraction.powi(2)
    }

    /// Returns the geometric mean of the feature counts in both corpora, given that of the new one.
    pub fn combine_feature_counts(&self, new_feature_count: f32) -> f32 {
        let old_feature_count = self.initial_feature_count.unwrap_or(new_feature_count);
        old_feature_count * (new_feature_count / old_feature_count).powf(self.example_fraction)
    }
}

/// Converts the index of an input row under `old_dict` to that under `dict`, which extends it.
pub fn convert_row_index(row: usize, old_dict: &Dictionary, dict: &Dictionary) -> u32 {
    match row.checked_sub(old_dict.word_count) {
        Some(bucket) => (dict.word_count + bucket) as u32,
        // A damaged dictionary may list a word as a label too, and then any row will do.
        None => dict.word_id(old_dict.vocabulary.token_bytes(row)).unwrap_or(0),
    }
}
