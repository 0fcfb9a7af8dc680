//! The binding that compresses output blocks.

use pyo3::prelude::*;

use crate::error::{IoContext, Result};
use crate::python::named::Serde;
use crate::text::compression::{self, Codec};

/// Compresses `data` as one gzip member or zstd frame.
#[pyfunction]
pub fn compress(py: Python, data: &[u8], codec: Serde<Codec>) -> Result<Vec<u8>> {
    py.detach(|| compression::compress(data, codec.0)).with_context(|| "cannot compress".into())
}
