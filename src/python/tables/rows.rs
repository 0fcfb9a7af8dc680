//! Converts the arguments and results that the text formats share.

use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::{Result, ensure};
use crate::tables::rows::{MalformedRow, NewColumn, RenderedRows};

/// The fields of a [`NewColumn`].
pub type NewColumnTuple<'py> = (String, PyReadonlyArray1<'py, f64>, Option<Vec<String>>, bool);

/// Converts new columns, and checks that each has one valid value per row.
pub fn convert_new_columns(
    new_columns: Vec<NewColumnTuple>,
    row_count: usize,
) -> Result<Vec<NewColumn>> {
    let convert = |(prefix, values, categories, is_integer): NewColumnTuple| {
        let values = values.as_array().to_vec();
        let is_index =
            |x: &f64| categories.as_ref().is_none_or(|all| x.is_nan() || *x < all.len() as f64);
        let is_valid = values.len() == row_count && values.iter().all(is_index);
        ensure!(is_valid, Option, "a new column needs {row_count} valid values");
        Ok(NewColumn { prefix, values, categories, is_integer })
    };
    new_columns.into_iter().map(convert).collect()
}

/// Converts the arguments of a block's `render`, calls it without the GIL, and returns the bytes of
/// each output.
pub fn render_rows<'py>(
    groups: PyReadonlyArray1<'py, i64>,
    new_columns: Vec<NewColumnTuple>,
    row_count: usize,
    render: impl FnOnce(&[i64], &[NewColumn]) -> RenderedRows + Send,
) -> Result<Vec<(i64, Bound<'py, PyBytes>)>> {
    let (py, groups) = (groups.py(), groups.as_array().to_vec());
    ensure!(groups.len() == row_count, Option, "groups needs {row_count} values");
    let new_columns = convert_new_columns(new_columns, row_count)?;
    let RenderedRows { bytes, outputs } = py.detach(|| render(&groups, &new_columns));
    Ok(outputs.into_iter().map(|(group, span)| (group, PyBytes::new(py, &bytes[span]))).collect())
}

pub fn convert_malformed_rows(rows: &[MalformedRow]) -> Vec<(u64, &str, &[u8])> {
    rows.iter().map(|row| (row.line, &*row.reason, &*row.text)).collect()
}
