//! The crate's error type.

use std::io;

/// An error whose message names the cause and the location.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system, a decompressor or the caller's reader failed.
    #[error("{context}: {source}")]
    Io {
        /// The operation and the file.
        context: String,
        /// The underlying error.
        source: io::Error,
    },
    /// A file is not a valid model.
    #[error("{0}")]
    ModelFile(String),
    /// Text or vectors are malformed.
    #[error("{0}")]
    Data(String),
    /// An option or an argument is invalid for the model or the data.
    #[error("{0}")]
    Option(String),
    /// Weights or scores are not finite.
    #[error("Encountered NaN. {0}")]
    NotFinite(&'static str),
    /// An allocation exceeds the available memory.
    #[error("{0}")]
    Memory(String),
    /// The caller cancelled the operation with this error.
    #[error("{0}")]
    Stopped(Box<dyn std::error::Error + Send + Sync>),
}

/// The result type of the crate's fallible functions.
pub type Result<T> = std::result::Result<T, Error>;

/// Adds a description of the operation to an I/O error.
pub(crate) trait IoContext<T> {
    fn with_context(self, describe: impl FnOnce() -> String) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn with_context(self, describe: impl FnOnce() -> String) -> Result<T> {
        // A reader must wrap this crate's errors, such as an interrupt, in `io::Error`. Unwrap
        // those.
        self.map_err(|source| {
            source.downcast().unwrap_or_else(|source| Error::Io { context: describe(), source })
        })
    }
}

/// Returns an error of the given variant unless the condition is true.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let condition: bool = $condition;
        if !condition {
            return Err($crate::error::Error::$kind(format!($($message)+)));
        }
    };
}
pub(crate) use ensure;

/// Returns the first 120 bytes of `text`, for quoting in a message.
pub(crate) fn format_excerpt(text: &[u8]) -> String {
    const MAX_BYTES: usize = 120;
    let start = String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]);
    format!("{}{}", start.trim_end(), if text.len() > MAX_BYTES { "..." } else { "" })
}

/// Formats `number` with commas as thousands separators.
pub(crate) fn format_thousands(number: i64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", format_thousands(thousands), (number % 1000).abs()),
    }
}
