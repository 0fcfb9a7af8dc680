//! Bindings for reading a stream in blocks of whole lines.

use std::sync::Mutex;

use pyo3::prelude::*;
use pyo3::types::PyIterator;

use crate::error::{Error, Result};
use crate::python::sources::Chunks;
use crate::sys::lock;
use crate::tables::json_output::convert_text_lines;
use crate::text::lines::{self, LineReader};
use crate::text::source::ChunkOptions;

/// An iterator over blocks of whole lines, each of about `block_bytes`.
#[pyclass(frozen, module = "ftrs._core")]
pub struct LineBlocks(Mutex<LineReader>, ChunkOptions);

#[pymethods]
impl LineBlocks {
    #[new]
    fn new(name: &str, chunks: Py<PyIterator>, block_bytes: usize) -> Result<Self> {
        let reader = LineReader::new(name, Chunks::boxed(chunks), false)?;
        Ok(Self(reader.into(), ChunkOptions::for_whole_records(block_bytes.max(1))))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> Result<Option<Lines>> {
        Ok(py.detach(|| lock(&self.0).read_lines(self.1))?.map(Lines))
    }
}

/// One block of whole lines.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Lines(pub(super) lines::Lines);

#[pymethods]
impl Lines {
    /// Returns the number of the first line, and the text.
    fn get_content(&self) -> (u64, &[u8]) {
        (self.0.first_line, &self.0.text)
    }

    /// Returns JSON Lines with each line as the field "text". `name` is the file's.
    fn convert_to_json(&self, py: Python, name: &str) -> Result<Self> {
        py.detach(|| convert_text_lines(&self.0)).map(Self).map_err(|line| {
            Error::Data(format!(
                "line {line} of {name} cannot be decoded. Name the right encoding with encoding= \
                 (-encoding)"
            ))
        })
    }
}
