//! A model's weight matrix, in any of its representations.

use std::sync::Arc;

use bytemuck::cast_slice_mut;

use super::codebook::QuantizedMatrix;
use crate::error::Result;
use crate::kernel::int8::Int8Matrix;
use crate::kernel::matrix::{Matrix, UnpaddedMatrix};
use crate::kernel::ragged::RaggedArray;
use crate::kernel::rowset::RowSet;
use crate::kernel::{
    FixedPoint16, LANES, SumMode, add_scaled, dot_rows_batch, padded, squared_norm, sum_rows,
    vectorized,
};
use crate::sys::memory::Buffer;
use crate::sys::parallel;

/// The maximum number of vectors in a basis.
pub const MAX_BASIS_SIZE: usize = 128;
/// Rows in one job of a parallel pass.
const ROWS_PER_JOB: usize = 4096;

/// The representation of the stored rows.
pub enum Storage {
    /// Padded floats, as training produces them.
    Padded(Matrix),
    /// Padded 16-bit fixed point.
    FixedPoint(Matrix<FixedPoint16>),
    /// Unpadded floats, borrowed from a file's bytes.
    Unpadded(UnpaddedMatrix),
    /// 8-bit rows with one scale each.
    Int8(Int8Matrix),
    /// Product-quantized.
    Quantized(QuantizedMatrix),
}

impl Storage {
    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Padded(matrix) => matrix.shape(),
            Self::FixedPoint(matrix) => matrix.shape(),
            Self::Unpadded(matrix) => matrix.shape(),
            Self::Int8(matrix) => matrix.shape(),
            Self::Quantized(quantized) => quantized.shape(),
        }
    }

    fn copy_row(&self, row: usize, out: &mut [f32]) {
        match self {
            Self::Padded(matrix) => matrix.copy_row(row, out),
            Self::FixedPoint(matrix) => matrix.copy_row(row, out),
            Self::Unpadded(matrix) => matrix.copy_rows(row, out),
            Self::Int8(matrix) => matrix.copy_row(row, out),
            Self::Quantized(quantized) => quantized.copy_row(row, out),
        }
    }
}

/// A matrix that may be sparse. Rows that are not stored are zero.
#[derive(Clone)]
pub struct Weights {
    storage: Arc<Storage>,
    stored_rows: Option<Arc<RowSet>>,
    rows: usize,
    /// If set, a stored row holds coordinates in this basis.
    basis: Option<Arc<Matrix>>,
    /// If set, this vector is added to every row, including those that are not stored.
    row_offset: Option<Arc<[f32]>>,
}

impl From<Storage> for Weights {
    fn from(storage: Storage) -> Self {
        Self {
            rows: storage.shape().0,
            storage: Arc::new(storage),
            stored_rows: None,
            basis: None,
            row_offset: None,
        }
    }
}

impl From<Matrix> for Weights {
    fn from(matrix: Matrix) -> Self {
        Storage::Padded(matrix).into()
    }
}

impl Weights {
    /// Creates a matrix of `rows` rows, of which `storage` holds the members of `stored`.
    pub fn sparse(storage: Storage, stored: RowSet, rows: usize) -> Self {
        Self {
            stored_rows: (stored.size() < rows).then(|| Arc::new(stored)),
            rows,
            ..storage.into()
        }
    }

    /// Interprets the stored rows as coordinates in `basis`.
    pub fn with_basis(self, basis: Option<Arc<Matrix>>) -> Self {
        Self { basis, ..self }
    }

    /// Returns a matrix with `row` added to every row. The storage is shared.
    pub fn with_row_offset(&self, row: &[f32]) -> Self {
        let mut sum =
            self.row_offset.as_deref().map_or_else(|| vec![0.0; self.shape().1], <[f32]>::to_vec);
        add_scaled(&mut sum, 1.0, row);
        Self { row_offset: sum.iter().any(|&x| x != 0.0).then(|| sum.into()), ..self.clone() }
    }

    /// Returns the stored rows. Panics unless they are padded floats and not shared.
    pub fn stored_mut(&mut self) -> &mut Matrix {
        match Arc::get_mut(&mut self.storage) {
            Some(Storage::Padded(matrix)) => matrix,
            _ => panic!("the storage is shared, or is not a padded float matrix"),
        }
    }

    /// Returns the stored rows, if they are padded floats and not shared.
    pub fn into_matrix(self) -> Option<Matrix> {
        if let Storage::Padded(matrix) = Arc::into_inner(self.storage)? {
            Some(matrix)
        } else {
            None
        }
    }

