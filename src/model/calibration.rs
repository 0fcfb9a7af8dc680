//! Maps the logits of a text to calibrated logits, given the text's feature count `n`.
//!
//! Every logit is multiplied by `scale(n) × n / (n + pseudo_count)`, and `spread.rs` may rescale
//! them again. Under a sigmoid activation, `shift(n)` is then added and a link function is applied.
//! All of these preserve the order of a text's logits, so a reader that ignores the calibration
//! ranks the labels as ftrs does.

use serde::{Deserialize, Serialize};

use super::spread::EXPONENT_RANGE;

/// The factor on the stored output rows if `Calibration::applies_softmax` is set. Such logits exceed
/// 8, where fastText's sigmoid table saturates and all labels would tie.
pub const STORED_LOGIT_SCALE: f32 = 0.35;

/// A piecewise-linear function, as `[x, y]` points in ascending order of `x`.
#[derive(Clone, Serialize, Deserialize)]
pub struct PiecewiseLinear(pub Vec<[f32; 2]>);

impl PiecewiseLinear {
    /// Returns the value at `x`. The first and last segments extend beyond the end points.
    #[inline]
    pub fn interpolate(&self, x: f32) -> f32 {
        // There are few points, and most labels' logits are in the first segment of a link, so a
        // linear search is faster than a binary one.
        let ([mut x0, mut y0], [mut x1, mut y1]) = (self.0[0], self.0[0]);
        for &point in &self.0[1..] {
            ([x0, y0], [x1, y1]) = ([x1, y1], point);
            if x <= x1 {
                break;
            }
        }
        if x1 > x0 { y0 + (x - x0) / (x1 - x0) * (y1 - y0) } else { y0 }
    }

    /// Returns the value at `x`, or that of the nearest end point if `x` is out of range.
    #[inline]
    pub fn interpolate_clamped(&self, x: f32) -> f32 {
        self.interpolate(x.max(self.0[0][0]).min(self.0[self.0.len() - 1][0]))
    }

    /// Whether there is a point, the points are sorted, and every `|y|` is below `max_magnitude`.
    pub fn is_valid(&self, max_magnitude: f32) -> bool {
        !self.0.is_empty()
            && self.0.iter().all(|[x, y]| x.abs() < 1e7 && y.abs() < max_magnitude)
            && self.0.is_sorted_by(|a, b| a[0] <= b[0])
    }
}

/// The calibration of one classifier.
#[derive(Clone, Serialize, Deserialize)]
pub struct Calibration {
    /// `ln scale(n)`, as a function of `ln n`.
    pub log_scale: PiecewiseLinear,
    /// `shift(n)`, as a function of `ln n`.
    pub shift: PiecewiseLinear,
    /// Shrinks the logits of a text with few features towards the bias.
    pub pseudo_count: f32,
    /// The fraction of a text's features that remain after pruning; 1 if the model is not pruned.
    /// `log_scale`, `shift` and `links` take the feature count before pruning.
    pub feature_fraction: f32,
    /// A text uses the last link whose `min_feature_count` it reaches.
    pub links: Vec<Link>,
    /// Whether the link's input is the logit of the softmax probability. This is the case for `ova`
    /// with many labels, which is trained by sampled softmax.
    pub applies_softmax: bool,
    /// See `spread.rs`. It applies before the shift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spread_exponent: Option<f32>,
}

/// A non-decreasing function from logits to calibrated logits.
#[derive(Clone, Serialize, Deserialize)]
pub struct Link {
    pub min_feature_count: f32,
    pub function: PiecewiseLinear,
}

/// The scale of one text's logits.
#[derive(Clone, Copy)]
pub struct TextScale {
    /// The text's feature count, including `</s>`.
    pub feature_count: f32,
    /// The factor on its hidden vector, and so on its logits.
    pub factor: f32,
    /// The term that is then added to every logit.
    pub offset: f32,
}

/// The shift and the link for one text. The default is the identity.
#[derive(Clone, Copy, Default)]
pub struct TextLink<'a> {
    /// Whether [`Self::apply`] expects the logit of a softmax probability.
    pub applies_softmax: bool,
    /// In [0, 1]: how far the result is moved back toward the input, for out-of-scope text.
    pub shrinkage: f32,
    shift: f32,
    function: Option<&'a PiecewiseLinear>,
}

