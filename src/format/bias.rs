//! Encodes a classifier's bias into its matrices, and decodes it.
//!
//! fastText's format has no bias. So one vector, the offset, is added to every input row, and thus
//! to every hidden vector. Its product with an output row is that row's bias. In a trained model
//! the offset is the last unit vector, and the last column of the output matrix is the bias.
//!
//! The row of `</s>` contains the offset `pseudo_count` more times. That cancels the calibration's
//! factor `n / (n + pseudo_count)` for the bias, so other readers rank the labels as ftrs does.
//!
//! A [`Model`] always holds the encoded matrices. Mapped and quantized ones cannot be rewritten,
//! and prediction gets the bias from them at no cost.

use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::{add_scaled, dot, squared_norm};
use crate::model::Model;
use crate::model::weights::Weights;

/// The number of trailing columns that [`encode_bias`] needs.
pub const BIAS_COLUMN_COUNT: usize = 1;

/// Adds `bias`, which has a value for each output row, to a model whose last column is zero. If
/// the matrices have a basis, its last vector must be the last unit vector.
pub fn encode_bias(mut model: Model, bias: &[f32]) -> Model {
    let (output, dim) = (model.output.stored_mut(), model.options.dim);
    let column = output.shape().1 - 1;
    bias.iter().enumerate().for_each(|(row, &value)| output.padded_row_mut(row)[column] = value);
    model.appendix.bias_offset = Some((1..=dim).map(|column| f32::from(column == dim)).collect());
    restore_bias(model)
}

/// Encodes the bias again into a model whose input rows come from a [`DecodedModel`].
pub fn restore_bias(mut model: Model) -> Model {
    let pseudo_count = get_pseudo_count(&model);
    if let Some(offset) = &model.appendix.bias_offset {
        if let Some(eos) = model.dict.eos_id() {
            let input = model.input.stored_mut();
            let coordinates = &offset[offset.len() - input.shape().1..];
            add_scaled(input.padded_row_mut(eos as usize), pseudo_count, coordinates);
        }
        model.input = model.input.with_row_offset(offset);
    }
    model
}

/// Returns `model` with `output`, and with its input matrix multiplied by `projectionᵀ`.
pub fn project_input(
    model: &Model,
    projection: &Matrix,
    output: Weights,
    threads: usize,
) -> Result<Model> {
    model.ensure_not_int8("folded or reduced")?;
    let input = model.input.multiply_by_transpose(projection, threads)?;
    let mut projected = model.with_matrices(input, output)?;
    projected.appendix.bias_offset =
        model.appendix.bias_offset.as_ref().map(|offset| projection.multiply_vector(offset));
    Ok(projected)
}

/// Returns the number of leading columns that hold learned weights, and no part of the bias.
pub fn count_weight_columns(model: &Model) -> usize {
    match model.appendix.bias_offset.as_deref() {
        Some([leading @ .., _]) if !leading.is_empty() && leading.iter().all(|&x| x == 0.0) => {
            leading.len()
        }
        _ => model.options.dim,
    }
}

fn get_pseudo_count(model: &Model) -> f32 {
    model.appendix.calibration.as_ref().map_or(0.0, |calibration| calibration.pseudo_count)
}

/// A view of a model in which the bias is separate from the input rows.
pub struct DecodedModel<'m> {
    model: &'m Model,
    /// Empty if the model has no bias.
    offset: &'m [f32],
    eos_id: Option<u32>,
    /// The input matrix minus the offset.
    input: Weights,
}

impl<'m> DecodedModel<'m> {
    /// Creates the view, without copying a matrix.
    pub fn new(model: &'m Model) -> Self {
        let offset = model.appendix.bias_offset.as_deref().unwrap_or_default();
        let input = model.input.with_row_offset(&Vec::from_iter(offset.iter().map(|x| -x)));
        Self { model, offset, eos_id: model.dict.eos_id(), input }
    }

    /// Copies the input row of the feature `id`, without the bias.
    pub fn copy_input_row(&self, id: u32, row: &mut [f32]) {
        self.input.copy_row(id as usize, row);
        if Some(id) == self.eos_id {
            add_scaled(row, -get_pseudo_count(self.model), self.offset);
        }
    }

    /// Returns the Euclidean norm of each input row, without the bias.
    pub fn compute_input_norms(&self, threads: usize) -> Result<Vec<f32>> {
        let (mut norms, mut row) =
            (self.input.compute_norms(threads)?, vec![0.0; self.model.options.dim]);
        if let Some(eos) = self.eos_id {
            self.copy_input_row(eos, &mut row);
            norms[eos as usize] = squared_norm(&row).sqrt();
        }
        Ok(norms)
    }

    /// Returns the bias of `output_row` for a text with these features, before calibration.
    pub fn compute_bias(&self, output_row: &[f32], feature_ids: &[u32]) -> f32 {
        let eos_count = feature_ids.iter().filter(|&&id| Some(id) == self.eos_id).count();
        let eos_fraction = eos_count as f32 / feature_ids.len().max(1) as f32;
        dot(output_row, self.offset) * (1.0 + get_pseudo_count(self.model) * eos_fraction)
    }
}

/// An equivalent encoding for quantization, whose errors would dominate a column of ones among
/// columns of larger values.
pub struct RescaledModel<'m> {
    model: &'m Model,
    /// The factor on the last column of the input matrix, and the divisor of the output matrix's.
    factor: f32,
}

impl<'m> RescaledModel<'m> {
    /// Scales the encoding to input rows whose mean norm is `mean_norm`.
    pub fn new(model: &'m Model, mean_norm: f32) -> Self {
        let has_bias_column = count_weight_columns(model) < model.options.dim;
        Self { model, factor: if has_bias_column { (mean_norm / 2.0).max(1.0) } else { 1.0 } }
    }

    /// Copies an encoded input row.
    pub fn copy_input_row(&self, index: usize, row: &mut [f32]) {
        self.model.input.copy_row(index, row);
        row[self.model.options.dim - 1] *= self.factor;
    }

    /// Copies an encoded output row.
    pub fn copy_output_row(&self, index: usize, row: &mut [f32]) {
        self.model.output.copy_row(index, row);
        row[self.model.options.dim - 1] *= 1.0 / self.factor;
    }

    /// Returns the model with matrices that approximate those rows.
    pub fn with_matrices(&self, input: Weights, output: Weights) -> Result<Model> {
        let mut model = self.model.with_matrices(input, output)?;
        if let Some([.., last]) = model.appendix.bias_offset.as_deref_mut() {
            *last *= self.factor;
        }
        Ok(model)
    }
}
