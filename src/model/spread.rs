//! The part of the calibration that depends on the spread of a text's logits.
//!
//! The spread is the largest logit minus the mean. A few rare features can make it large, and the
//! top labels are then less certain than their logits say. So the distance of each logit from the
//! mean is multiplied by `((1 + spread) / REFERENCE_SPREAD) ^ exponent`, which preserves their order.

use std::ops::RangeInclusive;

use crate::kernel::matrix::Matrix;
use crate::kernel::{add_scaled, dot, find_max, vectorized};

/// From -1 up, the top logit still increases with the spread.
pub const EXPONENT_RANGE: RangeInclusive<f32> = -1.0..=0.5;
/// The factor is 1 here. The medians of `1 + spread` on cooking, goemotions and subjects are 5 to 13.
const REFERENCE_SPREAD: f32 = 10.0;

/// Returns the factor on the distances of the logits from their mean.
#[inline]
pub fn compute_spread_factor(spread: f32, exponent: f32) -> f32 {
    ((1.0 + spread.clamp(0.0, 1e3)) / REFERENCE_SPREAD).powf(exponent)
}

/// Returns the mean of the first `label_count` rows of `output`.
pub fn compute_mean_row(output: &Matrix, label_count: usize) -> Vec<f32> {
    let mut mean_row = vec![0.0; output.shape().1];
    for label in 0..label_count {
        add_scaled(&mut mean_row, 1.0 / label_count as f32, output.row(label));
    }
    mean_row
}

/// A model's exponent, with the mean of its output rows.
pub struct SpreadScale {
    exponent: f32,
    mean_row: Vec<f32>,
}

impl SpreadScale {
    pub fn new(exponent: f32, output: &Matrix) -> Self {
        Self { exponent, mean_row: compute_mean_row(output, output.shape().0) }
    }

    /// Returns the factor for the text with this hidden vector and largest logit.
    pub fn get_factor(&self, hidden: &[f32], top_logit: f32) -> f32 {
        compute_spread_factor(top_logit - dot(hidden, &self.mean_row), self.exponent)
    }

    /// Rescales the `logits` of all labels, and returns the factor and the offset.
    #[inline]
    pub fn apply(&self, hidden: &[f32], logits: &mut [f32]) -> (f32, f32) {
        let mean = dot(hidden, &self.mean_row);
        let factor = compute_spread_factor(find_max(logits).1 - mean, self.exponent);
        let offset = (1.0 - factor) * mean;
        vectorized!(_ => logits.iter_mut().for_each(|logit| *logit = factor * *logit + offset));
        (factor, offset)
    }
}
