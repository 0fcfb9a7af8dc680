//! Lazy initialization that cannot deadlock after `fork`.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use once_cell::race::OnceBox;

/// Like `OnceLock`, but a thread waits only for an initializer in its own process.
pub struct Lazy<T> {
    value: OnceBox<T>,
    /// The id of the process in which a thread is initializing the value, or 0.
    owner_pid: AtomicU32,
}

/// Clears `owner_pid` when initialization ends, even by an error or a panic.
struct InitGuard<'a>(&'a AtomicU32);

impl Drop for InitGuard<'_> {
    fn drop(&mut self) {
        self.0.store(0, SeqCst);
    }
}

impl<T> Lazy<T> {
    /// Creates an uninitialized value.
    pub fn new() -> Self {
        Self { value: OnceBox::new(), owner_pid: AtomicU32::new(0) }
    }

    /// Returns the value, if it is initialized.
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Returns the value, calling `init` if necessary. After an error, the next call tries again.
    #[inline]
    pub fn get_or_try_init<E>(&self, init: impl FnOnce() -> Result<T, E>) -> Result<&T, E> {
        // Without threads there is no process id to ask for and no way to sleep. Callers that race
        // each compute the value, and one of the results is kept.
        if cfg!(not(feature = "full")) {
            return self.value.get_or_try_init(|| init().map(Box::new));
        }
        loop {
            if let Some(value) = self.get() {
                return Ok(value);
            }
            let pid = std::process::id();
            if self.owner_pid.swap(pid, SeqCst) != pid {
                let _guard = InitGuard(&self.owner_pid);
                return self.value.get_or_try_init(|| init().map(Box::new));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// Returns the value, calling `init` if necessary.
    #[inline]
    pub fn get_or_init(&self, init: impl FnOnce() -> T) -> &T {
        let Ok(value) = self.get_or_try_init(|| Ok::<_, Infallible>(init()));
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn initialization_does_not_wait_for_another_process() {
        let lazy = Lazy::new();
        lazy.owner_pid.store(std::process::id() + 1, SeqCst);
        assert_eq!(lazy.get_or_try_init(|| Err("failed")), Err("failed"));
        assert_eq!(*lazy.get_or_init(|| 1), 1);
        assert_eq!(*lazy.get_or_init(|| 2), 1);
    }
}
