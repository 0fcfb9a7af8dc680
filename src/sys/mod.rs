//! Operating system services: threads, memory and files. Also the random number generator.

mod interrupt;
pub mod lazy;
pub mod memory;
#[cfg(feature = "full")]
mod os_memory;
#[cfg(feature = "full")]
pub mod output_file;
pub mod parallel;
#[cfg(feature = "full")]
mod pool;
#[cfg(feature = "full")]
pub mod positioned;
pub mod scratch;
#[cfg(not(feature = "full"))]
mod serial;

/// The random number generator that the crate uses everywhere.
#[cfg(feature = "full")]
pub type Random = rand::rngs::Xoshiro256PlusPlus;

/// Locks `mutex`, even if a thread panicked while holding it. That panic is reported by itself.
#[cfg(feature = "full")]
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
