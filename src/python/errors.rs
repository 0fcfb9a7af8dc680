//! Converts the core's errors to the classes of `ftrs.errors`, and carries Python exceptions
//! through the core.

use std::io::ErrorKind;

use pyo3::exceptions::PyMemoryError;
use pyo3::import_exception;
use pyo3::prelude::*;

use crate::error::Error;

import_exception!(ftrs.errors, DataError);
import_exception!(ftrs.errors, DivergenceError);
import_exception!(ftrs.errors, FileError);
import_exception!(ftrs.errors, MissingFileError);
import_exception!(ftrs.errors, ModelFileError);
import_exception!(ftrs.errors, OptionError);

impl From<PyErr> for Error {
    fn from(error: PyErr) -> Self {
        Self::Stopped(Box::new(error))
    }
}

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::Io { source, .. } => match source.downcast::<PyErr>() {
                Ok(exception) => exception,
                Err(source) if source.kind() == ErrorKind::NotFound => {
                    MissingFileError::new_err(message)
                }
                Err(_) => FileError::new_err(message),
            },
            Error::ModelFile(_) => ModelFileError::new_err(message),
            Error::Data(_) => DataError::new_err(message),
            Error::Option(_) => OptionError::new_err(message),
            Error::NotFinite(_) => DivergenceError::new_err(message),
            Error::Memory(_) => PyMemoryError::new_err(message),
            Error::Stopped(reason) => reason
                .downcast()
                .map_or_else(|_| FileError::new_err(message), |exception| *exception),
        }
    }
}
