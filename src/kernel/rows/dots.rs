//! Multiplies rows by vectors.

use fearless_simd::{f32x4, f32x8, prelude::*};

use crate::kernel::element::Element;
use crate::kernel::matrix::MatrixView;
use crate::kernel::simd::vectorized;

/// `out[i] = rows[ids[i]] · vector`. Both slices are padded, `vector` with zeros.
#[inline]
pub fn dot_rows(rows: MatrixView, ids: &[u32], vector: &[f32], out: &mut [f32]) {
    dot_rows_batch(rows, ids, vector, 1, out);
}

/// Computes the same products for `count` vectors, which share each load of a row. `vectors` and
/// `out` each consist of `count` equal parts.
pub fn dot_rows_batch(
    rows: MatrixView,
    ids: &[u32],
    vectors: &[f32],
    count: usize,
    out: &mut [f32],
) {
    /// Adds adjacent lanes within each block of four: first those of `a`, then those of `b`.
    /// Shuffles that cross blocks are several times slower.
    #[inline(always)]
    fn add_pairs<S: Simd, V: SimdFloat<S, Element = f32>>(a: V, b: V) -> V {
        let (mut even, mut odd) = (a, a);
        for lane in 0..V::LEN {
            let source = if lane % 4 < 2 { a.as_slice() } else { b.as_slice() };
            let first = lane / 4 * 4 + lane % 2 * 2;
            (even.as_mut_slice()[lane], odd.as_mut_slice()[lane]) =
                (source[first], source[first + 1]);
        }
        even + odd
    }

    /// Returns the sum of the lanes of each of four vectors.
    #[inline(always)]
    fn reduce<S: Simd, V: SimdFloat<S, Element = f32>>(simd: S, [a, b, c, d]: [V; 4]) -> f32x4<S> {
        let sums = add_pairs(add_pairs(a, b), add_pairs(c, d));
        let blocks = sums.as_slice().as_chunks::<4>().0;
        let block = |index: usize| f32x4::load_array_ref(simd, &blocks[index]);
        match blocks.len() {
            1 => block(0),
            2 => block(0) + block(1),
            _ => (block(0) + block(1)) + (block(2) + block(3)),
        }
    }

    /// Multiplies four rows by `Q` vectors at a time. `count` must be a multiple of `Q`.
    #[inline(always)]
    fn multiply_tiles<S: Simd, V: SimdFloat<S, Element = f32>, const Q: usize>(
        simd: S,
        (rows, ids): (MatrixView, &[u32]),
        (vectors, count): (&[f32], usize),
        out: &mut [f32],
    ) {
        let used = rows.cols().next_multiple_of(V::LEN);
        let (width, stride) =
            if count > 1 { (vectors.len() / count, out.len() / count) } else { (0, 0) };
        for (group, first) in ids.chunks(4).zip((0..).step_by(4)) {
            let start = |i: usize| rows.row_pointer(group[i.min(group.len() - 1)]);
            let starts = [start(0), start(1), start(2), start(3)];
            for done in (0..count / Q).map(|tile| tile * Q) {
                let vectors: [&[f32]; Q] =
                    std::array::from_fn(|q| &vectors[(done + q) * width..][..used]);
                let mut sums = [[V::splat(simd, 0.0); 4]; Q];
                for column in (0..used / V::LEN).map(|n| n * V::LEN) {
                    for (sums, vector) in sums.iter_mut().zip(vectors) {
                        let part = V::from_slice(simd, &vector[column..column + V::LEN]);
                        for (sum, row) in sums.iter_mut().zip(starts) {
                            // SAFETY: the vector lies within the row's `compute_stride(cols)`
                            // elements.
                            *sum = unsafe { f32::load::<S, V>(simd, row.add(column)) }
                                .mul_add(part, *sum);
                        }
                    }
                }
                for (q, sums) in sums.into_iter().enumerate() {
                    reduce(simd, sums).store_slice(&mut out[(done + q) * stride + first..][..4]);
                }
            }
        }
    }

    #[inline(always)]
    fn run<S: Simd>(
        simd: S,
        rows: (MatrixView, &[u32]),
        vectors @ (_, count): (&[f32], usize),
        out: &mut [f32],
    ) {
        match f32::compute_stride(rows.0.cols()) {
            4 => multiply_tiles::<S, f32x4<S>, 1>(simd, rows, vectors, out),
            8 => multiply_tiles::<S, f32x8<S>, 1>(simd, rows, vectors, out),
            // Only AVX-512 is known to have registers for sixteen sums.
            _ if count % 4 == 0 && S::f32s::LEN == 16 => {
                multiply_tiles::<S, S::f32s, 4>(simd, rows, vectors, out)
            }
            _ if count % 2 == 0 => multiply_tiles::<S, S::f32s, 2>(simd, rows, vectors, out),
            _ => multiply_tiles::<S, S::f32s, 1>(simd, rows, vectors, out),
        }
    }

    vectorized!(simd => run(simd, (rows, ids), (vectors, count), out));
}
