//! Borrows the bytes of Python strings, and of columns of strings.

use std::ops::{Deref, Range};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::LargeBinaryBuilder;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::types::{PyFloat, PyString};

use super::arrow;
use super::errors::DataError;
use crate::model::predict::Text;
use crate::text::lines::MAX_LINE_BYTES;

/// The bytes of a `str` or a `bytes`, which it keeps alive.
pub enum Utf8 {
    Str(PyBackedStr),
    Bytes(PyBackedBytes),
}

impl Deref for Utf8 {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Str(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl<'py> FromPyObject<'_, 'py> for Utf8 {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        let text = if let Ok(text) = object.cast::<PyString>() {
            // Lone surrogates come from tokens that were not UTF-8, and from truncated JSON strings.
            let encode = |errors| text.call_method1("encode", ("utf-8", errors));
            match PyBackedStr::try_from(text.to_owned()) {
                Ok(text) => Self::Str(text),
                Err(_) => Self::Bytes(
                    encode("surrogateescape").or_else(|_| encode("surrogatepass"))?.extract()?,
                ),
            }
        } else if let Ok(bytes) = object.extract() {
            Self::Bytes(bytes)
        } else {
            return Err(PyTypeError::new_err(format!(
                "a text must be str or bytes, not {}",
                object.get_type().name()?
            )));
        };
        check_length(&text)?;
        Ok(text)
    }
}

#[inline]
fn check_length(text: &[u8]) -> PyResult<()> {
    if text.len() > MAX_LINE_BYTES {
        return Err(DataError::new_err(format!(
            "a text is over the limit of {} MB; split it",
            MAX_LINE_BYTES >> 20
        )));
    }
    Ok(())
}

/// Whether `object` is `None`, NaN or `pandas.NA`.
fn is_null(object: &Bound<PyAny>) -> bool {
    object.is_none()
        || object.cast::<PyFloat>().is_ok_and(|number| number.value().is_nan())
        || object.get_type().name().is_ok_and(|name| name == "NAType")
}

/// Nullable texts that can be read without the GIL.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Column {
    /// At most one of `objects` and `chunks` is non-empty.
    objects: Vec<Option<Utf8>>,
    chunks: Vec<ArrayRef>,
}

impl Column {
    /// Creates a column of the values in `texts`.
    pub fn from_builder(mut texts: LargeBinaryBuilder) -> Self {
        Self { objects: Vec::new(), chunks: vec![Arc::new(texts.finish())] }
    }

    /// Returns the number of rows.
    pub fn len(&self) -> usize {
        self.objects.len() + self.chunks.iter().map(|chunk| chunk.len()).sum::<usize>()
    }

    /// Returns the texts in `rows`.
    pub fn get_texts(&self, rows: Range<usize>) -> PyResult<Vec<Text<'_>>> {
        let objects = self.objects.get(rows.clone()).unwrap_or_default();
        let (mut texts, mut chunk_start) = (objects.iter().map(Option::as_deref).collect(), 0);
        for chunk in &self.chunks {
            let to_index = |row: usize| row.saturating_sub(chunk_start).min(chunk.len());
            arrow::append_texts(chunk, to_index(rows.start)..to_index(rows.end), &mut texts)?;
            chunk_start += chunk.len();
        }
        texts.iter().flatten().try_for_each(|text| check_length(text))?;
        Ok(texts)
    }

    /// Returns the texts of all rows.
    pub fn all(&self) -> PyResult<Vec<Text<'_>>> {
        self.get_texts(0..self.len())
    }
}

#[pymethods]
impl Column {
    #[new]
    fn new(texts: &Bound<PyAny>, first_row: usize) -> PyResult<Self> {
        let convert = |(item, row): (PyResult<Bound<PyAny>>, usize)| {
            let item = item?;
            match item.extract::<Utf8>() {
                Ok(text) => Ok(Some(text)),
                Err(_) if is_null(&item) => Ok(None),
                Err(error) => Err(PyErr::from_type(
                    error.get_type(item.py()),
                    format!("row {row}: {}", error.value(item.py())),
                )),
            }
        };
        let objects = texts.try_iter()?.zip(first_row..).map(convert).collect::<PyResult<_>>()?;
        Ok(Self { objects, chunks: Vec::new() })
    }

    #[staticmethod]
    fn from_arrow(column: &Bound<PyAny>) -> PyResult<Self> {
        Ok(Self { objects: Vec::new(), chunks: arrow::import_chunks(column)? })
    }

    /// Joins each row's texts in `columns` with spaces. A row is null if all its texts are.
    #[staticmethod]
    fn join(columns: Vec<PyRef<Self>>) -> PyResult<Self> {
        let columns = columns.iter().map(|column| column.all()).collect::<PyResult<Vec<_>>>()?;
        let mut texts = LargeBinaryBuilder::new();
        for row in 0..columns.iter().map(Vec::len).max().unwrap_or(0) {
            let parts: Vec<_> = columns.iter().filter_map(|column| *column.get(row)?).collect();
            texts.append_option((!parts.is_empty()).then(|| parts.join(&b' ')));
        }
        Ok(Self::from_builder(texts))
    }

    /// Returns a copy of these rows.
    fn take(&self, rows: Vec<usize>) -> PyResult<Self> {
        let (all, mut texts) = (self.all()?, LargeBinaryBuilder::new());
        rows.iter().for_each(|&row| texts.append_option(all.get(row).copied().flatten()));
        Ok(Self::from_builder(texts))
    }

    /// Returns the indices of the rows that are null or only white space.
    fn find_blank_rows(&self) -> PyResult<Vec<usize>> {
        let texts = self.all()?;
        Ok((0..texts.len())
            .filter(|&row| texts[row].unwrap_or_default().trim_ascii_start().is_empty())
            .collect())
    }

    fn __len__(&self) -> usize {
        self.len()
    }
}
