//! Sums rows.

use fearless_simd::{f32x4, f32x8, prelude::*};

use crate::kernel::element::Element;
use crate::kernel::matrix::MatrixView;
use crate::kernel::prefetch::{count_rows_in_flight, prefetch, prefetch_elements};
use crate::kernel::simd::vectorized;

/// Selects prefetching or weighting for [`sum_rows`].
#[derive(Clone, Copy)]
pub enum SumMode<'a> {
    /// No prefetching: the rows are in cache.
    Cached,
    /// Prefetches ahead in this list, which starts with the rows that are summed.
    PrefetchAhead(&'a [u32]),
    /// Multiplies each row by its weight, without prefetching.
    Weighted(&'a [f32]),
    /// Prefetches one of these rows for writing per row that is summed.
    PrefetchForWrite(&'a [u32]),
}

/// `out = scale * Σ row`. The padding of `out` stays zero.
///
/// Rows are added strictly in order. Omitting zero rows therefore changes no bit, so a sparse model
/// gives the same results as its dense file.
pub fn sum_rows<C: Element>(
    rows: MatrixView<C>,
    ids: &[u32],
    mode: SumMode,
    scale: f32,
    out: &mut [f32],
) {
    #[inline(always)]
    fn run<S: Simd, C: Element>(
        simd: S,
        rows: MatrixView<C>,
        terms: (&[u32], SumMode, f32),
        out: &mut [f32],
    ) {
        by_columns!(simd, rows.cols(), sum_columns(rows, terms, out));
    }

    /// Adds `weight` times a row to `sums`. The vectors start at the columns `first` to `last`.
    #[inline(always)]
    fn add_row<S: Simd, V: SimdFloat<S, Element = f32>, C: Element, const N: usize>(
        simd: S,
        rows: MatrixView<C>,
        id: u32,
        weight: f32,
        (first, last): (usize, usize),
        sums: &mut [V; N],
    ) {
        let row = rows.row_pointer(id);
        // SAFETY: `row` is a row pointer.
        let weight = V::splat(simd, weight * unsafe { C::load_scale(row) });
        for (n, sum) in sums.iter_mut().enumerate() {
            let column = if n + 1 < N { first + n * V::LEN } else { last };
            // SAFETY: the vector lies within the row's `compute_stride(cols)` elements.
            *sum = unsafe { C::load::<S, V>(simd, row.add(column)) }.mul_add(weight, *sum);
        }
    }

    #[inline(always)]
    fn sum_columns<S: Simd, V: SimdFloat<S, Element = f32>, C: Element, const N: usize>(
        simd: S,
        first: usize,
        rows: MatrixView<C>,
        (ids, mode, scale): (&[u32], SumMode, f32),
        out: &mut [f32],
    ) {
        // For unpadded rows, the last vector overlaps the previous one instead of reading the next
        // row.
        let last = (first + (N - 1) * V::LEN).min(rows.stride().saturating_sub(V::LEN));
        let mut sums = [V::splat(simd, 0.0); N];
        // Each mode has its own loop. The fewer instructions a narrow row takes, the more cache
        // misses overlap.
        let done = match mode {
            SumMode::Cached => 0,
            SumMode::Weighted(weights) => {
                for (&id, &weight) in ids.iter().zip(weights) {
                    add_row(simd, rows, id, weight, (first, last), &mut sums);
                }
                weights.len()
            }
            SumMode::PrefetchAhead(run) => {
                // The distance is based on whole rows, because the passes over the other columns
                // follow.
                let upcoming =
                    run.get(count_rows_in_flight(rows.row_bytes())..).unwrap_or_default();
                for (&id, &upcoming_id) in ids.iter().zip(upcoming) {
                    let row = rows.prefetch_address(upcoming_id);
                    let start = row.wrapping_add(first).wrapping_byte_sub(C::SCALE_BYTES);
                    prefetch_elements(start, N * V::LEN, false);
                    // Rows in a file may straddle one more cache line.
                    prefetch(row.wrapping_add(last + V::LEN - 1));
                    add_row(simd, rows, id, 1.0, (first, last), &mut sums);
                }
                upcoming.len()
            }
            SumMode::PrefetchForWrite(upcoming) => {
                for (&id, &upcoming_id) in ids.iter().zip(upcoming) {
                    let start = rows.prefetch_address(upcoming_id).wrapping_add(first);
                    prefetch_elements(start, N * V::LEN, true);
                    add_row(simd, rows, id, 1.0, (first, last), &mut sums);
                }
                upcoming.len()
            }
        };
        for &id in ids.get(done..).unwrap_or_default() {
            add_row(simd, rows, id, 1.0, (first, last), &mut sums);
        }
        // Lanes past the last column may have summed the start of the next row.
        let lane = V::from_fn(simd, |lane| lane as f32);
        for (n, sum) in sums.into_iter().enumerate() {
            let column = if n + 1 < N { first + n * V::LEN } else { last };
            let inside = lane.simd_lt((rows.cols() - column) as f32);
            let sum = inside.select(sum * scale, V::splat(simd, 0.0));
            sum.store_slice(&mut out[column..][..V::LEN]);
        }
    }

    vectorized!(simd => run(simd, rows, (ids, mode, scale * C::UNIT), out));
}
