//! The weights of a run. Each matrix ends with the workers' replicas of its hot rows.

use crate::error::{Error, Result};
use crate::kernel::FixedPoint16;
use crate::kernel::matrix::Matrix;
use crate::model::weights::Storage;

/// A weight of this magnitude means that training has diverged.
pub const DIVERGENCE_LIMIT: f32 = 1e6;
pub const DIVERGENCE_ERROR: Error = Error::NotFinite("Training diverged; lower lr.");

/// The input and the output matrix.
pub struct Matrices {
    pub input: InputMatrix,
    pub output: Matrix,
}

/// The input matrix, in either of its element types.
pub enum InputMatrix {
    Float(Matrix),
    /// Halves the memory traffic of a large matrix, for as long as no weight is near overflow.
    FixedPoint(Matrix<FixedPoint16>),
}

impl InputMatrix {
    /// Converts the matrix to floats if necessary, and returns it.
    pub fn convert_to_float(&mut self, threads: usize) -> Result<&mut Matrix> {
        if let Self::FixedPoint(matrix) = self {
            let copy_row = |index, row: &mut [f32]| matrix.copy_row(index, row);
            *self = Self::Float(Matrix::from_rows(matrix.shape(), threads, copy_row)?);
        }
        let Self::Float(matrix) = self else { unreachable!("the matrix was converted above") };
        Ok(matrix)
    }

    /// Returns the first `row_count` rows as a model's storage.
    pub fn into_storage(self, row_count: usize, threads: usize) -> Result<Storage> {
        match self {
            Self::FixedPoint(matrix) => Ok(Storage::FixedPoint(matrix.truncated(row_count))),
            Self::Float(matrix) => {
                let matrix = matrix.truncated(row_count);
                let is_valid = matrix.is_within(DIVERGENCE_LIMIT, threads)?;
                is_valid.then_some(Storage::Padded(matrix)).ok_or(DIVERGENCE_ERROR)
            }
        }
    }
}

impl Matrices {
    /// Copies both matrices in parallel.
    pub fn try_clone(&self, threads: usize) -> Result<Self> {
        let input = match &self.input {
            InputMatrix::Float(x) => InputMatrix::Float(x.copy_first_rows(x.shape().0, threads)?),
            InputMatrix::FixedPoint(x) => {
                InputMatrix::FixedPoint(x.copy_first_rows(x.shape().0, threads)?)
            }
        };
        Ok(Self { input, output: self.output.copy_first_rows(self.output.shape().0, threads)? })
    }
}
