//! The encoded corpus and the loss, which are constant during a run.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::init::pretrained::VectorFeatures;
use super::init::warm_start::WarmStart;
use super::loss::label_prior::LabelPrior;
use super::loss::{Loss, Scoring};
use crate::corpus::encode::compute_class_weight;
use crate::corpus::examples::Examples;
use crate::corpus::sample::SampledExample;
use crate::dict::Dictionary;
use crate::features::Features;
use crate::options::Options;
use crate::text::source::get_label_probability;

/// The examples of a run, and its objective.
pub struct TrainingData {
    pub options: Options,
    pub dict: Arc<Dictionary>,
    pub examples: Examples,
    pub loss: Box<dyn Loss>,
    /// The fixed bias of each output row, if the update rule uses one.
    pub bias: Option<Vec<f32>>,
    /// Set if pretrained word vectors are used as features.
    pub vectors: Option<VectorFeatures>,
    /// Set if the automatic recipe updates a model.
    pub warm_start: Option<WarmStart>,
    /// The class weight of each label, if any were given.
    pub label_weights: Option<Vec<f32>>,
    /// For word vectors, the probability that subsampling keeps each word.
    pub keep_probabilities: Vec<f32>,
}

/// The labels of a held-out example that are in the dictionary, and the example's weight.
#[derive(Clone)]
pub struct GroundTruth {
    pub labels: Vec<u32>,
    /// The probability of each label.
    pub probabilities: Vec<f32>,
    pub weight: f32,
}

impl TrainingData {
    /// Returns the feature extractor.
    pub fn features(&self) -> Features<'_> {
        Features::new(&self.dict, &self.options)
    }

    /// Returns the number of trained input rows, without replicas.
    pub fn input_row_count(&self) -> usize {
        self.examples.stored_rows.size()
    }

    /// Returns each label's number of examples, which under `hs` may differ from the dictionary's.
    pub fn label_counts(&self) -> &[i64] {
        self.warm_start.as_ref().map_or(self.dict.target_counts(true), |x| &x.label_counts)
    }

    /// Returns the number of labels, or for word vectors the number of words.
    pub fn target_count(&self) -> usize {
        self.dict.target_ids(self.options.is_supervised()).len()
    }

    /// Returns the ground truth of a held-out example, or `None` if it cannot be evaluated because
    /// none of its labels occurs in the training examples.
    pub fn get_ground_truth(&self, example: &SampledExample) -> Option<GroundTruth> {
        let known_labels = example.labels.iter().enumerate().filter_map(|(i, label)| {
            Some((self.dict.label_id(label)?, get_label_probability(&example.probabilities, i)))
        });
        let (labels, probabilities): (Vec<_>, Vec<_>) =
            BTreeMap::from_iter(known_labels).into_iter().unzip();
        let class_weight =
            compute_class_weight(self.label_weights.as_deref(), &labels, &probabilities);
        let weight = example.weight * class_weight;
        // The dictionary of a run with a hold-out split counts the held-out examples too.
        let own_count =
            example.occurrence_count as i64 * i64::from(self.examples.held_out.count > 0);
        let is_trained = |&label: &u32| self.dict.target_counts(true)[label as usize] > own_count;
        // A multilabel example is informative even with no trained label.
        if self.loss.is_multilabel() || labels.iter().any(is_trained) {
            return Some(GroundTruth { labels, probabilities, weight });
        }
        // With thousands of labels, unseen ones are common in new text too, so they count as errors.
        let unlabelled = GroundTruth { labels: Vec::new(), probabilities: Vec::new(), weight };
        (self.loss.scoring() == Scoring::Sampled).then_some(unlabelled)
    }

    /// Recomputes the bias with `held_out` included in the label prior. Without them, the prior
    /// would be negatively correlated with their labels.
    pub fn add_to_label_prior(&mut self, held_out: &[SampledExample]) {
        let mut weight_sums = self.examples.label_weight_sums.clone();
        let total_index = self.dict.label_count() as u32;
        for truth in held_out.iter().filter_map(|example| self.get_ground_truth(example)) {
            for (i, &label) in truth.labels.iter().chain([&total_index]).enumerate() {
                weight_sums[label as usize] +=
                    f64::from(truth.weight * get_label_probability(&truth.probabilities, i));
            }
        }
        if let Some(bias) = &mut self.bias {
            let prior = LabelPrior::new(self.dict.target_counts(true), &weight_sums);
            *bias = self.loss.compute_bias(&prior);
        }
    }
}
