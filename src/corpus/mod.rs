//! The training corpus: read and counted once, then encoded as examples in memory or on disk.

pub mod counts;
pub mod encode;
pub mod example;
pub mod examples;
pub mod partition;
pub mod read;
pub mod regression;
pub mod sample;
pub mod scripts;
pub mod segment;
mod shard;
pub mod shuffle;
pub mod spill;
mod token_counter;
pub mod validation;
