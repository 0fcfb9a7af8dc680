//! Reads and splits text: source → records → labels and words.

#[cfg(feature = "full")]
pub mod compression;
#[cfg(feature = "full")]
pub mod input_stats;
pub mod labels;
#[cfg(feature = "full")]
pub mod lines;
mod lowercase;
pub mod normalize;
#[cfg(feature = "full")]
pub mod parallel_reader;
#[cfg(feature = "full")]
pub mod script;
pub mod segments;
#[cfg(feature = "full")]
pub mod source;
pub mod token;
pub mod tokens;
pub mod words;
