//! Lets the caller cancel a long call, as on Ctrl-C.

use std::sync::OnceLock;

use crate::error::Result;

static INTERRUPT_CHECK: OnceLock<fn() -> Result<()>> = OnceLock::new();

/// Sets the function that long calls run periodically, on the calling thread, to detect an
/// interrupt.
#[cfg(feature = "python")]
pub fn set_interrupt_check(check: fn() -> Result<()>) {
    INTERRUPT_CHECK.get_or_init(|| check);
}

/// Fails if the caller has requested cancellation.
pub fn check_interrupt() -> Result<()> {
    INTERRUPT_CHECK.get().map_or(Ok(()), |check| check())
}
