//! Merges a worker's replicas of rows into the shared rows.

use fearless_simd::{f32x4, f32x8, prelude::*};

use crate::kernel::element::Element;
use crate::kernel::matrix::SharedMatrixView;
use crate::kernel::prefetch::{count_rows_in_flight, prefetch_elements};
use crate::kernel::simd::vectorized;

/// Each triple holds the ids of a shared row, its replica, and the replica's value after the last
/// merge. Adds a fraction of the replica's delta to the shared row, and stores the result in all
/// three.
///
/// `step_size` computes that fraction from the squared norm of the replica's delta, the squared
/// norm of the shared row's delta, and their inner product. Without it, the fraction is 1.
#[inline]
pub fn merge_rows<C: Element>(
    rows: SharedMatrixView<C>,
    triples: &[[u32; 3]],
    step_size: Option<impl Fn([f32; 3]) -> f32>,
) {
    #[inline(always)]
    fn merge<S: Simd, V: SimdFloat<S, Element = f32>, C: Element>(
        simd: S,
        rows: SharedMatrixView<C>,
        triples: &[[u32; 3]],
        step_size: Option<impl Fn([f32; 3]) -> f32>,
    ) {
        let cols = rows.read().cols();
        let prefetch_distance = count_rows_in_flight(rows.read().row_bytes());
        let fetch = |triple: &[u32; 3]| {
            triple
                .iter()
                .for_each(|&row| prefetch_elements(rows.read().prefetch_address(row), cols, false));
        };
        triples.iter().take(prefetch_distance).for_each(fetch);
        for (i, &[shared, replica, base]) in triples.iter().enumerate() {
            triples.get(i + prefetch_distance).map(fetch);
            let (shared, replica, base) =
                (rows.row_pointer(shared), rows.row_pointer(replica), rows.row_pointer(base));
            // SAFETY: the vector lies within the row's `compute_stride(cols)` elements.
            let load =
                |row: *mut C, column: usize| unsafe { C::load::<S, V>(simd, row.add(column)) };
            let [mut local_norm, mut shared_norm, mut inner_product] = [V::splat(simd, 0.0); 3];
            for column in (0..cols).step_by(V::LEN) {
                let local_delta = load(replica, column) - load(base, column);
                let shared_delta = load(shared, column) - load(base, column);
                local_norm = local_delta.mul_add(local_delta, local_norm);
                shared_norm = shared_delta.mul_add(shared_delta, shared_norm);
                inner_product = local_delta.mul_add(shared_delta, inner_product);
            }
            let step_size = V::splat(
                simd,
                step_size.as_ref().map_or(
                    1.0,
                    #[inline(always)]
                    |step_size| {
                        step_size(
                            [
                                local_norm.reduce_sum(),
                                shared_norm.reduce_sum(),
                                inner_product.reduce_sum(),
                            ]
                            .map(|x| x * C::UNIT * C::UNIT),
                        )
                    },
                ),
            );
            // An unchanged shared row is not written, so that it stays in every core's cache.
            let changed = if local_norm.simd_eq(0.0).all_true() { base } else { shared };
            for column in (0..cols).step_by(V::LEN) {
                let merged = (load(replica, column) - load(base, column))
                    .mul_add(step_size, load(shared, column));
                for row in [replica, base, changed] {
                    // SAFETY: as above.
                    unsafe { C::store(row.add(column), merged) };
                }
            }
        }
    }

    #[inline(always)]
    fn run<S: Simd, C: Element>(
        simd: S,
        rows: SharedMatrixView<C>,
        triples: &[[u32; 3]],
        step_size: Option<impl Fn([f32; 3]) -> f32>,
    ) {
        match C::compute_stride(rows.read().cols()) {
            4 => merge::<S, f32x4<S>, C>(simd, rows, triples, step_size),
            8 => merge::<S, f32x8<S>, C>(simd, rows, triples, step_size),
            _ => merge::<S, S::f32s, C>(simd, rows, triples, step_size),
        }
    }

    vectorized!(simd => run(simd, rows, triples, step_size));
}
