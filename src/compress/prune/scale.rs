//! Finds the factor on a pruned model's rows that keeps its logits at their original size.
//!
//! The hidden vector is the mean of a text's rows. Pruning removes the many rows with small norms
//! from that mean, so without rescaling the model would be overconfident. Training measures the
//! factor on held-out examples. For a model without measurements, it is estimated from word counts.

use super::{RowKey, select_top_keys};
use crate::error::Result;
use crate::features::{FeatureScratch, Features};
use crate::kernel::matrix::Matrix;
use crate::kernel::rowset::RowSet;
use crate::kernel::top_k::TopK;
use crate::kernel::{add_scaled, dot, dot_rows, padded};
use crate::model::Model;
use crate::model::activation::Activation;
use crate::model::appendix::PruningScale;
use crate::model::calibration::{Calibration, PiecewiseLinear};
use crate::model::spread::{compute_mean_row, compute_spread_factor};
use crate::model::weights::Weights;
use crate::sys::parallel;

/// The cutoffs at which training measures the scale.
const CUTOFFS: [usize; 9] = [32, 128, 512, 2048, 8192, 32_768, 131_072, 524_288, 2_097_152];
/// The index that follows those of [`CUTOFFS`], and denotes the unpruned model.
const UNPRUNED: usize = CUTOFFS.len();
/// The top logit after pruning is searched for among this many top labels of the unpruned model.
const CANDIDATE_COUNT: usize = 8;

/// Statistics of one text, for each of [`CUTOFFS`] and for [`UNPRUNED`].
#[derive(Default)]
pub struct PruningStats {
    /// The number of features that remain, without `</s>`.
    feature_counts: [f32; UNPRUNED + 1],
    /// The top logit of the sum of their rows.
    top_logits: [f32; UNPRUNED + 1],
    /// The mean over all labels of those logits.
    mean_logits: [f32; UNPRUNED + 1],
    /// The highest bias among the text's top labels, minus the mean bias.
    bias_spread: f32,
}

/// Returns the statistics of each text. `keys` is the result of `collect_row_keys` for `input`.
pub fn measure_stats(
    features: Features,
    input: &Weights,
    (output, biases): (&Matrix, &[f32]),
    mut keys: &mut [RowKey],
    texts: &[&[u8]],
    threads: usize,
) -> Result<Vec<PruningStats>> {
    // A row's tier is the index of the smallest cutoff that keeps it.
    let mut tiers = vec![UNPRUNED as u8; input.shape().0];
    for (tier, &cutoff) in CUTOFFS.iter().enumerate().rev() {
        keys = select_top_keys(keys, cutoff);
        keys.iter().for_each(|key| tiers[key.get_row() as usize] = tier as u8);
    }
    let is_tree = Activation::from_loss(features.options.loss).uses_tree();
    let compute_logits = |output_rows: &[u32], hidden: &[f32]| {
        let mut logits = vec![0.0; padded(output_rows.len())];
        dot_rows(output.view(), output_rows, hidden, &mut logits);
        logits.truncate(output_rows.len());
        if is_tree {
            // The sign of a node's logit only selects the branch.
            logits.iter_mut().for_each(|logit| *logit = logit.abs());
        }
        logits
    };
    let all_output_rows: Vec<u32> = (0..features.dict.label_count() as u32).collect();
    let width = padded(input.shape().1);
    let (mean_row, mean_bias) =
        (compute_mean_row(output, biases.len()), biases.iter().sum::<f32>() / biases.len() as f32);
    type Scratch = (FeatureScratch, [Vec<u32>; UNPRUNED + 1]);
    parallel::map(threads, texts.iter(), |(scratch, rows_by_tier): &mut Scratch, text| {
        features.extract_from_text(
            text,
            false,
            scratch,
            |_| (),
            |rows| {
                rows.iter()
                    .for_each(|&row| rows_by_tier[usize::from(tiers[row as usize])].push(row));
            },
        )?;
        let (mut stats, mut feature_count) = (PruningStats::default(), 0.0);
        let (mut sum, mut tier_sum, mut sums) = (vec![0.0; width], vec![0.0; width], Vec::new());
        for (tier, rows) in rows_by_tier.iter_mut().enumerate() {
            feature_count += rows.len() as f32;
            stats.feature_counts[tier] = feature_count;
            input.sum_rows(rows, 1.0, &mut tier_sum);
            rows.clear();
            add_scaled(&mut sum, 1.0, &tier_sum);
            stats.mean_logits[tier] = dot(&sum, &mean_row);
            sums.extend_from_slice(&sum);
        }
        let mut top_k = TopK::default();
        top_k.reset(CANDIDATE_COUNT);
        top_k.push_all(&compute_logits(&all_output_rows, &sum), 0);
        let candidates: Vec<u32> = top_k.iter_unsorted().map(|label| label.id).collect();
        let candidate_biases = candidates.iter().map(|&label| biases[label as usize]);
        stats.bias_spread = candidate_biases.fold(mean_bias, f32::max) - mean_bias;
        for (top_logit, sum) in stats.top_logits.iter_mut().zip(sums.chunks_exact(width)) {
            *top_logit = compute_logits(&candidates, sum).into_iter().fold(0.0, f32::max);
        }
        Ok(stats)
    })
}

