//! Byte sinks: Python callables and atomically replaced files.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::{Error, Result};
use crate::format::print::Sink;
use crate::sys::output_file;

/// A file that replaces its path only when committed.
#[pyclass(module = "ftrs._core")]
pub struct OutputFile(Option<output_file::OutputFile>);

impl OutputFile {
    fn get_file(&mut self) -> Result<&mut output_file::OutputFile> {
        self.0.as_mut().ok_or_else(|| Error::Option("the file is closed".into()))
    }
}

#[pymethods]
impl OutputFile {
    #[new]
    fn new(py: Python, path: PathBuf) -> Result<Self> {
        // Opening a named pipe blocks until it has a reader.
        py.detach(|| output_file::OutputFile::create(&path)).map(|file| Self(Some(file)))
    }

    fn write(&mut self, py: Python, bytes: &[u8]) -> Result<()> {
        py.detach(|| self.get_file()?.write(bytes))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    /// Commits, unless there was an exception.
    fn __exit__(
        &mut self,
        py: Python,
        kind: Option<Py<PyAny>>,
        _value: Py<PyAny>,
        _traceback: Py<PyAny>,
    ) -> Result<()> {
        let file = self.0.take().filter(|_| kind.is_none());
        py.detach(|| file.map_or(Ok(()), output_file::OutputFile::commit))
    }
}

/// Runs `write` with the GIL released. `target` is an `OutputFile` or a callable that takes bytes.
pub fn with_sink(
    target: &Bound<PyAny>,
    write: impl FnOnce(Sink) -> Result<()> + Send,
) -> PyResult<()> {
    let py = target.py();
    if let Ok(output) = target.cast::<OutputFile>() {
        let mut output = output.try_borrow_mut()?;
        let file = output.get_file()?;
        return Ok(py.detach(|| write(&mut |bytes| file.write(bytes)))?);
    }
    let function = target.as_unbound();
    let call = |bytes: &[u8]| {
        Python::attach(|py| function.call1(py, (PyBytes::new(py, bytes),)).map(drop))
    };
    Ok(py.detach(|| write(&mut |bytes| Ok(call(bytes)?)))?)
}