impl TextLink<'_> {
    /// Returns the calibrated logit.
    #[inline]
    pub fn apply(&self, logit: f32) -> f32 {
        let shifted = logit + self.shift;
        let linked = self.function.map_or(shifted, |function| function.interpolate(shifted));
        linked + self.shrinkage * (logit - linked)
    }
}

/// The inverse of the sigmoid, clamped to a finite range.
#[inline]
pub fn logit(probability: f32) -> f32 {
    (probability.max(1e-30) / (1.0 - probability).max(1e-7)).ln()
}

impl Calibration {
    /// Estimates a text's feature count before pruning, which never removes `</s>`.
    #[inline]
    fn get_unpruned_count(&self, feature_count: f32) -> f32 {
        1.0 + (feature_count - 1.0).max(0.0) / self.feature_fraction
    }

    /// Returns the factor on the logits of a text with `feature_count` features.
    #[inline]
    pub fn get_scale(&self, feature_count: f32) -> f32 {
        let log_count = self.get_unpruned_count(feature_count).ln();
        let shrinkage = feature_count / (feature_count + self.pseudo_count).max(1.0);
        self.log_scale.interpolate_clamped(log_count).exp() * shrinkage
    }

    /// Returns the shift and the link for a text with `feature_count` features.
    #[inline]
    pub fn get_link(&self, feature_count: f32) -> TextLink<'_> {
        // If `</s>` is the only feature, the logits are those of the base rates.
        if feature_count <= 1.0 {
            return TextLink::default();
        }
        let unpruned_count = self.get_unpruned_count(feature_count);
        let link = self.links.iter().rfind(|link| link.min_feature_count <= unpruned_count);
        TextLink {
            applies_softmax: self.applies_softmax,
            shrinkage: 0.0,
            shift: self.shift.interpolate_clamped(unpruned_count.ln()),
            function: link.map(|link| &link.function),
        }
    }

    /// Returns the calibration after pruning has kept `fraction` of a typical text's features.
    pub fn with_feature_fraction(&self, fraction: f32) -> Self {
        Self {
            feature_fraction: (self.feature_fraction * fraction).max(MIN_FEATURE_FRACTION),
            pseudo_count: self.pseudo_count * fraction,
            ..self.clone()
        }
    }

    /// Whether the calibrated logits of every text are finite and in the order of its logits.
    pub fn is_valid(&self) -> bool {
        let is_valid_link = |Link { min_feature_count, function }: &Link| {
            min_feature_count.is_finite()
                && function.is_valid(1e7)
                && function.0.is_sorted_by(|a, b| a[0] + 1e-6 < b[0] && a[1] <= b[1])
        };
        self.log_scale.is_valid(21.0)
            && self.shift.is_valid(1e9)
            && (0.0..1e12).contains(&self.pseudo_count)
            && (MIN_FEATURE_FRACTION..=1.0).contains(&self.feature_fraction)
            && self.links.iter().all(is_valid_link)
            && self.spread_exponent.is_none_or(|exponent| EXPONENT_RANGE.contains(&exponent))
    }
}

/// Keeps the division by `feature_fraction` finite.
const MIN_FEATURE_FRACTION: f32 = 1e-6;

#[cfg(test)]
mod tests {
    use super::PiecewiseLinear;

    #[test]
    fn interpolation_extrapolates_or_clamps_beyond_the_end_points() {
        let function = PiecewiseLinear(vec![[0.0, 1.0], [2.0, 5.0], [4.0, 6.0]]);
        let inputs = [-1.0, 0.0, 1.0, 2.0, 3.0, 6.0];
        assert_eq!(inputs.map(|x| function.interpolate(x)), [-1.0, 1.0, 3.0, 5.0, 5.5, 7.0]);
        assert_eq!(inputs.map(|x| function.interpolate_clamped(x)), [1.0, 1.0, 3.0, 5.0, 5.5, 6.0]);
        assert_eq!(PiecewiseLinear(vec![[1.0, 3.0]]).interpolate(9.0), 3.0);
    }
}
