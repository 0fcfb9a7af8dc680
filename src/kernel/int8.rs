//! A read-only matrix of 8-bit rows with one scale each.

use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use super::element::{Element, Int8};
use super::matrix::{JOB_BYTES, MatrixView};
use super::simd::vectorized;
use crate::error::Result;
use crate::sys::memory::{Buffer, SharedBytes};
use crate::sys::parallel;

/// The floats that a thread converts at a time. They stay in the L2 cache.
const CHUNK_FLOATS: usize = 32 << 10;

/// Each row is its `f32` scale followed by its padded elements, so that both share cache lines.
pub struct Int8Matrix {
    bytes: SharedBytes,
    offset: usize,
    rows: usize,
    cols: usize,
}

impl Int8Matrix {
    /// Returns the size of a row of `cols` columns, with its scale and padding.
    pub fn compute_row_bytes(cols: usize) -> usize {
        Int8::SCALE_BYTES + Int8::compute_stride(cols)
    }

    /// Wraps the matrix at `offset`, which must lie inside `bytes`.
    pub fn new(bytes: SharedBytes, offset: usize, (rows, cols): (usize, usize)) -> Self {
        Self { bytes, offset, rows, cols }
    }

    /// Rounds a float matrix that is never in memory whole. `read_rows(first, out)` must fill `out`
    /// with consecutive rows.
    pub fn from_floats(
        (rows, cols): (usize, usize),
        threads: usize,
        read_rows: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
    ) -> Result<Self> {
        let row_bytes = Self::compute_row_bytes(cols);
        let (job_rows, chunk_rows) = (JOB_BYTES.div_ceil(row_bytes), CHUNK_FLOATS.div_ceil(cols));
        let mut buffer = Buffer::zeroed(rows.saturating_mul(row_bytes))?;
        let jobs = buffer.as_mut().chunks_mut(job_rows * row_bytes).enumerate();
        parallel::for_each(threads, jobs, |floats: &mut Vec<f32>, (job, bytes)| {
            for (index, chunk) in bytes.chunks_mut(chunk_rows * row_bytes).enumerate() {
                floats.resize(chunk.len() / row_bytes * cols, 0.0);
                read_rows(job * job_rows + index * chunk_rows, floats)?;
                vectorized!(_ => for pair in floats.chunks(cols).zip(chunk.chunks_mut(row_bytes)) {
                    round_row(pair.0, pair.1);
                });
            }
            Ok(())
        })?;
        Ok(Self::new(Arc::new(buffer), 0, (rows, cols)))
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The bytes of all the rows.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &(*self.bytes).as_ref()[self.offset..][..self.rows * Self::compute_row_bytes(self.cols)]
    }

    /// Writes the weights of one row to `out`.
    pub fn copy_row(&self, index: usize, out: &mut [f32]) {
        let row = &self.bytes()[index * Self::compute_row_bytes(self.cols)..];
        let (scale, elements) = row.split_first_chunk().expect("a row starts with its scale");
        for (weight, &element) in out.iter_mut().zip(cast_slice::<_, Int8>(&elements[..self.cols]))
        {
            *weight = f32::from(element) * f32::from_ne_bytes(*scale);
        }
    }

    /// Returns a view for kernels, whose row pointers are just past each row's scale.
    #[inline]
    pub fn view(&self) -> MatrixView<'_, Int8> {
        let first = self.bytes().as_ptr().wrapping_add(Int8::SCALE_BYTES).cast();
        MatrixView::from_raw_parts(first, self.shape(), Self::compute_row_bytes(self.cols))
    }
}

/// Writes the scale and the elements of `weights` to `row`.
#[inline(always)]
fn round_row(weights: &[f32], row: &mut [u8]) {
    // Comparing bits propagates NaN to the scale, so prediction reports it as it does for floats.
    let max_magnitude = f32::from_bits(weights.iter().fold(0, |max, x| max.max(x.abs().to_bits())));
    let scale = max_magnitude / f32::from(Int8::MAX);
    let reciprocal = if scale.is_normal() { scale.recip() } else { 0.0 };
    let (scale_bytes, elements) = row.split_at_mut(Int8::SCALE_BYTES);
    scale_bytes.copy_from_slice(&scale.to_ne_bytes());
    for (element, weight) in cast_slice_mut(elements).iter_mut().zip(weights) {
        *element = Int8::round_from(weight * reciprocal);
    }
}
