//! Rounds a model's input rows to 8 bits, in memory or while its file is read.

use crate::error::{Result, ensure};
use crate::kernel::add_scaled;
use crate::kernel::int8::Int8Matrix;
use crate::model::Model;
use crate::model::appendix::Appendix;
use crate::model::weights::{Storage, Weights};

impl Model {
    /// Returns the model with its input rows rounded to 8 bits, with one scale per row. It takes
    /// about a quarter of the memory, and cannot be saved. A quantized model is returned unchanged.
    pub fn with_int8_rows(self, threads: usize) -> Result<Self> {
        if self.input.is_quantized() || self.input.as_int8().is_some() {
            return Ok(self);
        }
        let input = round_input(self.input.shape(), &self.appendix, threads, |first, out| {
            self.input.copy_rows(first, out);
            Ok(())
        })?;
        self.with_matrices(input, self.output.clone())
    }

    /// Fails if the input rows are rounded to 8 bits. `operation` is a past participle.
    pub(crate) fn ensure_not_int8(&self, operation: &str) -> Result<()> {
        ensure!(
            self.input.as_int8().is_none(),
            Option,
            "a model loaded with dtype='int8' cannot be {operation}, since the result would be \
             less precise than the original file; load it without dtype"
        );
        Ok(())
    }
}

/// Rounds the input matrix that `read_rows` reads. The bias offset is subtracted first and stays a
/// float vector: it would otherwise set the scale of every small row.
pub(super) fn round_input(
    shape: (usize, usize),
    appendix: &Appendix,
    threads: usize,
    read_rows: impl Fn(usize, &mut [f32]) -> Result<()> + Sync,
) -> Result<Weights> {
    let matrix = Int8Matrix::from_floats(shape, threads, |first, out| {
        read_rows(first, out)?;
        if let Some(offset) = &appendix.bias_offset {
            out.chunks_exact_mut(shape.1).for_each(|row| add_scaled(row, -1.0, offset));
        }
        Ok(())
    })?;
    Ok(add_bias_offset(Storage::Int8(matrix).into(), appendix))
}

/// Adds the offset that [`round_input`] subtracts.
pub(super) fn add_bias_offset(input: Weights, appendix: &Appendix) -> Weights {
    input.with_row_offset(appendix.bias_offset.as_deref().unwrap_or_default())
}
