//! Sampled softmax with hard negatives, for thousands of labels.
//!
//! A step scores the example's positive labels, hard negatives, and sampled negatives. Each feature
//! stores the two most recent labels that it occurred with; the hard negatives are the stored
//! labels with the largest sum of feature weights. A sampled negative's logit gets the correction
//! `-ln q`, where `q` is its inclusion probability, so the sample estimates the full partition sum.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rand::RngExt;

use super::label_prior::LabelPrior;
use super::sample_buffer::MAX_INDEPENDENT_SAMPLES;
use super::softmax::LabelNoise;
use super::{Loss, OutputBatch, Scoring, StepOutputs, StepTargets, compute_binary_cross_entropy};
use crate::kernel::{add_scaled, apply_sigmoid, prefetch, softmax, sum};
use crate::sys::Random;
use crate::train::NegativeTable;

/// Sampled softmax is used with more labels than this. With 735 labels (cooking), it lost 0.015 of
/// P@1 and only halved the time.
pub const MAX_DENSE_LABELS: usize = 1000;
/// With 16, P@1 on wordnet was 0.01 lower.
const HARD_NEGATIVE_COUNT: usize = 48;
const SAMPLED_NEGATIVE_COUNT: usize = MAX_INDEPENDENT_SAMPLES;
/// A feature proposes hard negatives only if its weight exceeds this multiple of the example's mean
/// feature weight. This excludes frequent features, whose entries would cause write contention.
const MIN_RELATIVE_FEATURE_WEIGHT: f32 = 0.7;
/// Subtracted from positive logits, so that rare labels keep learning from examples that are already
/// classified correctly. P@1 on subjects rose by 0.025; by less at 4, and by no more at 8.
const MARGIN: f32 = 6.0;
/// The same hard negatives are updated repeatedly, so the output rows need a low learning rate.
/// At 0.15, P@1 on wordnet, subjects and reddit was 0.01 lower.
const MAX_OUTPUT_RATE: f32 = 0.05;
const NO_LABEL: u32 = u32::MAX;

/// The cross-entropy of a softmax over a subset of the labels.
///
/// It replaces one-vs-all too, since it ranks rare labels better (by 0.13 of P@1 on subjects).
/// Calibration then maps each label's softmax probability to an independent one.
pub struct SampledSoftmax {
    /// For each feature, the two most recent distinct labels of its examples.
    recent_labels: Vec<[AtomicU32; 2]>,
    table: NegativeTable,
    /// `-ln q` for each label.
    logit_corrections: Vec<f32>,
    noise: Option<LabelNoise>,
    is_multilabel: bool,
    predicts_with_softmax: bool,
}

impl SampledSoftmax {
    /// Creates the replacement for softmax.
    pub fn multiclass(counts: &[i64], label_noise: f32) -> Self {
        let weights = counts.iter().copied().map(NegativeTable::compute_weight);
        let total: f64 = weights.clone().sum();
        let inclusion_probabilities =
            weights.map(|weight| 1.0 - (1.0 - weight / total).powi(SAMPLED_NEGATIVE_COUNT as i32));
        Self {
            recent_labels: Vec::new(),
            table: NegativeTable::new(counts),
            logit_corrections: inclusion_probabilities.map(|q| -q.ln() as f32).collect(),
            noise: LabelNoise::new(label_noise, counts),
            is_multilabel: false,
            predicts_with_softmax: true,
        }
    }

    /// Creates the replacement for one-vs-all. A `portable` model predicts with sigmoids, as fastText does.
    pub fn multilabel(counts: &[i64], portable: bool) -> Self {
        Self {
            is_multilabel: true,
            predicts_with_softmax: !portable,
            ..Self::multiclass(counts, 0.0)
        }
    }

    /// Adds each feature's weight to the scores of its recent labels, and appends the labels that
    /// had no score to `batch.candidates`. Then records one of the step's labels in each feature.
    fn score_candidates(&self, step: StepTargets, rng: &mut Random, batch: &mut OutputBatch) {
        let OutputBatch { candidate_scores: scores, candidates, .. } = batch;
        let StepTargets { ids: positives, feature_ids, feature_weights, .. } = step;
        let min_weight =
            MIN_RELATIVE_FEATURE_WEIGHT * sum(feature_weights) / feature_weights.len() as f32;
        for &feature_id in feature_ids {
            prefetch(self.recent_labels.as_ptr().wrapping_add(feature_id as usize));
        }
        let offset = rng.random_range(0..positives.len().max(1));
        let mut positives = positives.iter().cycle().skip(offset);
        let features = feature_ids.iter().zip(feature_weights);
        for (&feature_id, &weight) in features.filter(|&(_, &weight)| weight > min_weight) {
            let [latest, previous] = &self.recent_labels[feature_id as usize];
            let labels = [latest.load(Relaxed), previous.load(Relaxed)];
            for label in labels.into_iter().filter(|&label| label != NO_LABEL) {
                candidates.extend((scores[label as usize] == 0.0).then_some(label));
                scores[label as usize] += weight;
            }
            if let Some(&positive) = positives.next().filter(|&&positive| positive != labels[0]) {
                latest.store(positive, Relaxed);
                previous.store(labels[0], Relaxed);
            }
        }
    }

