//! Adapts Python's byte iterators and text columns to sources of records.

use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyIterator};

use super::column::{Column, Utf8};
use super::named::Serde;
use crate::error::{IoContext, Result, ensure};
use crate::sys::lock;
use crate::tables::records::BOM;
use crate::text::compression::{self, ByteStream};
use crate::text::source::{Batch, Chunk, ChunkOptions, Reader, Record, Source};

/// Acquires the GIL, and returns the next item of `iterator`.
fn read_next_item<T>(
    iterator: &Py<PyIterator>,
    convert: fn(&Bound<PyAny>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    Python::attach(|py| {
        py.check_signals()?;
        iterator.bind(py).clone().next().map(|item| convert(&item?)).transpose()
    })
}

/// The fields of `Stream` in `ftrs._input.stream`.
#[derive(FromPyObject)]
struct Stream {
    name: String,
    parts: Py<PyIterator>,
    has_rows: bool,
    is_interactive: bool,
    allows_concurrent_read: bool,
    validator: Py<PyAny>,
}

/// Lazily opens each of `streams` as a source.
pub fn sources(streams: &Py<PyIterator>) -> impl Iterator<Item = Result<Source>> {
    let items =
        std::iter::from_fn(|| read_next_item(streams, |stream| stream.extract()).transpose());
    items.map(|stream| {
        let Stream { name, parts, has_rows, is_interactive, allows_concurrent_read, validator } =
            stream?;
        let mut source = if has_rows {
            Source::new(name, TableReader { parts, remainder: None })
        } else {
            Source::lines(&name, Chunks::boxed(parts), is_interactive)?
        };
        source.allows_concurrent_read = allows_concurrent_read;
        source.validator = Box::new(move |stats, finished| {
            Ok(Python::attach(|py| validator.call1(py, (Serde(stats), finished)).map(drop))?)
        });
        Ok(source)
    })
}

/// An iterator of `bytes` as a stream.
pub struct Chunks {
    iterator: Py<PyIterator>,
    current: Option<PyBackedBytes>,
    offset: usize,
}

impl Chunks {
    pub fn boxed(iterator: Py<PyIterator>) -> ByteStream {
        Box::new(Self { iterator, current: None, offset: 0 })
    }
}

impl BufRead for Chunks {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.as_ref().is_none_or(|chunk| self.offset == chunk.len()) {
            let chunk = read_next_item(&self.iterator, |chunk| Ok(chunk.extract()?));
            (self.current, self.offset) = (chunk.map_err(io::Error::other)?, 0);
            if self.current.is_none() {
                break;
            }
        }
        Ok(self.current.as_ref().map_or(&[], |chunk| &chunk[self.offset..]))
    }

    fn consume(&mut self, amount: usize) {
        self.offset += amount;
    }
}

impl Read for Chunks {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(out)?;
        self.consume(amount);
        Ok(amount)
    }
}

/// An iterator that decompresses gzip or zstd chunks, and passes others through.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Decompressor {
    name: String,
    bytes: Mutex<ByteStream>,
}

#[pymethods]
impl Decompressor {
    #[new]
    fn new(name: String, chunks: Py<PyIterator>) -> Result<Self> {
        let bytes = compression::decompress_stream(Chunks::boxed(chunks))
            .with_context(|| format!("cannot read {name}"))?;
        Ok(Self { name, bytes: bytes.into() })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__<'py>(&self, py: Python<'py>) -> Result<Option<Bound<'py, PyBytes>>> {
        let chunk = py.detach(|| {
            let mut bytes = lock(&self.bytes);
            let chunk =
                bytes.fill_buf().with_context(|| format!("cannot read {}", self.name))?.to_vec();
            bytes.consume(chunk.len());
            Result::Ok(chunk)
        })?;
        Ok((!chunk.is_empty()).then(|| PyBytes::new(py, &chunk)))
    }
}

/// The tokens of a row's labels. Rows with the same labels share one.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Labels {
    pub tokens: Vec<Vec<u8>>,
    /// The probability of each token, or empty for hard labels.
    pub probabilities: Vec<f32>,
}

#[pymethods]
impl Labels {
    #[new]
    #[pyo3(signature = (tokens, probabilities=Vec::new()))]
    fn new(tokens: Vec<Utf8>, probabilities: Vec<f32>) -> Result<Self> {
        ensure!(
            [0, tokens.len()].contains(&probabilities.len()),
            Data,
            "each soft label needs one probability"
        );
        Ok(Self { tokens: tokens.iter().map(|token| token.to_vec()).collect(), probabilities })
    }
}

/// The fields of `Rows` in `ftrs._input.stream`.
#[derive(FromPyObject)]
struct Rows {
    first_row: usize,
    texts: Py<Column>,
    labels: Option<Vec<Py<Labels>>>,
    skipped: Vec<usize>,
}

/// A range of [`Rows`].
struct RowRange(Arc<Rows>, Range<usize>);

struct TableReader {
    parts: Py<PyIterator>,
    remainder: Option<RowRange>,
}

impl Reader for TableReader {
    fn read(&mut self, options: ChunkOptions) -> Result<Option<Box<dyn Batch>>> {
        /// The assumed size of a row, which converts `options.bytes` to a row count.
        const ROW_BYTES: usize = 64;
        let select_all = |rows: Rows| {
            let len = rows.texts.get().len();
            RowRange(Arc::new(rows), 0..len)
        };
        if self.remainder.is_none() {
            self.remainder = read_next_item(&self.parts, |rows| rows.extract())?.map(select_all);
        }
        let Some(RowRange(rows, range)) = self.remainder.take() else { return Ok(None) };
        let end = range.end.min(range.start + options.bytes / ROW_BYTES);
        self.remainder = (end < range.end).then(|| RowRange(rows.clone(), end..range.end));
        Ok(Some(Box::new(RowRange(rows, range.start..end))))
    }
}

impl Batch for RowRange {
    fn split_chunks(&self, options: ChunkOptions) -> Result<Vec<Chunk<'_>>> {
        let Self(rows, range) = self;
        let (mut chunks, mut records, mut bytes) = (Vec::<Chunk>::new(), Vec::new(), 0);
        for (text, index) in
            rows.texts.get().get_texts(range.clone())?.into_iter().zip(range.clone())
        {
            let row = rows.first_row + index;
            // A skipped row becomes a blank line, so that the others keep their numbers.
            let is_kept = rows.skipped.binary_search(&index).is_err();
            let text = if is_kept { text } else { Some(&b""[..]) };
            ensure!(text.is_some(), Data, "the text in row {row} is null; drop or fill such rows");
            let text = text.unwrap_or_default();
            let text = text.strip_prefix(BOM).unwrap_or(text);
            let labels = rows
                .labels
                .as_ref()
                .filter(|_| is_kept)
                .and_then(|all| Some(all.get(index)?.get()));
            records.push(Record {
                number: row as u64 + 1,
                text,
                labels: labels.map(|labels| &*labels.tokens),
                probabilities: labels.map_or(&[], |labels| &labels.probabilities),
                weight: 1.0,
                ends_line: true,
            });
            bytes += text.len() + 16;
            if bytes >= options.bytes || index + 1 == range.end {
                let records = std::mem::take(&mut records);
                chunks.push(Box::new(|| Ok(records)));
                bytes = 0;
            }
        }
        Ok(chunks)
    }
}
