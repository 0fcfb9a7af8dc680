//! Dense matrices, and lock-free sharing of them between threads.
//!
//! Training is Hogwild: workers read and write the same rows with plain vector loads and stores.
//! That is a data race, and so outside Rust's memory model. No reference to shared weights is ever
//! created. Their values influence which rows a step writes, but only by selecting from a private
//! list of row ids, each of which is bounds-checked here. On hardware, a race loses part of an
//! update, which stochastic gradient descent tolerates.
//!
//! Prediction shares a [`SharedMatrix`] without a race: one thread writes a row once, and then
//! publishes its index.

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};

use super::element::{Element, OverflowFlag};
use super::math::{are_within, dot};
use super::simd::LANES;
use crate::error::Result;
use crate::sys::memory::{Buffer, SharedBytes};
use crate::sys::parallel;

/// The size of one job in a parallel pass: a huge page, which two threads would otherwise both
/// zero.
pub(super) const JOB_BYTES: usize = 2 << 20;

/// A row-major matrix whose rows are padded with zeros to whole vectors.
pub struct Matrix<C = f32> {
    buffer: Buffer,
    rows: usize,
    cols: usize,
    stride: usize,
    element: PhantomData<C>,
}

impl<C: Element> Matrix<C> {
    /// A matrix of zeros.
    pub fn zeros(rows: usize, cols: usize) -> Result<Self> {
        const { assert!(C::SCALE_BYTES == 0, "a `Matrix` stores no scales") };
        let stride = C::compute_stride(cols);
        let buffer = Buffer::zeroed(rows.saturating_mul(stride * size_of::<C>()))?;
        Ok(Self { buffer, rows, cols, stride, element: PhantomData })
    }

    /// Calls `fill` on each of the first `rows` rows in parallel, with the row's index. `start`
    /// creates a state from the first index of each job, so the result does not depend on
    /// `threads`.
    pub fn fill<S>(
        &mut self,
        rows: usize,
        threads: usize,
        start: impl Fn(usize) -> S + Sync,
        fill: impl Fn(&mut S, usize, &mut [C]) + Sync,
    ) -> Result<()> {
        let (cols, stride) = (self.cols, self.stride);
        let step = JOB_BYTES.div_ceil(stride * size_of::<C>());
        let jobs =
            self.elements_mut().chunks_mut(step * stride).zip(parallel::split_range(rows, step));
        parallel::for_each(threads, jobs, |(), (elements, indices)| {
            let mut state = start(indices.start);
            for (row, index) in elements.chunks_exact_mut(stride).zip(indices) {
                fill(&mut state, index, &mut row[..cols]);
            }
            Ok(())
        })
    }

    /// Creates a matrix by calling `fill` on each row in parallel.
    pub fn from_rows(
        shape: (usize, usize),
        threads: usize,
        fill: impl Fn(usize, &mut [C]) + Sync,
    ) -> Result<Self> {
        let mut matrix = Self::zeros(shape.0, shape.1)?;
        matrix.fill(shape.0, threads, |_| (), |(), index, row| fill(index, row))?;
        Ok(matrix)
    }

    /// A copy of the first `rows` rows.
    pub fn copy_first_rows(&self, rows: usize, threads: usize) -> Result<Self> {
        Self::from_rows((rows, self.cols), threads, |i, row| row.copy_from_slice(self.row(i)))
    }

    /// Keeps only the first `rows` rows.
    pub fn truncated(self, rows: usize) -> Self {
        Self { rows: rows.min(self.rows), ..self }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    fn elements(&self) -> &[C] {
        cast_slice(self.buffer.as_ref())
    }

    fn elements_mut(&mut self) -> &mut [C] {
        cast_slice_mut(self.buffer.as_mut())
    }

    /// One row, without its padding.
    pub fn row(&self, index: usize) -> &[C] {
        &self.padded_row(index)[..self.cols]
    }

    /// Writes the weights of one row to `out`.
    pub fn copy_row(&self, index: usize, out: &mut [f32]) {
        out.iter_mut()
            .zip(self.row(index))
            .for_each(|(to, &element)| *to = element.into() * C::UNIT);
    }

    /// One row with its padding, which kernels require.
    pub fn padded_row(&self, index: usize) -> &[C] {
        &self.elements()[index * self.stride..][..self.stride]
    }

    /// One row with its padding, which must stay zero.
    pub fn padded_row_mut(&mut self, index: usize) -> &mut [C] {
        let stride = self.stride;
        &mut self.elements_mut()[index * stride..][..stride]
    }

    /// Returns a read-only view for kernels.
    #[inline]
    pub fn view(&self) -> MatrixView<'_, C> {
        MatrixView::from_raw_parts(self.elements().as_ptr(), self.shape(), self.stride)
    }

