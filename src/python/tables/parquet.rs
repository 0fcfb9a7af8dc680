//! Bindings for copying Parquet files.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Mutex;

use ::parquet::errors::ParquetError;
use ::parquet::file::metadata::KeyValue;
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::{Error, IoContext, Result};
use crate::sys::lock;
use crate::tables::parquet;

/// The size at which buffered bytes are passed to Python.
const BUFFER_BYTES: usize = 1 << 20;

/// A Python function that takes bytes, as a buffered writer. Flushing frees the buffer.
struct CallbackWriter {
    callback: Py<PyAny>,
    buffer: Vec<u8>,
}

impl Write for CallbackWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let bytes = std::mem::take(&mut self.buffer);
        let call = |py: Python| self.callback.call1(py, (PyBytes::new(py, &bytes),));
        Python::attach(call).map(drop).map_err(io::Error::other)
    }
}

/// Runs `call` without the GIL. The parquet crate panics on some corrupt files.
fn run_parquet<T: Send>(
    py: Python,
    name: &str,
    call: impl FnOnce() -> std::result::Result<T, ParquetError> + Send,
) -> Result<T> {
    let result = py.detach(|| catch_unwind(AssertUnwindSafe(call)));
    match result.unwrap_or_else(|_| Err(ParquetError::General("it is corrupt".into()))) {
        Ok(value) => Ok(value),
        Err(ParquetError::External(error)) if is_from_callback(&*error) => {
            Err(*error.downcast::<io::Error>().expect("its type was checked"))
                .with_context(String::new)
        }
        Err(ParquetError::External(error)) if error.is::<parquet::NullStructError>() => {
            Err(Error::Data(format!(
                "a copy of {name} cannot hold the new field: {error}; give the new column a name \
                 outside that struct"
            )))
        }
        Err(error) => Err(Error::Data(format!("{name} is not a valid Parquet file: {error}"))),
    }
}

fn is_from_callback(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<io::Error>().and_then(io::Error::get_ref).is_some_and(|x| x.is::<PyErr>())
}

/// Copies a Parquet file to one or more sinks, with more columns.
#[pyclass(frozen, module = "ftrs._core")]
pub struct ParquetCopier {
    name: String,
    copier: Mutex<parquet::ParquetCopier<CallbackWriter>>,
}

#[pymethods]
impl ParquetCopier {
    #[new]
    fn new(
        py: Python,
        name: String,
        path: PathBuf,
        patch: Vec<u8>,
        validated_columns: Vec<String>,
    ) -> Result<Self> {
        let file = std::fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
        let create = || parquet::ParquetCopier::new(file, patch.into(), &validated_columns);
        Ok(Self { copier: run_parquet(py, &name, create)?.into(), name })
    }

    fn add_output(&self, py: Python, sink: Py<PyAny>) -> Result<()> {
        let sink = CallbackWriter { callback: sink, buffer: Vec::new() };
        run_parquet(py, &self.name, || lock(&self.copier).add_output(sink))
    }

    fn get_key_values(&self) -> Vec<(String, Option<String>)> {
        lock(&self.copier)
            .get_key_values()
            .iter()
            .map(|x| (x.key.clone(), x.value.clone()))
            .collect()
    }

    fn copy_row_group(
        &self,
        py: Python,
        index: usize,
        groups: PyReadonlyArray1<i64>,
        patches: BTreeMap<usize, Vec<u8>>,
    ) -> Result<()> {
        let groups = groups.as_array().to_vec();
        let patches = patches.into_iter().map(|(group, patch)| (group, patch.into())).collect();
        run_parquet(py, &self.name, || lock(&self.copier).copy_row_group(index, &groups, &patches))
    }

    fn finish(
        &self,
        py: Python,
        group: usize,
        key_values: Vec<(String, Option<String>)>,
    ) -> Result<()> {
        let key_values = key_values.into_iter().map(|(key, value)| KeyValue { key, value });
        run_parquet(py, &self.name, || lock(&self.copier).finish(group, key_values))
    }
}
