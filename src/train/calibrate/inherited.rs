//! The calibration of a warm start's initial model, as a prior for that of the updated model.

use crate::model::Model;
use crate::model::calibration::Calibration;
use crate::options::Recipe;

/// The values around which the calibration of an update is fitted.
#[derive(Clone, Copy)]
pub struct CalibrationPrior {
    /// In the order of `fit::Parameters::from_values`.
    pub values: [f32; 7],
    /// The fraction of the way from `values` to the fitted values that the result lies. The held-out
    /// examples represent only the new corpus, which may consist of the initial model's mistakes.
    pub fit_weight: f32,
}

impl CalibrationPrior {
    /// The prior of a model that starts without a calibration.
    pub const IDENTITY: Self = Self { values: [0.0; 7], fit_weight: 1.0 };

    /// Returns the prior under which an update of `model` to the same weights predicts as it does.
    pub fn inherit(
        model: &Model,
        is_portable: bool,
        applies_softmax: bool,
        mean_feature_count: f32,
        fit_weight: f32,
    ) -> Self {
        let values = match &model.appendix.calibration {
            // A portable calibration is a factor on the output rows, which they inherit.
            _ if is_portable => is_calibrated(model).then_some([0.0; 7]),
            None => None,
            // Only a sigmoid activation has a link, whose input depends on the number of labels.
            Some(old) if !old.links.is_empty() && old.applies_softmax != applies_softmax => None,
            Some(old) => recover_parameters(old, mean_feature_count),
        };
        values.map_or(Self::IDENTITY, |values| Self { values, fit_weight })
    }
}

/// Whether the automatic recipe has calibrated `model`. A portable model has no `calibration`.
pub fn is_calibrated(model: &Model) -> bool {
    model.appendix.trained_by.is_some() && model.options.recipe == Recipe::Auto
}

/// Returns the factor on the stored output rows that gives the calibrated logits of a typical text.
/// It is about 1, except under `applies_softmax` and in an appendix of version 1.
pub fn get_logit_scale(calibration: &Calibration) -> f32 {
    let feature_count = calibration.pseudo_count / calibration.feature_fraction;
    // Interpolation between the stored points has an error that would compound over updates.
    recover_parameters(calibration, feature_count).map_or_else(
        || calibration.get_scale(calibration.pseudo_count.max(1.0)),
        |[a, ..]| (calibration.log_scale.0[0][1] + a).exp() / 2.0,
    )
}

/// Inverts `CalibrationConfig::convert_to_stored_form`, for lengths relative to `mean_feature_count`.
/// Returns `None` if `calibration` has too few distinct points.
fn recover_parameters(calibration: &Calibration, mean_feature_count: f32) -> Option<[f32; 7]> {
    let log_mean = mean_feature_count.ln();
    // The first point is that of an empty text, whose scale is 1.
    let ([_, base], points) = calibration.log_scale.0.split_first()?;
    let [[x0, y0], [x1, y1], [x2, y2]] =
        [points.first()?, &points[points.len() / 2], points.last()?]
            .map(|[log_count, log_scale]| [log_count - log_mean, log_scale - base]);
    // The parabola through three points, by divided differences.
    let first_slope = (y1 - y0) / (x1 - x0);
    let c = ((y2 - y1) / (x2 - x1) - first_slope) / (x2 - x0);
    let b = first_slope - c * (x0 + x1);
    let a = y0 - b * x0 - c * x0 * x0;

    let get_shift = |x: f32| calibration.shift.interpolate_clamped(x + log_mean);
    let d = (get_shift(x2) - get_shift(x0)) / ((x2 / 2.0).tanh() - (x0 / 2.0).tanh());
    let apply_link =
        |logit| calibration.links.first().map_or(logit, |link| link.function.interpolate(logit));
    // The link is `logit + (slope - 1) × softplus(logit) + intercept`.
    let (at_zero, ln_2) = (apply_link(0.0), std::f32::consts::LN_2);
    let slope = 1.0 + (apply_link(8.0) - at_zero - 8.0) / (8.0 - ln_2);
    let e = calibration.spread_exponent.unwrap_or(0.0);
    let values = [a, b, c, e, d, slope.ln(), at_zero - (slope - 1.0) * ln_2];
    values.iter().all(|value| value.abs() < 20.0).then_some(values)
}
