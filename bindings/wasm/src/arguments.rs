//! Converts JavaScript values, and checks their types. wasm-bindgen's own conversions would read an
//! `ArrayBuffer` as empty, and trap on a text that is not a string.

use std::fmt::Display;

use ftrs::{Error, Result};
use js_sys::{Array, ArrayBuffer, Uint8Array};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    type Options;

    #[wasm_bindgen(method, getter)]
    fn lowercase(this: &Options) -> JsValue;

    #[wasm_bindgen(method, getter)]
    fn k(this: &Options) -> JsValue;

    #[wasm_bindgen(method, getter)]
    fn threshold(this: &Options) -> JsValue;
}

fn create_type_error(name: impl Display, expected: &str, value: &JsValue) -> Error {
    let actual = match value.as_f64() {
        Some(number) => number.to_string(),
        None if value.is_null() => "null".into(),
        None => format!("of type {}", value.js_typeof().as_string().unwrap_or_default()),
    };
    Error::Option(format!("{name} must be {expected}, but it is {actual}"))
}

/// Copies a `Uint8Array` or an `ArrayBuffer` into the module's memory.
pub fn read_bytes(value: &JsValue) -> Result<Vec<u8>> {
    let array = (value.dyn_ref::<Uint8Array>().cloned())
        .or_else(|| value.has_type::<ArrayBuffer>().then(|| Uint8Array::new(value)))
        .ok_or_else(|| create_type_error("bytes", "a Uint8Array or an ArrayBuffer", value))?;
    let (mut bytes, length) = (Vec::new(), array.length() as usize);
    bytes.try_reserve_exact(length).map_err(|_| {
        Error::Memory(format!("cannot allocate {length} bytes for the model; the limit is 2 GiB"))
    })?;
    bytes.resize(length, 0);
    array.copy_to(&mut bytes);
    Ok(bytes)
}

pub fn read_text(value: &JsValue, name: impl Display) -> Result<String> {
    value.as_string().ok_or_else(|| create_type_error(name, "a string", value))
}

pub fn read_texts(value: &JsValue) -> Result<Vec<String>> {
    let array: &Array =
        value.dyn_ref().ok_or_else(|| create_type_error("texts", "an array", value))?;
    let read_element = |(index, text)| read_text(&text, format_args!("texts[{index}]"));
    array.iter().enumerate().map(read_element).collect()
}

/// Returns `None` if the optional argument `value` is `undefined`, and otherwise converts it.
fn read_optional<'a, T>(
    value: &'a JsValue,
    name: &str,
    expected: &str,
    convert: impl FnOnce(&'a JsValue) -> Option<T>,
) -> Result<Option<T>> {
    let read = || convert(value).ok_or_else(|| create_type_error(name, expected, value));
    (!value.is_undefined()).then(read).transpose()
}

fn read_options(value: &JsValue) -> Result<Option<&Options>> {
    read_optional(value, "options", "an object", |x| x.is_object().then(|| x.unchecked_ref()))
}

/// Returns the `lowercase` of a `LoadOptions`.
pub fn read_lowercase(options: &JsValue) -> Result<bool> {
    let value = read_options(options)?.map_or(JsValue::UNDEFINED, Options::lowercase);
    Ok(read_optional(&value, "lowercase", "a boolean", JsValue::as_bool)?.unwrap_or(false))
}

/// Returns the `k` and the `threshold` of a `PredictOptions`.
pub fn read_query(options: &JsValue) -> Result<(i64, f32)> {
    let as_integer = |value: &JsValue| value.as_f64().filter(|number| number.fract() == 0.0);
    let (mut k, mut threshold) = (None, None);
    if let Some(options) = read_options(options)? {
        k = read_optional(&options.k(), "k", "an integer", as_integer)?;
        threshold = read_optional(&options.threshold(), "threshold", "a number", JsValue::as_f64)?;
    }
    Ok((k.unwrap_or(1.0) as i64, threshold.unwrap_or(0.0) as f32))
}