    /// Returns a view that can be copied to many threads, each of which can write through it.
    ///
    /// # Safety
    /// Accesses to one row from different threads are data races. The caller must either prevent
    /// them, or be the Hogwild training that this module's documentation describes, in which no
    /// value that is read from a row is trusted as an index or an address.
    #[inline]
    pub unsafe fn share_unsynchronized(&mut self) -> SharedMatrixView<'_, C> {
        let first = self.elements_mut().as_mut_ptr();
        SharedMatrixView {
            rows: MatrixView::from_raw_parts(first.cast_const(), self.shape(), self.stride),
            overflow_flag: None,
        }
    }
}

impl Matrix {
    /// The identity matrix.
    pub fn identity(size: usize) -> Result<Self> {
        Self::from_rows((size, size), 1, |index, row| row[index] = 1.0)
    }

    /// Returns the dot product of each row with `vector`.
    pub fn multiply_vector(&self, vector: &[f32]) -> Vec<f32> {
        (0..self.rows).map(|index| dot(self.row(index), vector)).collect()
    }

    /// Whether every weight has a magnitude below `bound`. False for NaN.
    pub fn is_within(&self, bound: f32, threads: usize) -> Result<bool> {
        let parts = self.elements()[..self.rows * self.stride].chunks(JOB_BYTES / size_of::<f32>());
        Ok(!parallel::map(threads, parts, |(), part| Ok(are_within(part, bound)))?.contains(&false))
    }
}

/// A matrix with interior mutability. It never gives out references to its elements.
pub struct SharedMatrix {
    rows: SharedMatrixView<'static>,
    _owner: Matrix,
}

impl SharedMatrix {
    /// A matrix of zeros.
    pub fn zeros(rows: usize, cols: usize) -> Result<Self> {
        let mut owner: Matrix = Matrix::zeros(rows, cols)?;
        let first = owner.elements_mut().as_mut_ptr();
        let rows = MatrixView::from_raw_parts(first.cast_const(), (rows, cols), owner.stride);
        Ok(Self { rows: SharedMatrixView { rows, overflow_flag: None }, _owner: owner })
    }

    /// Overwrites row `index` with the first `cols` of `values`.
    ///
    /// # Safety
    /// No other thread may access the row until it has synchronized with the end of this call.
    #[inline]
    pub unsafe fn write_row(&self, index: u32, values: &[f32]) {
        let values = &values[..self.rows.read().cols];
        // SAFETY: `row_pointer` checks `index`, the row has `cols` elements, and the caller owns it.
        unsafe {
            self.rows.row_pointer(index).copy_from_nonoverlapping(values.as_ptr(), values.len())
        }
    }

    /// Returns a view of these rows followed by those of `other`, which must have as many columns.
    #[inline]
    pub fn concatenate<'a>(&'a self, other: &'a Matrix) -> MatrixView<'a> {
        let view = self.rows.read();
        assert_eq!(view.cols, other.cols);
        MatrixView { tail: other.elements().as_ptr(), rows: view.rows + other.rows, ..view }
    }
}

/// A matrix in the layout of a model file: no padding, at any byte offset.
pub struct UnpaddedMatrix {
    bytes: SharedBytes,
    offset: usize,
    rows: usize,
    cols: usize,
    /// A padded copy of the last rows, because kernels read whole vectors.
    tail: Vec<f32>,
    tail_rows: usize,
}

