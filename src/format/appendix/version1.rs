//! Converts version 1 of the appendix to the current form.

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::model::appendix::{Appendix, PruningScale};
use crate::model::calibration::{Calibration, Link, PiecewiseLinear};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AppendixV1 {
    trained_by: Option<String>,
    calibration: Option<CalibrationV1>,
    #[serde(rename = "common_row")]
    bias_offset: Option<Vec<f32>>,
    #[serde(rename = "cuts")]
    pruning_scales: Vec<PruningScaleV1>,
    metadata: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct PruningScaleV1 {
    #[serde(rename = "rows")]
    cutoff: usize,
    #[serde(rename = "share")]
    feature_fraction: f32,
    #[serde(rename = "gain")]
    row_scale: f32,
}

#[derive(Deserialize)]
struct CalibrationV1 {
    knots: Vec<KnotV1>,
    #[serde(rename = "blank_rows")]
    pseudo_count: f32,
    link: Vec<LinkPointV1>,
    /// A second link for long texts, which moves the threshold with the best F1 to 0.5.
    #[serde(rename = "lift")]
    adjusted_link: Option<AdjustedLinkV1>,
    #[serde(default, rename = "competes")]
    applies_softmax: bool,
}

#[derive(Deserialize)]
struct KnotV1 {
    #[serde(rename = "rows")]
    feature_count: f32,
    scale: f32,
    shift: f32,
}

#[derive(Deserialize)]
struct AdjustedLinkV1 {
    #[serde(rename = "from_rows")]
    min_feature_count: f32,
    link: Vec<LinkPointV1>,
}

#[derive(Deserialize)]
struct LinkPointV1 {
    input: f32,
    output: f32,
}

/// Returns `None` if there are no `points`.
fn convert_link(min_feature_count: f32, points: &[LinkPointV1]) -> Option<Link> {
    // A version 1 link has slope 1 below its first point.
    let first = points.first()?;
    let lower_segment = [[first.input - 1.0, first.output - 1.0]].into_iter();
    let points = lower_segment.chain(points.iter().map(|point| [point.input, point.output]));
    Some(Link { min_feature_count, function: PiecewiseLinear(points.collect()) })
}

impl From<CalibrationV1> for Calibration {
    fn from(old: CalibrationV1) -> Self {
        let convert_knots = |get_value: fn(&KnotV1) -> f32| {
            let points = old.knots.iter().map(|knot| [knot.feature_count.ln(), get_value(knot)]);
            PiecewiseLinear(points.collect())
        };
        let adjusted_link =
            old.adjusted_link.and_then(|x| convert_link(x.min_feature_count, &x.link));
        Self {
            log_scale: convert_knots(|knot| knot.scale.ln()),
            shift: convert_knots(|knot| knot.shift),
            pseudo_count: old.pseudo_count,
            // The feature counts of a pruned model's knots are those after pruning.
            feature_fraction: 1.0,
            links: convert_link(1.0, &old.link).into_iter().chain(adjusted_link).collect(),
            applies_softmax: old.applies_softmax,
            spread_exponent: None,
        }
    }
}

impl From<AppendixV1> for Appendix {
    fn from(old: AppendixV1) -> Self {
        let convert_scale = |PruningScaleV1 { cutoff, feature_fraction, row_scale }| PruningScale {
            cutoff,
            feature_fraction,
            row_scale,
        };
        Self {
            trained_by: old.trained_by,
            calibration: old.calibration.map(Calibration::from),
            bias_offset: old.bias_offset,
            pruning_scales: old.pruning_scales.into_iter().map(convert_scale).collect(),
            metadata: old.metadata,
            ..Self::default()
        }
    }
}
