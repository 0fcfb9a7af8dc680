//! Conversions between NumPy arrays and the core's bytes and matrices.

use std::sync::Arc;

use numpy::{
    PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2, PyUntypedArray,
    PyUntypedArrayMethods,
};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyMemoryView;

use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::sys::memory::{Buffer, SharedBytes};

/// Borrows the bytes of a NumPy array, and keeps the array alive.
struct ArrayBytes {
    _owner: Py<PyArray1<u8>>,
    bytes: *const [u8],
}

// SAFETY: the bytes are only read, and their owner may be held on any thread.
unsafe impl Send for ArrayBytes {}
// SAFETY: as above.
unsafe impl Sync for ArrayBytes {}

impl AsRef<[u8]> for ArrayBytes {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the array is alive, and `to_bytes` checked that its memory is immutable.
        unsafe { &*self.bytes }
    }
}

/// Copies `array` into a matrix.
pub fn to_matrix(array: &PyReadonlyArray2<f32>) -> PyResult<Matrix> {
    let (floats, shape) = (array.as_slice()?, (array.shape()[0], array.shape()[1]));
    let row =
        |index: usize, out: &mut [f32]| out.copy_from_slice(&floats[index * shape.1..][..shape.1]);
    Ok(array.py().detach(|| Matrix::from_rows(shape, 0, row))?)
}

/// Copies `values` into a new array.
#[inline]
pub fn copy_to_array<'py, T: numpy::Element>(
    py: Python<'py>,
    values: &[T],
) -> PyResult<Bound<'py, PyArray1<T>>> {
    // The numpy crate panics if its first import fails, which a pending KeyboardInterrupt causes.
    static IMPORTED: PyOnceLock<()> = PyOnceLock::new();
    IMPORTED.get_or_try_init(py, || py.import("numpy").and_then(|_| py.check_signals()))?;
    Ok(PyArray1::from_slice(py, values))
}

/// Creates an array, and calls `fill` on it with the GIL released.
pub fn create_array_with<'py, T: numpy::Element + Send>(
    py: Python<'py>,
    shape: (usize, usize),
    fill: impl FnOnce(&mut [T]) -> Result<()> + Send,
) -> PyResult<Bound<'py, PyArray2<T>>> {
    // `numpy.zeros` raises MemoryError where the numpy crate would panic.
    let array: Bound<PyArray2<T>> =
        py.import("numpy")?.call_method1("zeros", (shape, numpy::dtype::<T>(py)))?.cast_into()?;
    let mut writable = array.readwrite();
    let out = writable.as_slice_mut()?;
    py.detach(|| fill(out))?;
    Ok(array)
}

/// Whether no Python code can write to the memory of `object`. A read-only view can have a writable
/// base, so the whole chain of owners is checked.
fn is_immutable(mut object: Bound<PyAny>) -> PyResult<bool> {
    loop {
        let Ok(view) = PyMemoryView::from(&object) else { return Ok(false) };
        if !view.getattr("readonly")?.is_truthy()? {
            return Ok(false);
        }
        // An array that owns its memory can be made writable again. Its base, None, has no buffer.
        let is_array = object.is_instance_of::<PyUntypedArray>();
        let owner = if is_array { object.getattr("base")? } else { view.getattr("obj")? };
        if owner.is(&object) {
            return Ok(true);
        }
        object = owner;
    }
}

/// Returns the bytes of `array`. They are borrowed only if `copy` is false and they are immutable.
pub fn to_bytes(array: PyReadonlyArray1<u8>, copy: bool) -> PyResult<SharedBytes> {
    let bytes = array.as_slice()?;
    if !copy && is_immutable(array.as_any().clone())? {
        return Ok(Arc::new(ArrayBytes { _owner: (*array).clone().unbind(), bytes }));
    }
    let mut buffer = Buffer::zeroed(bytes.len())?;
    buffer.as_mut().copy_from_slice(bytes);
    Ok(Arc::new(buffer))
}
