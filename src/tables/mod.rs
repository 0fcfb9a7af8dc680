//! Reads CSV, TSV and JSON Lines, and copies those and Parquet with more columns and fewer rows.

pub mod delimited;
pub mod json;
pub mod json_output;
pub mod parquet;
mod parquet_schema;
pub mod records;
pub mod rows;
