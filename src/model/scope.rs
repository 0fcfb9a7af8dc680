//! Measures how typical a text is of a classifier's training corpus.
//!
//! A Bloom filter holds the byte n-grams of each label's training examples. A text's *coverage* is
//! the number of its n-grams that occurred with its top label, relative to the number expected of a
//! new example of that label. It is about 1 for in-scope text, and near 0 for another language.
//! The filter is independent of the weights, so pruning, quantization and folding do not affect it.

pub mod filter;
pub mod ngrams;
pub mod reference;

use serde::{Deserialize, Serialize};

use self::filter::BloomFilter;
use self::reference::Reference;

/// The key of the group of all labels that have too few examples for a group of their own.
pub const SHARED_GROUP_KEY: u32 = 0;
/// Added to the actual and the expected hit count, so that a short text has a coverage near 1. It is
/// about the hit count of one short word.
const PSEUDO_HIT_COUNT: f32 = 5.0;
/// Bounds the coverage in a group whose expected hit rate is near 0.
const MAX_COVERAGE: f32 = 2.0;
/// Below the shrinkage threshold, the raw logits are scaled by this power of the coverage. It
/// halves them at 0.8 times the threshold, and leaves a twentieth for another language.
const SHRINKAGE_EXPONENT: i32 = 3;
/// The scope models of a classifier take at most this fraction of its file.
const MAX_FILE_FRACTION: f64 = 0.09;

/// One or more labels whose n-grams are stored together.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct LabelGroup {
    /// [`SHARED_GROUP_KEY`], or the FNV-1a hash of the only label.
    pub key: u32,
    /// The fraction of a new example's n-grams that other examples of the group contain.
    pub hit_rate: f32,
}

/// A filter, with the statistics of in-scope text under it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ScopeModel {
    pub filter: BloomFilter,
    /// In ascending order of `key`.
    pub groups: Vec<LabelGroup>,
    /// The number of training examples that the statistics represent.
    pub example_count: f32,
    /// A text with a lower coverage has its logits shrunk toward those of the base rates.
    pub shrinkage_threshold: f32,
    pub reference: Reference,
}

impl ScopeModel {
    /// Returns the group of the label whose hash is `label_key`.
    pub fn find_group(&self, label_key: u32) -> LabelGroup {
        let find = |key| self.groups.binary_search_by_key(&key, |group| group.key);
        let index = find(label_key).or_else(|_| find(SHARED_GROUP_KEY));
        index.map_or_else(|_| LabelGroup::default(), |index| self.groups[index])
    }

    /// Returns the coverage of a text with `hit_count` hits among `ngram_count` n-grams.
    pub fn compute_coverage(&self, group: LabelGroup, hit_count: usize, ngram_count: usize) -> f32 {
        let actual = self.filter.subtract_false_positives(hit_count, ngram_count).max(0.0);
        let expected = group.hit_rate * ngram_count as f32;
        ((actual + PSEUDO_HIT_COUNT) / (expected + PSEUDO_HIT_COUNT)).min(MAX_COVERAGE)
    }

    /// Returns the factor in (0, 1] on the raw logits of a text with this `coverage`.
    pub fn compute_logit_weight(&self, coverage: f32) -> f32 {
        (coverage / self.shrinkage_threshold).min(1.0).powi(SHRINKAGE_EXPONENT)
    }

    /// Whether all values are in range.
    pub fn is_valid(&self) -> bool {
        self.filter.is_valid()
            && self.groups.is_sorted_by_key(|group| group.key)
            && self.groups.iter().all(|group| (0.0..=1.0).contains(&group.hit_rate))
            && (1.0..1e18).contains(&self.example_count)
            && (0.0..=1.0).contains(&self.shrinkage_threshold)
            && self.reference.is_valid()
    }

    /// Returns the number of bytes that the model takes in a file.
    fn compute_stored_size(&self) -> usize {
        serde_json::to_vec(self).map_or(0, |json| json.len()) + self.filter.byte_count
    }
}

/// Removes the largest of `models` until the rest are a small part of a file with `weight_bytes`
/// bytes of weights. The smallest one always stays.
pub fn limit_total_size(models: &mut Vec<ScopeModel>, weight_bytes: usize) {
    let mut total: usize = models.iter().map(ScopeModel::compute_stored_size).sum();
    while models.len() > 1 && total as f64 > MAX_FILE_FRACTION * weight_bytes as f64 {
        total -= models.remove(0).compute_stored_size();
    }
}
