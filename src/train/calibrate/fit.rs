//! Fits the calibration to held-out logits, by regularized least squares.

use rmpfit::{MPConfig, MPFitter, MPPar, MPResult};

use super::config::{BaseScale, CalibrationConfig, MAX_RANK_COUNT};
use super::inherited::CalibrationPrior;
use super::logits::{HeldOutText, MAX_TERM_COUNT};
use crate::error::{Error, Result};
use crate::kernel::{LANES, sigmoid, softmax};
use crate::model::activation::Activation;
use crate::model::calibration::{Calibration, Link, PiecewiseLinear, STORED_LOGIT_SCALE, logit};
use crate::model::spread::{EXPONENT_RANGE, compute_spread_factor};

/// The standard deviations of the Gaussian priors, in the order of [`Parameters`]. They are
/// about those of the values fitted to the data sets of docs/benchmarks.md.
const PRIOR_STDS: [f64; 7] = [0.15, 0.15, 0.05, 0.5, 2.0, 1.0, 1.0];
/// The variance of a 0/1 target around a probability of 0.8. It sets the weight of the residuals
/// relative to the priors.
const HARD_TARGET_VARIANCE: f32 = 0.16;
/// The variance that remains for soft targets: a misfit of about 0.1.
const MIN_TARGET_VARIANCE: f32 = 0.01;
/// Under hierarchical softmax, the weight of the residual of mean confidence minus accuracy. The
/// branches of a path are not independent, so the Brier score alone leaves their product too low, by
/// 0.12 on cooking. Weights of 4 and 8 gave the same errors.
const MEAN_ERROR_WEIGHT: f32 = 4.0;
/// Beyond this multiple of the mean feature count, where there is little data, `x` is constant.
const MAX_RELATIVE_LENGTH: f32 = 8.0;
/// The number of linear segments that approximate the log scale and the shift when they are stored.
const SEGMENT_COUNT: usize = 8;
/// The logits at which the link is stored. Beyond them it is almost linear.
const LINK_INPUTS: [f32; 11] = [-8.0, -5.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 5.0, 8.0];

/// The parameters of the model that [`super`] describes. All zeros give the identity.
struct Parameters {
    /// `a`, `b` and `c`.
    log_scale_coefficients: [f32; 3],
    /// `e`.
    spread_exponent: f32,
    /// `d`.
    shift_coefficient: f32,
    /// The link's slope for large logits. It is usually below 1: three strong features for a
    /// label make it little more probable than one does.
    link_slope: f32,
    link_intercept: f32,
}

impl Parameters {
    /// `values` holds the free parameters, with the logarithm of `link_slope`. The rest are 0.
    fn from_values(values: &[f64]) -> Self {
        let [a, b, c, e, d, log_slope, link_intercept] =
            std::array::from_fn(|index| values.get(index).map_or(0.0, |&value| value as f32));
        Self {
            log_scale_coefficients: [a, b, c],
            spread_exponent: e.clamp(*EXPONENT_RANGE.start(), *EXPONENT_RANGE.end()),
            shift_coefficient: d,
            link_slope: log_slope.clamp(-8.0, 8.0).exp(),
            link_intercept,
        }
    }

    /// Returns the logarithm of the factor on the logits, clamped so that they stay finite.
    fn compute_log_scale(&self, x: f32) -> f32 {
        let [a, b, c] = self.log_scale_coefficients;
        (a + b * x + c * x * x).clamp(-8.0, 8.0)
    }

    /// Returns the term that is added to the scaled logits before the link. It is bounded, so
    /// that it stays moderate at lengths that no held-out text has.
    fn compute_shift(&self, x: f32) -> f32 {
        self.shift_coefficient * (x / 2.0).tanh()
    }

    /// Applies beta calibration. Its slope goes smoothly from 1 to `link_slope` as `logit` grows.
    fn apply_link(&self, logit: f32) -> f32 {
        let softplus = logit.max(0.0) + (-logit.abs()).exp().ln_1p();
        logit + (self.link_slope - 1.0) * softplus + self.link_intercept
    }
}

/// The result of the fit. The scales give other readers the right probabilities at the mean length.
pub struct CalibrationFit {
    /// The factor on the output rows.
    pub output_scale: f32,
    /// The factor on the bias.
    pub bias_scale: f32,
    /// The part that is applied in prediction. A portable model has none.
    pub calibration: Option<Calibration>,
}

impl CalibrationConfig {
    /// Returns `x`, the logarithm of a text's relative length.
    fn compute_log_relative_length(&self, feature_count: f32) -> f32 {
        let mean = self.base_scale.mean_feature_count;
        (feature_count.max(2.0) / mean).min(MAX_RELATIVE_LENGTH).ln()
    }

