//! Bindings for CSV and TSV.

use std::sync::Mutex;

use arrow_array::builder::LargeBinaryBuilder;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator};

use super::rows::{NewColumnTuple, convert_malformed_rows, render_rows};
use crate::error::Result;
use crate::python::column::Column;
use crate::python::named::Serde;
use crate::python::sources::Chunks;
use crate::sys::lock;
use crate::tables::delimited::{DialectFit, Layout, RowBlock, RowReader};
use crate::tables::records::{Dialect, RecordReader};

/// Reads CSV or TSV from an iterator of UTF-8 chunks.
#[pyclass(frozen, module = "ftrs._core")]
pub struct DelimitedReader(Mutex<RowReader>);

#[pymethods]
impl DelimitedReader {
    #[new]
    fn new(
        py: Python,
        name: String,
        chunks: Py<PyIterator>,
        dialect: Serde<Dialect>,
        first_line: u64,
    ) -> Result<Self> {
        let mut records = RecordReader::new(name, Chunks::boxed(chunks), dialect.0);
        py.detach(|| records.skip_to_line(first_line))?;
        Ok(Self(RowReader::new(records).into()))
    }

    /// Returns the next record's line, cells, source and syntax error.
    fn read_record(
        &self,
        py: Python,
    ) -> Result<Option<(u64, Vec<String>, Vec<u8>, Option<&'static str>)>> {
        py.detach(|| {
            let records = &mut lock(&self.0).records;
            Ok(records.advance()?.then(|| {
                let record = &records.record;
                let cells =
                    record.iter_fields().map(|x| String::from_utf8_lossy(x).into()).collect();
                (record.line, cells, records.get_source().into(), record.syntax_error)
            }))
        })
    }

    fn read_block(
        &self,
        py: Python,
        layout: Serde<Layout>,
        block_bytes: usize,
    ) -> Result<Option<DelimitedRows>> {
        Ok(py.detach(|| lock(&self.0).read_block(&layout.0, block_bytes))?.map(DelimitedRows))
    }

    fn measure_fit(&self, py: Python, column_count: usize) -> Result<Serde<DialectFit>> {
        py.detach(|| lock(&self.0).measure_fit(column_count)).map(Serde)
    }
}

/// One block of CSV or TSV.
#[pyclass(frozen, module = "ftrs._core")]
pub struct DelimitedRows(RowBlock);

impl DelimitedRows {
    fn iter_cells(&self, column: usize) -> impl Iterator<Item = &[u8]> {
        self.0.columns.get(column).into_iter().flat_map(|cells| cells.iter())
    }
}

#[pymethods]
impl DelimitedRows {
    fn get_malformed(&self) -> Vec<(u64, &str, &[u8])> {
        convert_malformed_rows(&self.0.malformed)
    }

    fn get_lines(&self) -> &[u64] {
        &self.0.lines
    }

    fn is_unterminated(&self) -> bool {
        self.0.is_unterminated
    }

    fn get_texts(&self, py: Python, column: usize) -> Column {
        py.detach(|| {
            let byte_count = self.iter_cells(column).map(<[u8]>::len).sum();
            let mut texts = LargeBinaryBuilder::with_capacity(self.0.lines.len(), byte_count);
            self.iter_cells(column).for_each(|cell| texts.append_value(cell));
            Column::from_builder(texts)
        })
    }

    fn get_cells(&self, column: usize) -> Vec<std::borrow::Cow<'_, str>> {
        self.iter_cells(column).map(String::from_utf8_lossy).collect()
    }

    fn render<'py>(
        &self,
        groups: PyReadonlyArray1<'py, i64>,
        new_columns: Vec<NewColumnTuple>,
        delimiter: u8,
        terminator: &[u8],
    ) -> Result<Vec<(i64, Bound<'py, PyBytes>)>> {
        render_rows(groups, new_columns, self.0.lines.len(), |groups, new_columns| {
            self.0.render(groups, new_columns, delimiter, terminator)
        })
    }
}
