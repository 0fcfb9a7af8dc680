//! The assignment step of k-means.

use fearless_simd::prelude::*;

use super::simd::vectorized;

/// Sets each of `codes` to the index of the nearest of at most 256 `centroids` of `width` floats.
/// `points` is column-major, and each column has the padded length of `codes`.
pub fn assign_nearest_centroids(
    points: &[f32],
    centroids: &[f32],
    width: usize,
    codes: &mut [u32],
) {
    #[inline(always)]
    fn assign<S: Simd>(
        simd: S,
        points: &[f32],
        centroids: &[f32],
        width: usize,
        codes: &mut [u32],
    ) {
        let (count, lanes) = (codes.len(), S::f32s::LEN);
        for (codes, first) in codes.chunks_exact_mut(lanes).zip((0..).step_by(lanes)) {
            let mut best = S::u32s::splat(simd, u32::MAX);
            for (centroid, centroid_index) in centroids.chunks_exact(width).zip(0_u32..) {
                let mut distance = S::f32s::splat(simd, 0.0);
                for (axis, &coordinate) in centroid.iter().enumerate() {
                    let difference =
                        S::f32s::from_slice(simd, &points[axis * count + first..][..lanes])
                            - coordinate;
                    distance = difference.mul_add(difference, distance);
                }
                // Non-negative floats order like their bits. The low eight bits are replaced by the
                // index.
                best = best.min(distance.to_bits() & !0xff_u32 | centroid_index);
            }
            (best & 0xff_u32).store_slice(codes);
        }
    }

    // With a constant width, the points stay in registers.
    vectorized!(simd => match width {
        1 => assign(simd, points, centroids, 1, codes),
        2 => assign(simd, points, centroids, 2, codes),
        4 => assign(simd, points, centroids, 4, codes),
        _ => assign(simd, points, centroids, width, codes),
    });
}