    /// Rows and columns.
    #[inline]
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.basis.as_ref().map_or(self.storage.shape(), |basis| basis.shape()).1)
    }

    /// The shape of the storage.
    pub fn stored_shape(&self) -> (usize, usize) {
        self.storage.shape()
    }

    /// Calls `produce` to write a stored row or a sum of them, and expands it from the basis into
    /// `out`.
    #[inline]
    fn expand(&self, out: &mut [f32], produce: impl FnOnce(&mut [f32])) {
        let Some(basis) = &self.basis else { return produce(out) };
        let mut coefficients = [0.0; MAX_BASIS_SIZE];
        produce(&mut coefficients[..basis.shape().0]);
        out.fill(0.0);
        vectorized!(_ => for (index, factor) in coefficients[..basis.shape().0].iter().enumerate() {
            out.iter_mut().zip(basis.row(index)).for_each(|(to, from)| *to += factor * from);
        });
    }

    /// Returns the storage, if it equals the matrix: dense, with no basis and no offset.
    pub fn as_plain_storage(&self) -> Option<&Storage> {
        (self.stored_rows.is_none() && self.basis.is_none() && self.row_offset.is_none())
            .then_some(&self.storage)
    }

    /// Whether the matrix is product-quantized.
    pub fn is_quantized(&self) -> bool {
        matches!(*self.storage, Storage::Quantized(_))
    }

    /// Returns the stored rows, if they have 8 bits.
    pub fn as_int8(&self) -> Option<&Int8Matrix> {
        if let Storage::Int8(matrix) = &*self.storage { Some(matrix) } else { None }
    }

    /// Copies one row into `out`, which is as long as a row.
    pub fn copy_row(&self, row: usize, out: &mut [f32]) {
        match self.stored_rows.as_ref().map_or(Some(row), |stored| stored.rank(row as u32)) {
            Some(row) => self.expand(out, |out| self.storage.copy_row(row, out)),
            None => out.fill(0.0),
        }
        if let Some(offset) = &self.row_offset {
            add_scaled(out, 1.0, offset);
        }
    }

    /// Copies consecutive rows, from `first` on, into `out`.
    pub fn copy_rows(&self, first: usize, out: &mut [f32]) {
        match self.as_plain_storage() {
            Some(Storage::Unpadded(matrix)) => matrix.copy_rows(first, out),
            _ => (out.chunks_exact_mut(self.shape().1).zip(first..))
                .for_each(|(out, row)| self.copy_row(row, out)),
        }
    }

    /// Copies the first rows into `out`.
    pub fn copy_into(&self, out: &mut [f32], threads: usize) -> Result<()> {
        // A job covers whole huge pages, which two threads would otherwise both zero.
        const FLOATS_PER_JOB: usize = 2 << 20;
        let step = FLOATS_PER_JOB.div_ceil(self.shape().1);
        parallel::for_each(
            threads,
            out.chunks_mut(step * self.shape().1).enumerate(),
            |(), (job, part)| {
                self.copy_rows(job * step, part);
                Ok(())
            },
        )
    }

    /// Sets the padded `out` to `scale` times the sum of `rows`, whose contents are overwritten.
    #[inline]
    pub fn sum_rows(&self, rows: &mut Vec<u32>, scale: f32, out: &mut [f32]) {
        let count = rows.len();
        self.stored_rows.iter().for_each(|stored| stored.map_to_ranks(rows, 0));
        self.sum_stored(rows, rows.len(), count, scale, out);
    }

    /// Replaces row ids by indices into the storage, and removes those that are not stored.
    #[inline]
    pub fn map_to_stored_rows(&self, lists: &mut RaggedArray) {
        self.stored_rows.iter().for_each(|stored| stored.map_lists_to_ranks(lists));
    }

    /// Sums the first `len` of `stored_ids`, and prefetches the later ones. `count` is the number
    /// of rows including those that are not stored.
    #[inline]
    pub fn sum_stored(
        &self,
        stored_ids: &[u32],
        len: usize,
        count: usize,
        scale: f32,
        out: &mut [f32],
    ) {
        let (rows, mode) = (&stored_ids[..len], SumMode::PrefetchAhead(stored_ids));
        self.expand(out, |out| match &*self.storage {
            Storage::Padded(matrix) => sum_rows(matrix.view(), rows, mode, scale, out),
            Storage::FixedPoint(matrix) => sum_rows(matrix.view(), rows, mode, scale, out),
            Storage::Unpadded(matrix) => sum_rows(matrix.view(), rows, mode, scale, out),
            Storage::Int8(matrix) => sum_rows(matrix.view(), rows, mode, scale, out),
            Storage::Quantized(quantized) => quantized.sum_rows(rows, scale, out),
        });
        if let Some(offset) = &self.row_offset {
            add_scaled(out, scale * count as f32, offset);
        }
    }

    /// Returns a dense, padded copy.
    pub fn to_matrix(&self, threads: usize) -> Result<Matrix> {
        Matrix::from_rows(self.shape(), threads, |row, out| self.copy_row(row, out))
    }

    /// Returns the Euclidean norm of each row.
    pub fn compute_norms(&self, threads: usize) -> Result<Vec<f32>> {
        let mut norms = vec![0.0; self.rows];
        parallel::for_each(
            threads,
            norms.chunks_mut(ROWS_PER_JOB).enumerate(),
            |(), (job, norms)| {
                let mut values = vec![0.0; self.shape().1];
                for (norm, row) in norms.iter_mut().zip(job * ROWS_PER_JOB..) {
                    if self.row_offset.is_some()
                        || self.stored_rows.as_ref().is_none_or(|x| x.rank(row as u32).is_some())
                    {
                        self.copy_row(row, &mut values);
                        *norm = squared_norm(&values).sqrt();
                    }
                }
                Ok(())
            },
        )?;
        Ok(norms)
    }

    /// Returns `self × othersᵀ`.
    pub fn multiply_by_transpose(&self, others: &Matrix, threads: usize) -> Result<Self> {
        if let Some(offset) = &self.row_offset {
            return Ok(Self { row_offset: None, ..self.clone() }
                .multiply_by_transpose(others, threads)?
                .with_row_offset(&others.multiply_vector(offset)));
        }
        if let Some(basis) = &self.basis {
            let projected = Self::from(others.copy_first_rows(others.shape().0, 1)?)
                .multiply_by_transpose(basis, 1)?;
            return self
                .clone()
                .with_basis(None)
                .multiply_by_transpose(&projected.to_matrix(1)?, threads);
        }
        let ((stored_rows, dim), cols) = (self.storage.shape(), others.shape().0);
        let mut buffer = Buffer::zeroed(stored_rows * cols * size_of::<f32>())?;
        let mut vectors = vec![0.0; cols * padded(dim)];
        vectors
            .chunks_exact_mut(padded(dim))
            .enumerate()
            .for_each(|(i, to)| to[..dim].copy_from_slice(others.row(i)));
        let parts = cast_slice_mut::<u8, f32>(buffer.as_mut()).chunks_mut(ROWS_PER_JOB * cols);
        parallel::for_each(
            threads,
            parts.zip(parallel::split_range(stored_rows, ROWS_PER_JOB)),
            |(), (part, job)| {
                let decoded;
                let (rows, first) = match &*self.storage {
                    Storage::Padded(matrix) => (matrix.view(), job.start),
                    Storage::Unpadded(matrix) => (matrix.view(), job.start),
                    other => {
                        decoded = Matrix::from_rows((job.len(), dim), 1, |i, out| {
                            other.copy_row(job.start + i, out)
                        })?;
                        (decoded.view(), 0)
                    }
                };
                // A block of rows stays in cache while it is multiplied by all the vectors.
                let mut products = vec![0.0; LANES * cols];
                for (out, first) in
                    part.chunks_mut(LANES * cols).zip((first as u32..).step_by(LANES))
                {
                    let ids: [u32; LANES] = std::array::from_fn(|i| first + i as u32);
                    dot_rows_batch(rows, &ids[..out.len() / cols], &vectors, cols, &mut products);
                    for (row, out) in out.chunks_exact_mut(cols).enumerate() {
                        out.iter_mut()
                            .enumerate()
                            .for_each(|(col, to)| *to = products[col * LANES + row]);
                    }
                }
                Ok(())
            },
        )?;
        let storage = Arc::new(Storage::Unpadded(UnpaddedMatrix::new(
            Arc::new(buffer),
            0,
            (stored_rows, cols),
        )));
        Ok(Self {
            storage,
            stored_rows: self.stored_rows.clone(),
            rows: self.rows,
            basis: None,
            row_offset: None,
        })
    }
}
