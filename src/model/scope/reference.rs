//! The distribution of a typicality statistic over held-out examples, as a function of their length.

use serde::{Deserialize, Serialize};

/// The cumulative probabilities of the stored quantiles. Cutoffs are usually in the lower tail.
pub const PROBABILITIES: [f32; 12] =
    [0.0, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9, 1.0];
/// Moments are stored for texts of 2, 4, 8, ... n-grams.
pub const LENGTH_COUNT: usize = 10;

/// The statistic is a weighted sum of a text's coverage and the logit of its top probability.
/// Coverage finds unfamiliar text, and low confidence finds unknown labels in familiar text.
///
/// Its mean and deviation depend on the length, and the shape of its distribution does not.
/// Estimating each length's tail separately is three times as noisy.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reference {
    pub coverage_weight: f32,
    pub confidence_weight: f32,
    pub means: [f32; LENGTH_COUNT],
    pub stds: [f32; LENGTH_COUNT],
    /// The standardized statistic at each of [`PROBABILITIES`].
    pub quantiles: [f32; PROBABILITIES.len()],
}

/// Returns the position of a text with `ngram_count` n-grams among the stored lengths.
pub fn compute_length_index(ngram_count: usize) -> f32 {
    ((ngram_count as f32).log2() - 1.0).clamp(0.0, (LENGTH_COUNT - 1) as f32)
}

/// Returns the logit of `probability`, bounded so that rounding near 1 does not matter.
pub fn compute_confidence(probability: f32) -> f32 {
    (probability.max(1e-9) / (1.0001 - probability.min(1.0))).ln()
}

impl Reference {
    /// Combines the two measurements of a text.
    pub fn compute_statistic(&self, coverage: f32, confidence: f32) -> f32 {
        self.coverage_weight * coverage + self.confidence_weight * confidence
    }

    /// Returns the z-score of `statistic` among the texts at `position` in the stored lengths.
    pub fn standardize(&self, statistic: f32, position: f32) -> f32 {
        let interpolate = |values: &[f32]| {
            let [shorter, longer] = [position.floor(), position.ceil()].map(|x| values[x as usize]);
            shorter + position.fract() * (longer - shorter)
        };
        (statistic - interpolate(&self.means)) / interpolate(&self.stds)
    }

    /// Returns the fraction of held-out texts of this length whose statistic is below `statistic`.
    pub fn compute_quantile(&self, statistic: f32, ngram_count: usize) -> f32 {
        let z_score = self.standardize(statistic, compute_length_index(ngram_count));
        let quantiles = &self.quantiles;
        match quantiles.iter().position(|&quantile| z_score < quantile) {
            None => 1.0,
            Some(0) => 0.0,
            Some(i) => {
                let fraction = (z_score - quantiles[i - 1]) / (quantiles[i] - quantiles[i - 1]);
                PROBABILITIES[i - 1] + fraction * (PROBABILITIES[i] - PROBABILITIES[i - 1])
            }
        }
    }

    /// Whether every text gets a finite statistic and a quantile.
    pub fn is_valid(&self) -> bool {
        let weights = [self.coverage_weight, self.confidence_weight];
        [&weights[..], &self.means, &self.stds, &self.quantiles]
            .concat()
            .iter()
            .all(|x| x.abs() < 1e6)
            && self.stds.iter().all(|&std| std > 1e-6)
    }
}
