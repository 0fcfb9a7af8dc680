//! Converts errors to JavaScript exceptions.

use js_sys::Reflect;
use wasm_bindgen::JsValue;

/// An error that is thrown as an `Error` with a `code` property.
pub struct Exception(ftrs::Error);

pub type Result<T> = std::result::Result<T, Exception>;

impl From<ftrs::Error> for Exception {
    fn from(error: ftrs::Error) -> Self {
        Self(error)
    }
}

impl From<Exception> for JsValue {
    fn from(Exception(error): Exception) -> Self {
        let code = match error {
            ftrs::Error::ModelFile(_) | ftrs::Error::NotFinite(_) => "INVALID_MODEL",
            ftrs::Error::Memory(_) => "OUT_OF_MEMORY",
            _ => "INVALID_ARGUMENT",
        };
        let exception = js_sys::Error::new(&error.to_string());
        Reflect::set(&exception, &"code".into(), &code.into()).expect("an Error is an object");
        exception.into()
    }
}
