//! Converts errors and panics to status codes and messages.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ftrs::{Error, Result};

/// The result of a call.
#[repr(C)]
#[derive(Debug, PartialEq)]
pub enum FtrsStatus {
    /// The call succeeded.
    Ok = 0,
    /// An argument is invalid, or the model does not support the call.
    InvalidArgument = 1,
    /// The file cannot be read.
    IoError = 2,
    /// The bytes are not a valid model, or its weights are not finite.
    InvalidModel = 3,
    /// There is not enough memory for the model.
    OutOfMemory = 4,
    /// A bug in ftrs.
    InternalError = 5,
}

/// The description of a failure. The caller owns it, and has nothing to free.
#[repr(C)]
pub struct FtrsError {
    /// NUL-terminated UTF-8, truncated to fit.
    pub message: [c_char; 1024],
}

impl FtrsError {
    fn new(text: &str) -> Self {
        let mut message = [0; _];
        let length = text.floor_char_boundary(message.len() - 1);
        message.iter_mut().zip(text[..length].bytes()).for_each(|(to, from)| *to = from as c_char);
        Self { message }
    }
}

fn get_status(error: &Error) -> FtrsStatus {
    match error {
        Error::Option(_) | Error::Data(_) => FtrsStatus::InvalidArgument,
        Error::Io { .. } => FtrsStatus::IoError,
        Error::ModelFile(_) | Error::NotFinite(_) => FtrsStatus::InvalidModel,
        Error::Memory(_) => FtrsStatus::OutOfMemory,
        Error::Stopped(_) => FtrsStatus::InternalError,
    }
}

/// Runs `work` and returns its status. If it fails or panics, writes the message to `error`.
pub fn catch_errors(
    error: Option<&mut MaybeUninit<FtrsError>>,
    work: impl FnOnce() -> Result<()>,
) -> FtrsStatus {
    // A model is immutable, so a panic cannot leave it in an inconsistent state.
    let (status, message) = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => return FtrsStatus::Ok,
        Ok(Err(cause)) => (get_status(&cause), cause.to_string()),
        Err(payload) => {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let cause = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("unknown");
            (FtrsStatus::InternalError, format!("ftrs panicked: {cause}"))
        }
    };
    if let Some(error) = error {
        error.write(FtrsError::new(&message));
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_failure(work: impl FnOnce() -> Result<()>) -> (FtrsStatus, String) {
        let mut error = MaybeUninit::new(FtrsError::new(""));
        let status = catch_errors(Some(&mut error), work);
        // SAFETY: `error` was created initialized.
        let bytes = unsafe { error.assume_init() }.message.map(|byte| byte as u8);
        (status, std::ffi::CStr::from_bytes_until_nul(&bytes).unwrap().to_str().unwrap().into())
    }

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        let expected = (FtrsStatus::InternalError, "ftrs panicked: row 7".into());
        assert_eq!(get_failure(|| panic!("row 7")), expected);
        assert_eq!(get_failure(|| panic!("row {}", std::hint::black_box(7))), expected);
    }

    #[test]
    fn a_long_message_is_truncated_between_characters() {
        let failure = get_failure(|| Err(Error::Option("é".repeat(1000))));
        assert_eq!(failure, (FtrsStatus::InvalidArgument, "é".repeat(511)));
    }
}
