//! The element types of a matrix: `f32`, 16-bit fixed point for large matrices in training, and
//! 8-bit integers for large matrices in prediction.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::Pod;
use fearless_simd::{f32x16, i16x32, i32x16, prelude::*};

use super::math::ROUNDING_BIAS;
use super::simd::padded;

/// The storage type of one weight.
pub trait Element: Pod + Send + Sync + Into<f32> {
    /// The weight that a stored value of 1 represents.
    const UNIT: f32;
    /// The size of the scale that precedes each row, or 0 if rows have none.
    const SCALE_BYTES: usize = 0;

    /// Returns the number of elements in a row of `cols` columns, including padding.
    fn compute_stride(cols: usize) -> usize;

    /// Returns the element nearest to `units`.
    fn round_from(units: f32) -> Self;

    /// Returns the factor on the elements of a row.
    ///
    /// # Safety
    /// `row` must be a row pointer of a [`MatrixView`](super::matrix::MatrixView).
    #[inline(always)]
    unsafe fn load_scale(_row: *const Self) -> f32 {
        1.0
    }

    /// Loads a vector of elements, in multiples of [`Self::UNIT`].
    ///
    /// # Safety
    /// `V::LEN` elements must be readable at `from`.
    #[inline(always)]
    unsafe fn load<S: Simd, V: SimdFloat<S, Element = f32>>(simd: S, from: *const Self) -> V {
        // SAFETY: guaranteed by the caller. Every bit pattern is valid, and the read is unaligned.
        V::from_fn(
            simd,
            #[inline(always)]
            |lane| unsafe { from.add(lane).read_unaligned() }.into(),
        )
    }

    /// Stores a vector of elements.
    ///
    /// # Safety
    /// `V::LEN` elements must be writable at `to`.
    #[inline(always)]
    unsafe fn store<S: Simd, V: SimdFloat<S, Element = f32>>(to: *mut Self, units: V) {
        for (lane, &units) in units.as_slice().iter().enumerate() {
            // SAFETY: guaranteed by the caller. The write is unaligned.
            unsafe { to.add(lane).write_unaligned(Self::round_from(units)) }
        }
    }
}

impl Element for f32 {
    const UNIT: f32 = 1.0;

    /// Kernels use 4-lane and 8-lane vectors for narrow rows.
    #[inline(always)]
    fn compute_stride(cols: usize) -> usize {
        match cols {
            ..=4 => 4,
            5..=8 => 8,
            _ => padded(cols),
        }
    }

    #[inline(always)]
    fn round_from(units: f32) -> Self {
        units
    }

    #[inline(always)]
    unsafe fn load<S: Simd, V: SimdFloat<S, Element = f32>>(simd: S, from: *const f32) -> V {
        // SAFETY: guaranteed by the caller. Every bit pattern is valid, and the read is unaligned.
        V::load_array(simd, unsafe { from.cast::<V::Array>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store<S: Simd, V: SimdFloat<S, Element = f32>>(to: *mut f32, units: V) {
        // SAFETY: guaranteed by the caller. The write is unaligned.
        unsafe { to.cast::<V::Array>().write_unaligned(units.to_array()) }
    }
}

/// A weight in [-64, 64). Rows are summed, so absolute error matters, and that of a 16-bit float
/// would be too large for the rows of frequent features.
pub type FixedPoint16 = i16;

/// The number of fixed-point elements in a cache line.
pub const FIXED_LANES: usize = 32;

impl Element for FixedPoint16 {
    const UNIT: f32 = 1.0 / 512.0;

    #[inline(always)]
    fn compute_stride(cols: usize) -> usize {
        cols.next_multiple_of(FIXED_LANES)
    }

    #[inline(always)]
    fn round_from(units: f32) -> Self {
        const MAX_UNITS: f32 = FixedPoint16::MAX as f32;
        (units.clamp(-MAX_UNITS, MAX_UNITS) + ROUNDING_BIAS).to_bits() as Self
    }
}

/// A weight in multiples of its row's scale. Only [`Int8Matrix`](super::int8::Int8Matrix) has them.
pub type Int8 = i8;

impl Element for Int8 {
    const UNIT: f32 = 1.0;
    const SCALE_BYTES: usize = size_of::<f32>();

    #[inline(always)]
    fn compute_stride(cols: usize) -> usize {
        f32::compute_stride(cols)
    }

    #[inline(always)]
    fn round_from(units: f32) -> Self {
        const MAX_UNITS: f32 = Int8::MAX as f32;
        (units.clamp(-MAX_UNITS, MAX_UNITS) + ROUNDING_BIAS).to_bits() as Self
    }

    #[inline(always)]
    unsafe fn load_scale(row: *const Self) -> f32 {
        // SAFETY: every row of a view is preceded by `SCALE_BYTES` readable bytes.
        unsafe { row.byte_sub(Self::SCALE_BYTES).cast::<f32>().read_unaligned() }
    }
}

/// Records whether the magnitude of any written weight exceeded a limit.
pub struct OverflowFlag {
    limit: FixedPoint16,
    is_set: AtomicBool,
}

impl OverflowFlag {
    /// Creates a flag that is not set.
    pub fn new(limit: f32) -> Self {
        Self { limit: FixedPoint16::round_from(limit / FixedPoint16::UNIT), is_set: false.into() }
    }

    /// Sets the flag if a lane of `min` or `max` exceeds the limit in magnitude.
    #[inline(always)]
    pub(super) fn check<S: Simd>(&self, min: i16x32<S>, max: i16x32<S>) {
        if (min.simd_lt(-self.limit) | max.simd_gt(self.limit)).any_true() {
            self.is_set.store(true, Relaxed);
        }
    }

    /// Whether the limit was exceeded.
    pub fn is_set(&self) -> bool {
        self.is_set.load(Relaxed)
    }
}

/// Rounds without bias. The low bits of a computed float are effectively random, so their hash
/// supplies the noise.
#[inline(always)]
pub fn round_stochastically<S: Simd>(low: f32x16<S>, high: f32x16<S>) -> i16x32<S> {
    #[inline(always)]
    fn round_to_integers<S: Simd>(units: f32x16<S>) -> i32x16<S> {
        let noise: f32x16<S> = (units.to_bits() * 0x9e37_79b1).bitcast::<i32x16<S>>().to_float();
        noise.mul_add(1.0 / (1_u64 << 32) as f32, units).round_ties_even().to_int()
    }
    round_to_integers(low).saturating_narrow(round_to_integers(high))
}