    /// Returns the calibrated probabilities of the top labels of `text`, whose log length is `x`.
    fn compute_probabilities(
        &self,
        parameters: &Parameters,
        text: &HeldOutText,
        x: f32,
    ) -> [f32; MAX_RANK_COUNT] {
        let (mut scale, mut offset) = (parameters.compute_log_scale(x).exp(), 0.0);
        if parameters.spread_exponent != 0.0 {
            let spread = text.terms[0].raw_logit + text.terms[0].bias - text.mean_logit;
            let factor = compute_spread_factor(scale * spread, parameters.spread_exponent);
            (scale, offset) = (scale * factor, (1.0 - factor) * scale * text.mean_logit);
        }
        let bias_scale = if self.portable { 1.0 } else { scale };
        let logits = text
            .terms
            .iter()
            .map(|term| scale * term.raw_logit + bias_scale * term.bias + offset + term.log_count);
        if self.activation == Activation::HierarchicalSoftmax {
            let mut probabilities = [0.0; MAX_RANK_COUNT];
            probabilities[0] = logits.map(sigmoid).product();
            return probabilities;
        }
        let mut values = [0.0; MAX_TERM_COUNT.next_multiple_of(LANES)];
        values.iter_mut().zip(logits).for_each(|(value, logit)| *value = logit);
        if self.applies_softmax {
            softmax(&mut values, text.terms.len());
        }
        if self.activation == Activation::Sigmoid {
            let shift = parameters.compute_shift(x);
            for value in &mut values[..text.targets.len()] {
                let logit = if self.applies_softmax { logit(*value) } else { *value };
                *value = sigmoid(parameters.apply_link(logit + shift));
            }
        }
        std::array::from_fn(|rank| values[rank])
    }

    /// Fits the parameters to `texts`, and returns their calibrated top probabilities too. Without
    /// texts, the logits keep the base scale.
    pub fn fit(&self, texts: &[HeldOutText]) -> Result<(CalibrationFit, Vec<f32>)> {
        let parameter_count = if self.portable {
            1
        } else if self.has_link() {
            7
        } else if self.has_spread_scale() {
            4
        } else {
            3
        };
        let parameters = self.fit_parameters(texts, parameter_count)?;
        let top_probabilities = texts.iter().map(|text| {
            let x = self.compute_log_relative_length(text.feature_count as f32);
            self.compute_probabilities(&parameters, text, x)[0]
        });
        Ok((self.convert_to_stored_form(&parameters), top_probabilities.collect()))
    }

    /// Returns for each text a smoothed indicator of whether its top label is correct, which has less
    /// variance than the exact one. It does not apply to hierarchical softmax.
    pub fn compute_soft_accuracies(&self, texts: &[HeldOutText]) -> Result<Vec<f32>> {
        /// The factor on the calibrated logits. At 1, confidence would count as much as correctness.
        const SHARPNESS: f32 = 3.0;
        let scale = SHARPNESS * self.fit_parameters(texts, 1)?.compute_log_scale(0.0).exp();
        let compute_accuracy = |HeldOutText { targets, terms, .. }: &HeldOutText| {
            let get_logit = |rank: usize| terms[rank].raw_logit + terms[rank].bias;
            let weights =
                (0..targets.len()).map(|rank| (scale * (get_logit(rank) - get_logit(0))).exp());
            weights.clone().zip(targets).map(|(weight, target)| weight * target).sum::<f32>()
                / weights.sum::<f32>()
        };
        Ok(texts.iter().map(compute_accuracy).collect())
    }

    /// Fits the first `parameter_count` parameters.
    fn fit_parameters(&self, texts: &[HeldOutText], parameter_count: usize) -> Result<Parameters> {
        let CalibrationPrior { values: means, fit_weight } = self.prior;
        let mut values = Vec::from_iter(means[..parameter_count].iter().map(|&x| f64::from(x)));
        let mut objective = Objective {
            config: self,
            texts,
            residual_std: estimate_target_variance(texts).sqrt(),
            log_relative_lengths: texts
                .iter()
                .map(|text| self.compute_log_relative_length(text.feature_count as f32))
                .collect(),
            // The step of the finite differences is large, because the residuals are computed in f32.
            solver_parameters: values
                .iter()
                .map(|_| MPPar { step: 1e-3, ..MPPar::new() })
                .collect(),
            solver_config: MPConfig { ftol: 1e-3, max_iter: 20, ..MPConfig::new() },
        };
        objective
            .mpfit(&mut values)
            .map_err(|_| Error::NotFinite("The logits of held-out examples are not all finite."))?;
        for (value, mean) in values.iter_mut().zip(means.map(f64::from)) {
            *value = mean + f64::from(fit_weight) * (*value - mean);
        }
        Ok(Parameters::from_values(&values))
    }

