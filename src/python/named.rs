//! Converts structs to and from Python dicts with serde. Field names are the dict keys.

use pyo3::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::errors::OptionError;

/// A value that Python represents with dicts, lists, strings and numbers.
pub struct Serde<T>(pub T);

impl<'py, T: DeserializeOwned> FromPyObject<'_, 'py> for Serde<T> {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        pythonize::depythonize(&object).map(Self).map_err(|x| OptionError::new_err(x.to_string()))
    }
}

impl<'py, T: Serialize> IntoPyObject<'py> for Serde<T> {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        Ok(pythonize::pythonize(py, &self.0)?)
    }
}
