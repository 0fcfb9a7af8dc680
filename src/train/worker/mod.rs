//! The implementations of `Worker`, which turn examples into steps.

pub mod classifier;
#[cfg(feature = "test-hooks")]
pub mod lockstep;
pub mod window;