    /// Splits the calibration into the factors on the matrices and the remainder.
    fn convert_to_stored_form(&self, parameters: &Parameters) -> CalibrationFit {
        let BaseScale { multiplier, mean_feature_count, pseudo_count } = self.base_scale;
        let applies_softmax = self.applies_softmax && self.has_link();
        let stored_scale = parameters.compute_log_scale(0.0).exp()
            * if applies_softmax { STORED_LOGIT_SCALE } else { 1.0 };
        let output_scale = stored_scale * multiplier;
        if self.portable {
            return CalibrationFit { output_scale, bias_scale: 1.0, calibration: None };
        }
        let bias_scale = stored_scale * mean_feature_count / (mean_feature_count + pseudo_count);
        let (min_x, max_x) =
            (self.compute_log_relative_length(0.0), self.compute_log_relative_length(f32::MAX));
        let to_log_count = |x: f32| x + mean_feature_count.ln();
        let step = (max_x - min_x) / SEGMENT_COUNT as f32;
        let grid = (0..=SEGMENT_COUNT).map(|index| min_x + step * index as f32);
        let log_scales = grid
            .clone()
            .map(|x| [to_log_count(x), parameters.compute_log_scale(x) - bias_scale.ln()]);
        // A text whose only feature is `</s>` gets the unscaled bias, and so the base rates.
        let log_scales = [[0.0, -bias_scale.ln()]].into_iter().chain(log_scales);
        let shifts = grid.map(|x| [to_log_count(x), parameters.compute_shift(x)]);
        let link_points = LINK_INPUTS.map(|logit| [logit, parameters.apply_link(logit)]);
        let link = Link { min_feature_count: 1.0, function: PiecewiseLinear(link_points.into()) };
        let calibration = Calibration {
            log_scale: PiecewiseLinear(log_scales.collect()),
            shift: PiecewiseLinear(shifts.collect()),
            pseudo_count,
            feature_fraction: 1.0,
            links: Vec::from_iter(self.has_link().then_some(link)),
            applies_softmax,
            spread_exponent: self.has_spread_scale().then_some(parameters.spread_exponent),
        };
        CalibrationFit { output_scale, bias_scale, calibration: Some(calibration) }
    }
}

/// A soft target `t` has less variance than a 0/1 target with the same mean, by `t (1 - t)`.
fn estimate_target_variance(texts: &[HeldOutText]) -> f32 {
    let softness: f32 = texts.iter().map(|text| text.targets[0] * (1.0 - text.targets[0])).sum();
    (HARD_TARGET_VARIANCE - softness / texts.len().max(1) as f32).max(MIN_TARGET_VARIANCE)
}

/// The least-squares problem. It has a residual for each top label of each text, one for the mean
/// error of the uncropped texts, and one for the prior of each parameter.
struct Objective<'a> {
    config: &'a CalibrationConfig,
    texts: &'a [HeldOutText],
    residual_std: f32,
    /// `x` for each text.
    log_relative_lengths: Vec<f32>,
    solver_parameters: Vec<MPPar>,
    solver_config: MPConfig,
}

impl MPFitter for Objective<'_> {
    fn eval(&mut self, values: &[f64], residuals: &mut [f64]) -> MPResult<()> {
        let (parameters, mut residuals) = (Parameters::from_values(values), residuals.iter_mut());
        let mut push_residual =
            |value: f64| *residuals.next().expect("`number_of_points` counts it") = value;
        let (mut error_sum, mut weight_sum) = (0.0, f64::MIN_POSITIVE);
        for (text, &x) in self.texts.iter().zip(&self.log_relative_lengths) {
            let probabilities = self.config.compute_probabilities(&parameters, text, x);
            let factor = text.weight.sqrt() / self.residual_std;
            for (rank, (probability, target)) in
                (1u8..).zip(probabilities.iter().zip(&text.targets))
            {
                // Without a link, the ranks cannot all be calibrated, and the first matters most.
                let divisor = if values.len() == PRIOR_STDS.len() { 1.0 } else { f32::from(rank) };
                push_residual((factor * (probability - target) / divisor).into());
            }
            if self.config.activation == Activation::HierarchicalSoftmax && !text.is_crop {
                error_sum += f64::from(text.weight * (probabilities[0] - text.targets[0]));
                weight_sum += f64::from(text.weight);
            }
        }
        push_residual(
            f64::from(MEAN_ERROR_WEIGHT / self.residual_std) * error_sum / weight_sum.sqrt(),
        );
        for ((value, mean), std) in values.iter().zip(self.config.prior.values).zip(PRIOR_STDS) {
            push_residual((value - f64::from(mean)) / std);
        }
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        let target_count: usize = self.texts.iter().map(|text| text.targets.len()).sum();
        target_count + 1 + self.solver_parameters.len()
    }

    fn config(&self) -> &MPConfig {
        &self.solver_config
    }

    fn parameters(&self) -> &[MPPar] {
        &self.solver_parameters
    }
}
