//! The lock that keeps two processes from writing the same output.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;

use crate::error::{IoContext, Result};
use crate::sys::lock;

/// An exclusive advisory lock on a file. The operating system releases it when the process ends.
#[pyclass(frozen, module = "ftrs._core")]
pub struct FileLock(Mutex<Option<std::fs::File>>);

#[pymethods]
impl FileLock {
    /// Creates and locks the file at `path`. Returns `None` if another holder has the lock.
    #[staticmethod]
    fn try_acquire(path: PathBuf) -> Result<Option<Self>> {
        let file = std::fs::File::create(&path)
            .with_context(|| format!("cannot create {}", path.display()))?;
        // Some network file systems have no locks, and report an error.
        let is_held = matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock));
        Ok((!is_held).then(|| Self(Some(file).into())))
    }

    fn release(&self) {
        lock(&self.0).take();
    }
}
