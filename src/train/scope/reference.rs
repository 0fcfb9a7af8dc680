//! Estimates the quantiles of held-out texts' typicality at each length.

use super::filter::{FilterBuilder, Measurement};
use crate::model::scope::ScopeModel;
use crate::model::scope::reference::{
    LENGTH_COUNT, PROBABILITIES, Reference, compute_length_index,
};

/// Nearby domains have a higher coverage than this, such as 0.8 for yelp under imdb's model. Other
/// languages, and numbers have about 0.15, and mojibake up to 0.4.
const MAX_SHRINKAGE_THRESHOLD: f32 = 0.5;
/// At most this fraction of in-scope text is shrunk at all.
const MAX_SHRUNK_FRACTION: f32 = 0.01;
/// A crop is less typical than a whole example of its length, so it matters only at lengths that few
/// examples have.
const CROP_WEIGHT: f32 = 0.05;
/// The half-width of the kernel over lengths, in doublings. On banking77, 0.8 is noisier.
const BANDWIDTH: f32 = 1.2;

/// Returns the weighted mean and standard deviation of pairs of a value and a weight.
fn compute_moments(pairs: impl Iterator<Item = (f32, f32)>) -> (f32, f32) {
    let mut sums = [0.0; 3];
    for (value, weight) in pairs.map(|(value, weight)| (f64::from(value), f64::from(weight))) {
        sums = [sums[0] + weight, sums[1] + weight * value, sums[2] + weight * value * value];
    }
    let mean = sums[1] / sums[0];
    (mean as f32, (sums[2] / sums[0] - mean * mean).max(1e-6).sqrt() as f32)
}

/// Sets the moments and the quantiles of `reference` to those of `measurements`.
fn estimate_distribution(reference: &mut Reference, measurements: &[Measurement]) {
    let points = Vec::from_iter(measurements.iter().map(|x| {
        let statistic = reference.compute_statistic(x.coverage, x.confidence);
        (statistic, compute_length_index(x.ngram_count), if x.is_crop { CROP_WEIGHT } else { 1.0 })
    }));
    // The kernel has heavy tails, so a length that no text has gets the moments of the nearest.
    for index in 0..LENGTH_COUNT {
        (reference.means[index], reference.stds[index]) =
            compute_moments(points.iter().map(|&(statistic, position, weight)| {
                let distance = (position - index as f32) / BANDWIDTH;
                (statistic, weight / (1.0 + distance * distance).powi(4))
            }));
    }
    let mut standardized = Vec::from_iter(points.iter().map(|&(statistic, position, weight)| {
        (reference.standardize(statistic, position), weight)
    }));
    standardized.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    let mut total_weight = 0.0;
    for (_, weight) in &mut standardized {
        total_weight += *weight;
        *weight = total_weight;
    }
    reference.quantiles = PROBABILITIES.map(|probability| {
        standardized[standardized.partition_point(|x| x.1 < probability * total_weight)].0
    });
}

/// Completes the model of `filter`. In a warm start, its statistics are averaged with the inherited
/// ones. Returns `None` if there are neither those nor measurements.
pub fn fit_reference(
    filter: &FilterBuilder,
    measurements: Vec<Measurement>,
    uses_confidence: bool,
) -> Option<ScopeModel> {
    let (mut model, inherited_fraction) = (filter.model.clone(), filter.inherited_fraction);
    let whole = measurements.iter().filter(|x| !x.is_crop);
    let (mut coverages, confidences): (Vec<_>, Vec<_>) =
        whole.map(|x| (x.coverage, x.confidence)).unzip();
    if coverages.is_empty() {
        return (inherited_fraction > 0.0).then_some(model);
    }
    let reference = &mut model.reference;
    if inherited_fraction == 0.0 {
        let compute_std = |values: &[f32]| compute_moments(values.iter().map(|&x| (x, 1.0))).1;
        // The lower bounds matter only for generated text, where every example is equally typical.
        reference.coverage_weight = 1.0 / compute_std(&coverages).max(0.02);
        reference.confidence_weight =
            f32::from(uses_confidence) / compute_std(&confidences).max(0.5);
    }
    let update = |value: &mut f32, new: f32| *value = new + inherited_fraction * (*value - new);

    coverages.sort_unstable_by(f32::total_cmp);
    let low_coverage = coverages[(MAX_SHRUNK_FRACTION * coverages.len() as f32) as usize];
    update(&mut model.shrinkage_threshold, low_coverage.min(MAX_SHRINKAGE_THRESHOLD));

    let mut new = reference.clone();
    estimate_distribution(&mut new, &measurements);
    let Reference { means, stds, quantiles, .. } = reference;
    let new_values = new.means.into_iter().chain(new.stds).chain(new.quantiles);
    means
        .iter_mut()
        .chain(stds)
        .chain(quantiles)
        .zip(new_values)
        .for_each(|(x, new)| update(x, new));
    Some(model)
}