    /// A softmax is undefined for an example with no label, so its rows get sigmoids instead.
    #[inline]
    fn uses_softmax(&self, outputs: StepOutputs) -> bool {
        !self.is_multilabel || outputs.targets.first().is_some_and(|&target| target > 0.0)
    }
}

impl Loss for SampledSoftmax {
    fn select_outputs(&self, step: StepTargets, rng: &mut Random, batch: &mut OutputBatch) {
        batch.push_normalized_positives(step);
        let first_negative = batch.rows.len();
        batch.logit_corrections.resize(first_negative, -MARGIN);
        // A nonzero score marks a label as selected. All scores are zero between calls.
        batch.candidate_scores.resize(self.logit_corrections.len(), 0.0);
        step.ids.iter().for_each(|&id| batch.candidate_scores[id as usize] = f32::INFINITY);

        self.score_candidates(step, rng, batch);
        let OutputBatch { rows, logit_corrections, candidate_scores: scores, candidates, .. } =
            batch;
        if candidates.len() > HARD_NEGATIVE_COUNT {
            // Positive floats sort like their bits.
            let descending_score = |&label: &u32| !scores[label as usize].to_bits();
            candidates.select_nth_unstable_by_key(HARD_NEGATIVE_COUNT, descending_score);
            candidates.drain(HARD_NEGATIVE_COUNT..).for_each(|label| scores[label as usize] = 0.0);
        }
        rows.append(candidates);
        logit_corrections.resize(rows.len(), 0.0);

        batch.negatives.append_samples(
            &self.table,
            NO_LABEL,
            SAMPLED_NEGATIVE_COUNT,
            rng,
            candidates,
        );
        for label in candidates.drain(..) {
            if std::mem::replace(&mut scores[label as usize], 1.0) == 0.0 {
                rows.push(label);
                logit_corrections.push(self.logit_corrections[label as usize]);
            }
        }
        step.ids.iter().chain(&rows[first_negative..]).for_each(|&id| scores[id as usize] = 0.0);
    }

    fn compute_logit_gradients(&self, outputs: StepOutputs, logits: &mut [f32], len: usize) {
        if self.uses_softmax(outputs) {
            softmax(logits, len);
        } else {
            apply_sigmoid(logits, len);
        }
        add_scaled(logits, -1.0, outputs.targets);
    }

    fn compute_value(&self, outputs: StepOutputs, logit_gradients: &[f32]) -> f32 {
        if self.uses_softmax(outputs) {
            outputs.compute_cross_entropy(logit_gradients.iter().copied())
        } else {
            compute_binary_cross_entropy(logit_gradients)
        }
    }

    fn compute_step_weight(&self, outputs: StepOutputs, logit_gradients: &[f32]) -> f32 {
        let (Some(noise), Some(label)) = (&self.noise, outputs.single_label) else { return 1.0 };
        let with_margin = logit_gradients[0] + 1.0;
        let probability = with_margin / (with_margin + (1.0 - with_margin) * (-MARGIN).exp());
        noise.compute_weight(label, probability)
    }

    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32> {
        if self.is_multilabel {
            prior.compute_log_odds()
        } else {
            prior.compute_centred_log_probabilities()
        }
    }

    fn scoring(&self) -> Scoring {
        Scoring::Sampled
    }

    fn estimate_scored_rows(&self) -> usize {
        HARD_NEGATIVE_COUNT + SAMPLED_NEGATIVE_COUNT
    }

    fn is_multilabel(&self) -> bool {
        self.is_multilabel
    }

    fn predicts_with_softmax(&self) -> bool {
        self.predicts_with_softmax
    }

    fn adjust_output_rate(&self, requested_rate: f32) -> f32 {
        requested_rate.min(MAX_OUTPUT_RATE)
    }

    fn allocate_feature_state(&mut self, feature_count: usize) {
        self.recent_labels.resize_with(feature_count, || [NO_LABEL.into(), NO_LABEL.into()]);
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn selects_the_hard_negative_and_estimates_the_partition_sum() {
        let counts: Vec<i64> = (1..=600).rev().collect();
        let mut loss = SampledSoftmax::multiclass(&counts, 0.0);
        loss.allocate_feature_state(1);
        let (mut batch, mut rng) = (OutputBatch::default(), Random::seed_from_u64(0));
        let (step_count, mut partition_sum) = (2000, 0.0);
        for step in 0..step_count {
            let (ids, previous_label) = (&[598 + step % 2], 599 - step % 2);
            let targets =
                StepTargets { ids, probabilities: &[], feature_ids: &[0], feature_weights: &[1.0] };
            batch.clear();
            batch.push_step(&loss, targets, &mut rng);
            let OutputBatch { rows, logit_corrections, .. } = &batch;
            assert!(step == 0 || (rows[1], logit_corrections[1]) == (previous_label, 0.0));
            assert!((1..rows.len()).all(|i| !rows[..i].contains(&rows[i])));
            partition_sum += logit_corrections.iter().map(|x| x.exp()).sum::<f32>();
        }
        // With all logits at 0, the full partition sum is the number of labels.
        let estimate = partition_sum / step_count as f32;
        assert!((estimate - 600.0).abs() < 12.0, "{estimate}");
    }
}
