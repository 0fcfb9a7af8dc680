//! Bindings for the table formats.

pub mod compression;
pub mod delimited;
pub mod file_lock;
pub mod json;
pub mod lines;
pub mod parquet;
mod rows;
