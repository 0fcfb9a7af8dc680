//! Helpers for calls on a single text, and for decoding tokens.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::sys::scratch::with_scratch;

/// The GIL is released only for work that takes longer than this.
const MIN_DETACH_NANOSECONDS: usize = 20_000;

/// Runs `work` with thread-local buffers. Releases the GIL if `cost`, in nanoseconds, justifies it.
#[inline]
pub fn run_with_scratch<S: Default, R: Send>(
    py: Python,
    scratch: &'static std::thread::LocalKey<RefCell<S>>,
    text: &[u8],
    cost: usize,
    work: impl FnOnce(&mut S) -> R + Send,
) -> R {
    let run = || with_scratch(scratch, text, work);
    if cost > MIN_DETACH_NANOSECONDS { py.detach(run) } else { run() }
}

/// Decodes `token` as UTF-8, with the Python error handler named by `errors`.
#[inline]
pub fn decode<'py>(py: Python<'py>, token: &[u8], errors: &str) -> PyResult<Bound<'py, PyString>> {
    PyString::from_bytes(py, token).or_else(|_| {
        Ok(PyBytes::new(py, token).call_method1("decode", ("utf-8", errors))?.cast_into()?)
    })
}

/// A decoding result that converts to Python, so that a list can be built directly from an
/// iterator.
pub struct Decoded<'py>(pub PyResult<Bound<'py, PyString>>);

impl<'py> IntoPyObject<'py> for Decoded<'py> {
    type Target = PyString;
    type Output = Bound<'py, PyString>;
    type Error = PyErr;

    #[inline]
    fn into_pyobject(self, _: Python<'py>) -> PyResult<Self::Output> {
        self.0
    }
}
