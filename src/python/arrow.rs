//! Reads string columns through the Arrow C interfaces, without copying them.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{ArrowError, DataType};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::errors::DataError;
use crate::model::predict::Text;

/// Returns the chunks of an object that has `__arrow_c_array__` or `__arrow_c_stream__`.
pub fn import_chunks(column: &Bound<PyAny>) -> PyResult<Vec<ArrayRef>> {
    let convert_error =
        |error: ArrowError| DataError::new_err(format!("cannot read the Arrow column: {error}"));
    if column.hasattr("__arrow_c_array__")? {
        let (schema, array): (Bound<PyCapsule>, Bound<PyCapsule>) =
            column.call_method0("__arrow_c_array__")?.extract()?;
        let schema = schema.pointer_checked(Some(c"arrow_schema"))?.cast::<FFI_ArrowSchema>();
        let array = array.pointer_checked(Some(c"arrow_array"))?.cast::<FFI_ArrowArray>();
        // SAFETY: by the Arrow PyCapsule protocol, capsules of these names hold these structures.
        // Both capsules are still alive, and `from_raw` marks the array as taken.
        let (array, schema) =
            unsafe { (FFI_ArrowArray::from_raw(array.as_ptr()), schema.as_ref()) };
        if array.is_released() || schema.release().is_none() {
            return Err(convert_error(ArrowError::CDataInterface(
                "it was already consumed".into(),
            )));
        }
        // SAFETY: neither structure is released, so the protocol guarantees that both are valid.
        let data = unsafe { from_ffi(array, schema) };
        return Ok(vec![make_array(data.map_err(convert_error)?)]);
    }
    let capsule: Bound<PyCapsule> = column.call_method0("__arrow_c_stream__")?.cast_into()?;
    let stream =
        capsule.pointer_checked(Some(c"arrow_array_stream"))?.cast::<FFI_ArrowArrayStream>();
    // SAFETY: as above, for a stream.
    let reader = unsafe { ArrayStreamReader::from_raw(stream.as_ptr()) };
    reader.and_then(Iterator::collect).map_err(convert_error)
}

/// Appends the strings in `rows` of `chunk` to `texts`.
pub fn append_texts<'a>(
    chunk: &'a dyn Array,
    rows: Range<usize>,
    texts: &mut Vec<Text<'a>>,
) -> PyResult<()> {
    let mut add = |text: &dyn Fn(usize) -> Text<'a>| {
        texts.extend(rows.clone().map(|row| chunk.is_valid(row).then(|| text(row))?));
    };
    match chunk.data_type() {
        DataType::Utf8 => add(&|row| Some(chunk.as_string::<i32>().value(row).as_bytes())),
        DataType::LargeUtf8 => add(&|row| Some(chunk.as_string::<i64>().value(row).as_bytes())),
        DataType::Utf8View => add(&|row| Some(chunk.as_string_view().value(row).as_bytes())),
        DataType::Binary => add(&|row| Some(chunk.as_binary::<i32>().value(row))),
        DataType::LargeBinary => add(&|row| Some(chunk.as_binary::<i64>().value(row))),
        DataType::BinaryView => add(&|row| Some(chunk.as_binary_view().value(row))),
        _ if chunk.logical_null_count() == chunk.len() => add(&|_| None),
        DataType::Dictionary(..) => {
            let (dictionary, mut values) = (chunk.as_any_dictionary(), Vec::new());
            append_texts(dictionary.values(), 0..dictionary.values().len(), &mut values)?;
            let keys = chunk.slice(rows.start, rows.len()).as_any_dictionary().normalized_keys();
            add(&|row| values[keys[row - rows.start]]);
        }
        other => {
            return Err(PyTypeError::new_err(format!(
                "texts must be one column of strings, not of {other}"
            )));
        }
    }
    Ok(())
}
