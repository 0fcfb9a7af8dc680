//! Kernels over lists of matrix rows.
//!
//! Weights are accessed through the raw pointers of `matrix.rs`, never through references, because
//! other threads write them concurrently during training.

/// Runs `$kernel::<S, V, C, N>(simd, first_column, ...)` over `$cols` columns, with as many vectors
/// per call as fit in registers. No vector starts at or after column `$cols`.
macro_rules! by_columns {
    ($simd:expr, $cols:expr, $kernel:ident($($argument:expr),*)) => {
        if C::compute_stride($cols) == 4 {
            $kernel::<S, f32x4<S>, C, 1>($simd, 0, $($argument),*);
        } else if C::compute_stride($cols) == 8 {
            $kernel::<S, f32x8<S>, C, 1>($simd, 0, $($argument),*);
        } else {
            let mut first = 0;
            while first < $cols {
                let remaining = ($cols - first).div_ceil(S::f32s::LEN);
                let vectors = match remaining {
                    16.. if S::f32s::LEN == 16 => 16,
                    // The most that sixteen registers hold beside the operands, and fastText's
                    // default `dim` under AVX2.
                    13 => 13,
                    _ => remaining.min(8),
                };
                match vectors {
                    1 => $kernel::<S, S::f32s, C, 1>($simd, first, $($argument),*),
                    2 => $kernel::<S, S::f32s, C, 2>($simd, first, $($argument),*),
                    3 => $kernel::<S, S::f32s, C, 3>($simd, first, $($argument),*),
                    4 => $kernel::<S, S::f32s, C, 4>($simd, first, $($argument),*),
                    5 => $kernel::<S, S::f32s, C, 5>($simd, first, $($argument),*),
                    6 => $kernel::<S, S::f32s, C, 6>($simd, first, $($argument),*),
                    7 => $kernel::<S, S::f32s, C, 7>($simd, first, $($argument),*),
                    13 => $kernel::<S, S::f32s, C, 13>($simd, first, $($argument),*),
                    16 => $kernel::<S, S::f32s, C, 16>($simd, first, $($argument),*),
                    _ => $kernel::<S, S::f32s, C, 8>($simd, first, $($argument),*),
                }
                first += vectors * S::f32s::LEN;
            }
        }
    };
}

#[cfg(feature = "full")]
pub mod add;
pub mod dots;
#[cfg(feature = "full")]
pub mod merge;
pub mod sum;