impl UnpaddedMatrix {
    /// Wraps the matrix at `offset`, which must lie inside `bytes`.
    pub fn new(bytes: SharedBytes, offset: usize, (rows, cols): (usize, usize)) -> Self {
        let tail_rows = LANES.div_ceil(cols).min(rows);
        let mut matrix = Self { bytes, offset, rows, cols, tail: Vec::new(), tail_rows };
        let last = &matrix.bytes()[(rows - tail_rows) * cols * size_of::<f32>()..];
        let mut tail = vec![0.0; tail_rows * cols + LANES];
        cast_slice_mut(&mut tail)[..last.len()].copy_from_slice(last);
        matrix.tail = tail;
        matrix
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.cols)
    }

    /// The bytes of all the rows.
    pub fn bytes(&self) -> &[u8] {
        &(*self.bytes).as_ref()[self.offset..][..self.rows * self.cols * size_of::<f32>()]
    }

    /// Copies consecutive rows, from `first` on, into `out`.
    pub fn copy_rows(&self, first: usize, out: &mut [f32]) {
        let (start, len) = (first * self.cols * size_of::<f32>(), size_of_val(out));
        cast_slice_mut(out).copy_from_slice(&self.bytes()[start..][..len]);
    }

    /// Returns a read-only view for kernels.
    #[inline]
    pub fn view(&self) -> MatrixView<'_> {
        MatrixView {
            tail_start: self.rows - self.tail_rows,
            tail: self.tail.as_ptr(),
            ..MatrixView::from_raw_parts(self.bytes().as_ptr().cast(), self.shape(), self.cols)
        }
    }
}

/// A view of a matrix by raw pointers. `compute_stride(cols)` elements are readable from the start
/// of each row, which may be unaligned, and `SCALE_BYTES` bytes before it.
#[derive(Clone, Copy)]
pub struct MatrixView<'a, C = f32> {
    first: *const C,
    /// Rows from this index on are stored at `tail`.
    tail_start: usize,
    tail: *const C,
    rows: usize,
    cols: usize,
    stride: usize,
    owner: PhantomData<&'a [C]>,
}

// SAFETY: the view borrows its elements for 'a, and exposes only raw pointers to them.
unsafe impl<C: Element> Send for MatrixView<'_, C> {}
// SAFETY: as above. Writing requires a view from an unsafe function, which states the contract.
unsafe impl<C: Element> Sync for MatrixView<'_, C> {}

impl<C: Element> MatrixView<'_, C> {
    #[inline(always)]
    pub(super) fn from_raw_parts(
        first: *const C,
        (rows, cols): (usize, usize),
        stride: usize,
    ) -> Self {
        Self { first, tail_start: rows, tail: first, rows, cols, stride, owner: PhantomData }
    }

    /// The number of columns.
    #[inline(always)]
    pub fn cols(&self) -> usize {
        self.cols
    }

    /// The distance between consecutive rows, in elements.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.stride
    }

    /// The bytes of a row, with its padding.
    #[inline(always)]
    pub fn row_bytes(&self) -> usize {
        self.stride * size_of::<C>()
    }

    /// Returns a pointer to row `id`. Panics if `id` is out of range.
    #[inline(always)]
    pub(crate) fn row_pointer(&self, id: u32) -> *const C {
        if (id as usize) < self.tail_start {
            return self.prefetch_address(id);
        }
        assert!((id as usize) < self.rows, "a row id is outside the matrix");
        self.tail.wrapping_add((id as usize - self.tail_start) * self.stride)
    }

    /// Returns the probable address of row `id`, unchecked. It is valid only for prefetching.
    #[inline(always)]
    pub(crate) fn prefetch_address(&self, id: u32) -> *const C {
        self.first.wrapping_add(id as usize * self.stride)
    }
}

/// A view of a [`Matrix`] through which many threads can write.
#[derive(Clone, Copy)]
pub struct SharedMatrixView<'a, C = f32> {
    rows: MatrixView<'a, C>,
    /// Receives the range of the fixed-point weights that are written.
    pub overflow_flag: Option<&'a OverflowFlag>,
}

impl<'a, C: Element> SharedMatrixView<'a, C> {
    /// Returns the same view with an overflow flag.
    pub fn with_overflow_flag(self, overflow_flag: &'a OverflowFlag) -> Self {
        Self { overflow_flag: Some(overflow_flag), ..self }
    }

    /// Returns a read-only view of the same rows.
    #[inline(always)]
    pub fn read(&self) -> MatrixView<'a, C> {
        self.rows
    }

    /// Returns a pointer to row `id`. Panics if `id` is out of range.
    #[inline(always)]
    pub(crate) fn row_pointer(&self, id: u32) -> *mut C {
        self.rows.row_pointer(id).cast_mut()
    }
}
