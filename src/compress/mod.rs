//! Makes a trained model smaller: by folding, projection, pruning and quantization.

#[cfg(feature = "full")]
pub mod prune;
#[cfg(feature = "full")]
pub mod quantize;

use crate::error::{Result, ensure};
use crate::format::bias::project_input;
use crate::kernel::matrix::Matrix;
use crate::model::Model;

impl Model {
    /// Returns an equivalent classifier whose `dim` is the number of labels, by multiplying the
    /// input matrix by the output matrix.
    pub fn fold(&self, threads: usize) -> Result<Self> {
        self.ensure_supervised()?;
        let (labels, dim) = (self.dict.label_count(), self.options.dim);
        ensure!(
            self.dict.pruned.is_none(),
            Option,
            "a pruned model cannot be folded, since only a quantized file can hold its index; \
             fold first and quantize afterwards"
        );
        ensure!(labels <= dim, Option, "folding would raise dim from {dim} to the {labels} labels");
        let identity = Matrix::identity(labels)?.into();
        project_input(self, &self.output.to_matrix(threads)?, identity, threads)
    }

    /// Returns the model with both matrices multiplied by the transpose of `components`.
    pub(crate) fn project(&self, components: &Matrix, threads: usize) -> Result<Self> {
        let (dim, columns) = (self.options.dim, components.shape().1);
        ensure!(columns == dim, Option, "components must have dim={dim} columns, not {columns}");
        let output = self.output.multiply_by_transpose(components, threads)?;
        project_input(self, components, output, threads)
    }
}
