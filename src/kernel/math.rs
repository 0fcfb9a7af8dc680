//! Elementwise kernels and reductions. Buffers must be padded to whole vectors unless stated
//! otherwise.

use std::hint::select_unpredictable;

use bytemuck::cast_slice_mut;
use fearless_simd::{f32x16, prelude::*, u32x16};

use super::simd::{LANES, compress_lanes, padded, vectorized};

/// Adding 1.5 × 2^23 to a float leaves its nearest integer in the low bits.
pub(super) const ROUNDING_BIAS: f32 = 12_582_912.0;

/// The logistic function of one score.
#[inline]
pub fn sigmoid(score: f32) -> f32 {
    1.0 / (1.0 + (-score).exp())
}

/// Computes e^x with a relative error of about 3e-7. `x` is clamped to ±60.
#[inline(always)]
fn exp<S: Simd>(simd: S, x: S::f32s) -> S::f32s {
    let splat = |value: f32| S::f32s::splat(simd, value);
    const LN_2_HIGH: f32 = 0.693_359_4;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    let x = x.max(-60.0).min(60.0);
    let rounded = x.mul_add(splat(std::f32::consts::LOG2_E), splat(ROUNDING_BIAS));
    let power = rounded - ROUNDING_BIAS;
    let remainder = power.mul_add(splat(-LN_2_LOW), power.mul_add(splat(-LN_2_HIGH), x));
    let mut series = splat(1.0 / 720.0);
    for coefficient in [1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
        series = series.mul_add(remainder, splat(coefficient));
    }
    S::f32s::from_bits(series.to_bits() + (rounded.to_bits() << 23))
}

/// Replaces the first `len` scores by their softmax, and returns their log-sum-exp.
pub fn softmax(scores: &mut [f32], len: usize) -> f32 {
    #[inline(always)]
    fn run<S: Simd>(simd: S, scores: &mut [f32]) -> f32 {
        let mut max_score = S::f32s::splat(simd, f32::MIN);
        for chunk in scores.chunks_exact(S::f32s::LEN) {
            max_score = max_score.max(S::f32s::from_slice(simd, chunk));
        }
        let (max_score, mut total) = (max_score.reduce_max(), S::f32s::splat(simd, 0.0));
        for chunk in scores.chunks_exact_mut(S::f32s::LEN) {
            let weight = exp(simd, S::f32s::from_slice(simd, chunk) - max_score);
            total += weight;
            weight.store_slice(chunk);
        }
        let scale = 1.0 / total.reduce_sum();
        for chunk in scores.chunks_exact_mut(S::f32s::LEN) {
            (S::f32s::from_slice(simd, chunk) * scale).store_slice(chunk);
        }
        max_score - scale.ln()
    }

    let scores = &mut scores[..padded(len)];
    scores[len..].fill(f32::MIN);
    vectorized!(simd => run(simd, scores))
}

/// Replaces each of the first `len` scores by its sigmoid.
pub fn apply_sigmoid(scores: &mut [f32], len: usize) {
    #[inline(always)]
    fn run<S: Simd>(simd: S, scores: &mut [f32], len: usize) {
        for chunk in scores[..len.next_multiple_of(S::f32s::LEN)].chunks_exact_mut(S::f32s::LEN) {
            let odds = exp(simd, -S::f32s::from_slice(simd, chunk));
            (S::f32s::splat(simd, 1.0) / (odds + 1.0)).store_slice(chunk);
        }
    }

    vectorized!(simd => run(simd, scores, len));
}

/// Output rows and their residuals. The vectors may be longer than `len`.
#[derive(Default)]
pub struct SparseGradient {
    pub rows: Vec<u32>,
    pub residuals: Vec<f32>,
    /// The number of valid elements.
    pub len: usize,
}