/// Returns the scale at each of [`CUTOFFS`], or none if `stats` is empty. `output_scale` is the factor
/// on the output rows that `stats` were measured with.
pub fn compute_scales(
    stats: &[PruningStats],
    calibration: Option<&Calibration>,
    output_scale: f32,
) -> Vec<PruningScale> {
    if stats.is_empty() {
        return Vec::new();
    }
    let count_features =
        |tier: usize| stats.iter().map(|text| text.feature_counts[tier]).sum::<f32>().max(1.0);
    let get_fraction = |tier: usize| count_features(tier) / count_features(UNPRUNED);
    let spread_exponent = calibration.and_then(|calibration| calibration.spread_exponent);
    // Users set thresholds among the high scores, so the top quartile is the part to preserve.
    let sum_top_quartile = |tier: usize, row_scale: f32| {
        let calibration = calibration.map(|x| x.with_feature_fraction(get_fraction(tier)));
        let mut logits = Vec::from_iter(stats.iter().map(|text| {
            let feature_count = text.feature_counts[tier] + 1.0;
            let scale = calibration.as_ref().map_or(1.0, |x| x.get_scale(feature_count));
            let scale = scale * row_scale * output_scale / feature_count;
            let (top, mean) = (scale * text.top_logits[tier], scale * text.mean_logits[tier]);
            // Pruning raises the mean logit, which matters if the calibration depends on the spread.
            let spread = top - mean + text.bias_spread;
            top + spread_exponent.map_or(0.0, |x| (compute_spread_factor(spread, x) - 1.0) * spread)
        }));
        logits.sort_unstable_by(|a, b| b.total_cmp(a));
        logits[..logits.len().div_ceil(4)].iter().sum::<f32>()
    };
    let compute_gain = |tier: usize, row_scale: f32| {
        (sum_top_quartile(tier, row_scale) - sum_top_quartile(tier, 0.0)).max(f32::MIN_POSITIVE)
    };
    let unpruned_gain = compute_gain(UNPRUNED, 1.0);
    // The gain over the bias is proportional to the row scale, or else grows more slowly.
    let iteration_count = if spread_exponent.is_some() { 8 } else { 1 };
    let solve_row_scale = |tier: usize| {
        (0..iteration_count).fold(1.0, |row_scale: f32, _| {
            (row_scale * unpruned_gain / compute_gain(tier, row_scale)).clamp(1e-3, 1e3)
        })
    };
    let scales = CUTOFFS.into_iter().enumerate().map(|(tier, cutoff)| PruningScale {
        cutoff,
        feature_fraction: get_fraction(tier),
        row_scale: solve_row_scale(tier),
    });
    scales.collect()
}

/// Interpolates between the `measured` scales, linearly in the logarithm of `cutoff`.
pub(super) fn interpolate_scale(measured: &[PruningScale], cutoff: usize) -> PruningScale {
    let interpolate_field = |get_field: fn(&PruningScale) -> f32| {
        let points = measured.iter().map(|scale| [(scale.cutoff as f32).ln(), get_field(scale)]);
        PiecewiseLinear(points.collect()).interpolate_clamped((cutoff as f32).ln())
    };
    PruningScale {
        cutoff,
        feature_fraction: interpolate_field(|scale| scale.feature_fraction).min(1.0),
        row_scale: interpolate_field(|scale| scale.row_scale),
    }
}

/// Estimates the scale that keeps the mean norm of the corpus's feature occurrences unchanged.
/// The dictionary has no counts of word n-grams, so all their buckets are taken as equally frequent.
pub(super) fn estimate_scale(
    model: &Model,
    norms: &[f32],
    kept_rows: &[u32],
    surface_forms: &[u32],
    threads: usize,
) -> Result<PruningScale> {
    let (features, dict) = (model.features(), &model.dict);
    let kept = RowSet::from_members(kept_rows.iter().copied());
    // The number of occurrences and the sum of their norms, for all rows and for the kept rows.
    let add_row = |totals: &mut [f64; 4], row: u32, count: f64| {
        let (norm, is_kept) = (f64::from(norms[row as usize]), f64::from(kept.rank(row).is_some()));
        let terms = [1.0, norm, is_kept, is_kept * norm];
        totals.iter_mut().zip(terms).for_each(|(total, term)| *total += count * term);
    };
    let word_counts = dict.target_counts(false);
    let get_count = |word: usize| word_counts[word].max(0) as f64;
    let mut partial_totals = parallel::map(
        threads,
        parallel::split_range(dict.word_count, 8192),
        |scratch: &mut FeatureScratch, words| {
            let mut totals = [0.0; 4];
            for word in words.filter(|&word| surface_forms.binary_search(&(word as u32)).is_err()) {
                features.extract_from_word(dict.vocabulary.token_bytes(word), scratch);
                scratch
                    .feature_ids
                    .iter()
                    .for_each(|&row| add_row(&mut totals, row, get_count(word)));
            }
            Ok(totals)
        },
    )?;
    let buckets = dict.word_count as u32..norms.len() as u32;
    let ngram_count =
        dict.token_count.max(0) as f64 * (features.max_word_ngram_length().max(1) - 1) as f64;
    let (mut totals, count_per_bucket) = ([0.0; 4], ngram_count / buckets.len().max(1) as f64);
    buckets.for_each(|row| add_row(&mut totals, row, count_per_bucket));
    partial_totals.push(totals);

    let [count, norm_sum, kept_count, kept_norm_sum] = std::array::from_fn(|index| {
        partial_totals.iter().map(|totals| totals[index]).sum::<f64>() + f64::MIN_POSITIVE
    });
    let feature_fraction = kept_count / count;
    Ok(PruningScale {
        cutoff: kept_rows.len(),
        feature_fraction: feature_fraction as f32,
        row_scale: (feature_fraction * norm_sum / kept_norm_sum).clamp(1e-3, 1e3) as f32,
    })
}
