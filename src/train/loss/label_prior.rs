//! The label prior, from which a loss computes the fixed bias of the output rows.

/// The weighted label frequencies, with additive smoothing.
pub struct LabelPrior<'a> {
    /// Each label's count in the dictionary.
    pub counts: &'a [i64],
    /// The summed weight of each label's examples.
    pub label_weights: &'a [f64],
    total_weight: f64,
    smoothing: f64,
}

impl<'a> LabelPrior<'a> {
    /// `weight_sums` has the summed example weight of each label, followed by that of all examples.
    pub fn new(counts: &'a [i64], weight_sums: &'a [f64]) -> Self {
        let (label_weights, total_weight) =
            (&weight_sums[..counts.len()], weight_sums[counts.len()]);
        // Adding half the weight of a mean example keeps every probability away from 0 and 1.
        let smoothing =
            0.5 * total_weight / counts.iter().fold(1.0, |sum, &count| sum + count as f64);
        Self { counts, label_weights, total_weight, smoothing }
    }

    /// Returns the logarithm of `weight` after smoothing.
    pub fn compute_smoothed_log(&self, weight: f64) -> f32 {
        (weight.max(0.0) + self.smoothing).ln() as f32
    }

    /// Returns the log-odds of each label.
    pub fn compute_log_odds(&self) -> Vec<f32> {
        let log = |weight| self.compute_smoothed_log(weight);
        self.label_weights.iter().map(|&x| log(x) - log(self.total_weight - x)).collect()
    }

    /// Returns the log-probability of each label, shifted to a mean of 0.
    pub fn compute_centred_log_probabilities(&self) -> Vec<f32> {
        let logs = self.label_weights.iter().map(|&weight| self.compute_smoothed_log(weight));
        let mean = logs.clone().sum::<f32>() / self.label_weights.len() as f32;
        logs.map(|log| log - mean).collect()
    }
}