/// Appends to `out` each of the first `len` rows whose gradient exceeds its threshold in magnitude.
/// Its residual is the negated gradient, raised to at least `min_magnitude`. The inputs must be
/// padded.
#[inline]
pub fn sparsify_gradient(
    rows: &[u32],
    gradients: &[f32],
    thresholds: &[f32],
    len: usize,
    min_magnitude: f32,
    out: &mut SparseGradient,
) {
    /// Vectors scanned before compressing. Under softmax, most have no lane above the threshold.
    const VECTORS_PER_SCAN: usize = 16;
    if out.rows.len() < out.len + padded(len) {
        out.rows.resize(out.len + padded(len), 0);
        out.residuals.resize(out.len + padded(len), 0.0);
    }
    let (kept_rows, errors) = (&mut out.rows[..], cast_slice_mut(&mut out.residuals));
    let mut kept = out.len;
    out.len = vectorized!(simd => {
        for first in (0..len).step_by(VECTORS_PER_SCAN * LANES) {
            let (mut nonzero, mut count) = ([(0, 0); VECTORS_PER_SCAN], 0);
            for offset in (first..len.min(first + VECTORS_PER_SCAN * LANES)).step_by(LANES) {
                let magnitude = f32x16::from_slice(simd, &gradients[offset..offset + LANES]).abs();
                let mask = magnitude.simd_gt(f32x16::from_slice(simd, &thresholds[offset..offset + LANES]));
                let mask = mask.to_bitmask() & u64::MAX >> (64 - (len - offset).min(LANES));
                nonzero[count % VECTORS_PER_SCAN] = (offset, mask);
                count += usize::from(mask != 0);
            }
            for &(offset, mask) in &nonzero[..count] {
                let gradient = f32x16::from_slice(simd, &gradients[offset..offset + LANES]);
                let error = gradient.abs().max(min_magnitude).copysign(-gradient);
                compress_lanes(simd, error.to_bits(), mask, &mut errors[kept..]);
                let rows = u32x16::from_slice(simd, &rows[offset..offset + LANES]);
                kept += compress_lanes(simd, rows, mask, &mut kept_rows[kept..]);
            }
        }
        kept
    });
}

/// Returns the index and the value of the first maximum of `values`, which need not be padded.
pub fn find_max(values: &[f32]) -> (usize, f32) {
    #[inline(always)]
    fn run<S: Simd>(simd: S, values: &[f32]) -> (usize, f32) {
        let Some(last) = values.len().checked_sub(S::f32s::LEN) else {
            let pairs = values.iter().copied().enumerate();
            return pairs.fold((0, f32::MIN), |max, x| select_unpredictable(x.1 > max.1, x, max));
        };
        // The last vector overlaps the previous one.
        let starts = (0..values.len()).step_by(S::f32s::LEN).map(|start| start.min(last));
        let mut maxima = S::f32s::splat(simd, f32::MIN);
        for start in starts.clone() {
            maxima = maxima.max(S::f32s::from_slice(simd, &values[start..][..S::f32s::LEN]));
        }
        let (max, mut index) = (maxima.reduce_max(), 0);
        for start in starts.rev() {
            let vector = S::f32s::from_slice(simd, &values[start..][..S::f32s::LEN]);
            let mask = vector.simd_eq(max).to_bitmask();
            index = select_unpredictable(mask != 0, start + mask.trailing_zeros() as usize, index);
        }
        (index, max)
    }
    vectorized!(simd => run(simd, values))
}

/// Dot products of values below this magnitude stay finite.
pub const MAX_MAGNITUDE: f32 = 1e15;

/// Whether every value has a magnitude below `bound`. False for NaN.
pub fn are_within(values: &[f32], bound: f32) -> bool {
    vectorized!(_ => values.iter().fold(true, |run, value| run & (value.abs() < bound)))
}

/// Whether every value has a magnitude below [`MAX_MAGNITUDE`].
pub fn are_bounded(values: &[f32]) -> bool {
    are_within(values, MAX_MAGNITUDE)
}

/// Returns the dot product of two slices of equal length, which need not be padded.
#[inline(always)]
fn sum_products<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let (a, b) = (a.chunks_exact(S::f32s::LEN), b.chunks_exact(S::f32s::LEN));
    let remainder: f32 = a.remainder().iter().zip(b.remainder()).map(|(a, b)| a * b).sum();
    let mut sum = S::f32s::splat(simd, 0.0);
    for (a, b) in a.zip(b) {
        sum = S::f32s::from_slice(simd, a).mul_add(S::f32s::from_slice(simd, b), sum);
    }
    sum.reduce_sum() + remainder
}

/// The sum of the values, which need not be padded.
pub fn sum(values: &[f32]) -> f32 {
    #[inline(always)]
    fn run<S: Simd>(simd: S, values: &[f32]) -> f32 {
        let (chunks, mut sum) = (values.chunks_exact(S::f32s::LEN), S::f32s::splat(simd, 0.0));
        let remainder: f32 = chunks.remainder().iter().sum();
        for chunk in chunks {
            sum += S::f32s::from_slice(simd, chunk);
        }
        sum.reduce_sum() + remainder
    }
    vectorized!(simd => run(simd, values))
}

/// The sum of the squares of `values`, which need not be padded.
pub fn squared_norm(values: &[f32]) -> f32 {
    vectorized!(simd => sum_products(simd, values, values))
}

/// `to += scale * from`, over the length of the shorter.
#[inline]
pub fn add_scaled(to: &mut [f32], scale: f32, from: &[f32]) {
    vectorized!(_ => to.iter_mut().zip(from).for_each(|(to, from)| *to += scale * from));
}

/// The dot product over the length of the shorter slice.
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let len = a.len().min(b.len());
    vectorized!(simd => sum_products(simd, &a[..len], &b[..len]))
}
