//! Bindings for JSON Lines and JSON arrays.

use arrow_array::builder::LargeBinaryBuilder;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::lines::Lines;
use super::rows::{NewColumnTuple, convert_malformed_rows, convert_new_columns, render_rows};
use crate::error::{Error, Result, ensure};
use crate::python::column::Column;
use crate::python::named::Serde;
use crate::tables::json::{self, FieldSelection, JsonBlock};
use crate::tables::json_output;

/// One block of JSON Lines.
#[pyclass(frozen, module = "ftrs._core")]
pub struct JsonRows {
    lines: Py<Lines>,
    block: JsonBlock,
}

impl JsonRows {
    fn iter_values(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        let spans = self.block.values.get(column).into_iter().flatten();
        spans.map(|span| &self.lines.get().0.text[span.clone()])
    }
}

#[pymethods]
impl JsonRows {
    #[new]
    fn new(py: Python, lines: Py<Lines>, selection: Serde<FieldSelection>) -> Self {
        Self { block: py.detach(|| JsonBlock::parse(&lines.get().0, &selection.0)), lines }
    }

    fn get_malformed(&self) -> Vec<(u64, &str, &[u8])> {
        convert_malformed_rows(&self.block.malformed)
    }

    fn get_duplicate_key(&self) -> Option<(u64, String)> {
        self.block.duplicate_key.clone()
    }

    fn get_lines(&self) -> &[u64] {
        &self.block.lines
    }

    /// Counts the rows that have none of the selected keys at these indexes, and returns the first.
    fn find_rows_without(&self, columns: Vec<usize>) -> (usize, Option<&[u8]>) {
        let columns: Vec<_> = columns.iter().filter_map(|&x| self.block.values.get(x)).collect();
        let mut rows = (0..self.block.rows.len())
            .filter(|&row| columns.iter().all(|spans| spans[row].is_empty()))
            .peekable();
        let first = rows.peek().map(|&row| &self.lines.get().0.text[self.block.rows[row].clone()]);
        (rows.count(), first)
    }

    fn get_texts(&self, py: Python, column: usize) -> Column {
        py.detach(|| {
            let byte_count = self.iter_values(column).map(<[u8]>::len).sum();
            let mut texts = LargeBinaryBuilder::with_capacity(self.block.rows.len(), byte_count);
            for value in self.iter_values(column) {
                json::decode_text(value, |text| texts.append_option(text));
            }
            Column::from_builder(texts)
        })
    }

    /// Returns the values of one selected key as a JSON array.
    fn get_values(&self, column: usize) -> Vec<u8> {
        let values =
            self.iter_values(column).map(|value| if value.is_empty() { b"null" } else { value });
        [b"[", &*Vec::from_iter(values).join(&b','), b"]"].concat()
    }

    fn render<'py>(
        &self,
        groups: PyReadonlyArray1<'py, i64>,
        new_columns: Vec<NewColumnTuple>,
    ) -> Result<Vec<(i64, Bound<'py, PyBytes>)>> {
        render_rows(groups, new_columns, self.block.rows.len(), |groups, new_columns| {
            self.block.render(&self.lines.get().0.text, groups, new_columns)
        })
    }

    /// Returns the JSON of each row of a nested column.
    #[staticmethod]
    fn encode_items(
        py: Python,
        offsets: PyReadonlyArray1<i64>,
        fields: Vec<NewColumnTuple>,
        item_suffix: &str,
        brackets: [char; 2],
    ) -> Result<Vec<String>> {
        let offsets = Vec::from_iter(offsets.as_array().iter().map(|&offset| offset as usize));
        ensure!(offsets.is_sorted(), Option, "offsets must not decrease");
        let fields = convert_new_columns(fields, offsets.last().copied().unwrap_or(0))?;
        Ok(py.detach(|| json_output::encode_items(&offsets, &fields, item_suffix, brackets)))
    }
}

#[pyfunction]
pub fn convert_json_array(py: Python, name: &str, array: &[u8]) -> Result<Vec<u8>> {
    py.detach(|| json::convert_array_to_lines(array))
        .map_err(|error| Error::Data(format!("{name} is not a valid JSON array: {error}")))
}
