//! Thread-local buffers for calls on a single text, which would otherwise mostly allocate.

use std::cell::RefCell;
use std::thread::LocalKey;

/// A longer text uses temporary buffers, so that the thread-local ones stay small.
const MAX_REUSED_SCRATCH_BYTES: usize = 1 << 20;

/// Runs `work` with this thread's `scratch`, or with temporary buffers if `text` is long.
#[inline]
pub fn with_scratch<S: Default, R>(
    scratch: &'static LocalKey<RefCell<S>>,
    text: &[u8],
    work: impl FnOnce(&mut S) -> R,
) -> R {
    // A C program's exit handlers run after the thread-local values have been destroyed.
    if text.len() > MAX_REUSED_SCRATCH_BYTES || scratch.try_with(|_| ()).is_err() {
        work(&mut S::default())
    } else {
        scratch.with_borrow_mut(work)
    }
}
