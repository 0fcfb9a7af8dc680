//! How much better a classifier is than the base rates, from quantities that training has computed.
//!
//! A skill score is 1 minus the ratio of the model's error to that of always predicting the label
//! prior. It is 0 for a model that ignores the text, and 1 for a perfect one.

use super::calibrate::config::CalibrationConfig;
use super::calibrate::logits::{HeldOutText, LogitTerm};
use super::data::TrainingData;
use crate::kernel::sigmoid;
use crate::model::activation::Activation;

/// Fewer examples than this support no estimate of the skill.
const MIN_EXAMPLE_COUNT: usize = 100;

/// Returns the least cross-entropy of a constant prediction for outcomes with these weights.
fn compute_entropy(weights: &[f64]) -> f64 {
    let total: f64 = weights.iter().sum();
    weights
        .iter()
        .filter(|&&weight| weight > 0.0)
        .map(|weight| weight * (total / weight).ln())
        .sum()
}

/// Returns the skill of an epoch whose mean training loss was `loss`. It is for a model that is not
/// calibrated, and assumes that each step trains on one label unless the loss is multilabel.
pub fn compute_training_skill(data: &TrainingData, loss: f64) -> Option<f64> {
    let (total, weights) = data.examples.label_weight_sums.split_last()?;
    let label_total: f64 = weights.iter().sum();
    let base_loss = if data.loss.is_multilabel() {
        weights.iter().map(|&weight| compute_entropy(&[weight, total - weight])).sum::<f64>()
            / total
    } else if Activation::from_loss(data.options.loss) == Activation::Sigmoid {
        // Each example samples negatives among the other labels, by the square roots of their counts.
        let root_sum: f64 = weights.iter().map(|weight| weight.sqrt()).sum();
        let get_rate =
            |weight: f64| f64::from(data.options.neg) * weight / (root_sum - weight.sqrt());
        let rate_sum: f64 = weights.iter().copied().map(get_rate).sum();
        let get_negative_weight = |weight: f64| weight.sqrt() * (rate_sum - get_rate(weight));
        weights.iter().map(|&x| compute_entropy(&[x, get_negative_weight(x)])).sum::<f64>()
            / label_total
    } else {
        compute_entropy(weights) / label_total
    };
    (data.options.is_supervised() && data.examples.count >= MIN_EXAMPLE_COUNT && base_loss > 0.0)
        .then(|| 1.0 - loss / base_loss)
}

/// Returns the prior probability of the top label of `text`.
fn compute_base_rate(config: &CalibrationConfig, text: &HeldOutText) -> f32 {
    let get_weight = |term: &LogitTerm| (term.bias + term.log_count).exp();
    if config.activation == Activation::HierarchicalSoftmax {
        text.terms.iter().map(|term| sigmoid(term.bias)).product()
    } else if config.applies_softmax {
        get_weight(&text.terms[0]) / text.terms.iter().map(get_weight).sum::<f32>()
    } else {
        sigmoid(text.terms[0].bias)
    }
}

/// Returns an upper confidence bound of the skill, by the Brier score of the held-out texts' top
/// labels, whose calibrated probabilities are `top_probabilities`.
pub fn compute_held_out_skill(
    config: &CalibrationConfig,
    texts: &[HeldOutText],
    top_probabilities: &[f32],
) -> Option<f64> {
    let (mut count, mut base_error, mut gain, mut squared_gain) = (0, 0.0, 0.0, 0.0);
    for (text, &probability) in texts.iter().zip(top_probabilities).filter(|(x, _)| !x.is_crop) {
        let get_error =
            |probability: f32| f64::from(text.weight * (probability - text.targets[0]).powi(2));
        let text_base_error = get_error(compute_base_rate(config, text));
        let text_gain = text_base_error - get_error(probability);
        count += 1;
        base_error += text_base_error;
        gain += text_gain;
        squared_gain += text_gain * text_gain;
    }
    let standard_error = (squared_gain - gain * gain / count as f64).max(0.0).sqrt();
    (count >= MIN_EXAMPLE_COUNT && base_error > 0.0)
        .then(|| (gain + 2.0 * standard_error) / base_error)
}
