//! Adds a vector to rows.

use fearless_simd::{f32x4, f32x8, f32x16, i16x32, prelude::*};

use crate::kernel::element::{Element, FIXED_LANES, FixedPoint16, round_stochastically};
use crate::kernel::matrix::SharedMatrixView;
use crate::kernel::simd::{padded, vectorized};

/// `row += scale * weight * vector` for each listed row. Without `weights` each is 1.
#[inline]
pub fn add_to_rows<C: WritableElement>(
    rows: SharedMatrixView<C>,
    ids: &[u32],
    weights: Option<&[f32]>,
    scale: f32,
    vector: &[f32],
) {
    C::add_to_rows(rows, RowUpdates { ids, weights, scale }, vector);
}

/// An element type that training can update.
pub trait WritableElement: Element {
    /// See [`add_to_rows`].
    fn add_to_rows(rows: SharedMatrixView<Self>, updates: RowUpdates, vector: &[f32]);
}

impl WritableElement for f32 {
    fn add_to_rows(rows: SharedMatrixView, updates: RowUpdates, vector: &[f32]) {
        #[inline(always)]
        fn run<S: Simd, C: Element>(
            simd: S,
            rows: SharedMatrixView<C>,
            updates: RowUpdates,
            vector: &[f32],
        ) {
            by_columns!(simd, rows.read().cols(), add_columns(rows, updates, vector));
        }

        #[inline(always)]
        fn add_columns<S: Simd, V: SimdFloat<S, Element = f32>, C: Element, const N: usize>(
            simd: S,
            first: usize,
            rows: SharedMatrixView<C>,
            updates: RowUpdates,
            vector: &[f32],
        ) {
            let mut steps = [V::splat(simd, 0.0); N];
            for (n, step) in steps.iter_mut().enumerate() {
                *step =
                    V::from_slice(simd, &vector[first + n * V::LEN..][..V::LEN]) * updates.scale;
            }
            for (i, &id) in updates.ids.iter().enumerate() {
                let (row, weight) = (rows.row_pointer(id), V::splat(simd, updates.weight(i)));
                for (n, step) in steps.iter().enumerate() {
                    // SAFETY: the vector lies within the row's `compute_stride(cols)` elements.
                    unsafe {
                        let pointer = row.add(first + n * V::LEN);
                        C::store(pointer, step.mul_add(weight, C::load::<S, V>(simd, pointer)));
                    }
                }
            }
        }

        vectorized!(simd => run(simd, rows, updates, vector));
    }
}

impl WritableElement for FixedPoint16 {
    /// Rounds the update stochastically, and adds it with saturation.
    fn add_to_rows(rows: SharedMatrixView<Self>, updates: RowUpdates, vector: &[f32]) {
        #[inline(always)]
        fn run<S: Simd>(
            simd: S,
            rows: SharedMatrixView<FixedPoint16>,
            ids: &[u32],
            scale: f32,
            vector: &[f32],
        ) {
            let (vector, mut done) = (&vector[..padded(rows.read().cols())], 0);
            while done < vector.len() {
                let (updates, remainder) = ((rows, ids, scale), &vector[done..]);
                done += match remainder.len().div_ceil(FIXED_LANES) {
                    1 => add_columns::<S, 1>(simd, done, updates, remainder),
                    2 | 3 => add_columns::<S, 2>(simd, done, updates, remainder),
                    4..8 => add_columns::<S, 4>(simd, done, updates, remainder),
                    _ => add_columns::<S, 8>(simd, done, updates, remainder),
                };
            }
        }

        /// Adds the first `N` SIMD vectors of `remainder`, and returns the number of columns
        /// covered.
        #[inline(always)]
        fn add_columns<S: Simd, const N: usize>(
            simd: S,
            first: usize,
            (rows, ids, scale): (SharedMatrixView<FixedPoint16>, &[u32], f32),
            remainder: &[f32],
        ) -> usize {
            let (mut steps, halves) = ([i16x32::splat(simd, 0); N], remainder.as_chunks().0);
            for (n, step) in steps.iter_mut().enumerate() {
                let low = f32x16::load_array_ref(simd, &halves[2 * n]);
                let high = f32x16::load_array_ref(simd, halves.get(2 * n + 1).unwrap_or(&[0.0; _]));
                *step = round_stochastically(low * scale, high * scale);
            }
            let [mut min, mut max] = [i16x32::splat(simd, 0); 2];
            for &id in ids {
                let row =
                    rows.row_pointer(id).wrapping_add(first).cast::<[FixedPoint16; FIXED_LANES]>();
                for (n, &step) in steps.iter().enumerate() {
                    // SAFETY: the vector lies within the row's `compute_stride(cols)` elements.
                    unsafe {
                        let sum = i16x32::load_array(simd, row.add(n).read()).saturating_add(step);
                        row.add(n).write(sum.to_array());
                        (min, max) = (min.min(sum), max.max(sum));
                    }
                }
            }
            if let Some(overflow_flag) = rows.overflow_flag {
                overflow_flag.check(min, max);
            }
            N * FIXED_LANES
        }

        // Rows with the same update share one rounding of it.
        let rows_per_rounding = if updates.weights.is_some() { 1 } else { usize::MAX };
        vectorized!(simd => for (i, ids) in updates.ids.chunks(rows_per_rounding).enumerate() {
            run(simd, rows, ids, updates.scale * updates.weight(i) / Self::UNIT, vector);
        });
    }
}

/// The rows to update, and the coefficient of each.
#[derive(Clone, Copy)]
pub struct RowUpdates<'a> {
    ids: &'a [u32],
    weights: Option<&'a [f32]>,
    scale: f32,
}

impl RowUpdates<'_> {
    #[inline(always)]
    fn weight(&self, i: usize) -> f32 {
        self.weights.map_or(1.0, |weights| weights[i])
    }
}
