//! Matrices and SIMD kernels. This is the only module in which threads share mutable weights.
//!
//! Each kernel is written once and compiled for every vector width.

mod element;
pub mod int8;
mod math;
pub mod matrix;
#[cfg(feature = "full")]
mod nearest;
mod panels;
mod prefetch;
pub mod ragged;
mod rows;
pub mod rowset;
pub mod simd;
pub mod sketches;
#[cfg(all(test, feature = "full"))]
mod tests;
pub mod top_k;

#[cfg(feature = "full")]
pub use self::{
    element::{Element, OverflowFlag},
    math::{SparseGradient, sparsify_gradient, sum},
    nearest::assign_nearest_centroids,
    prefetch::{get_prefetch_distance, prefetch_rows},
    rows::add::{WritableElement, add_to_rows},
    rows::merge::merge_rows,
};
pub use element::FixedPoint16;
pub use math::{
    MAX_MAGNITUDE, add_scaled, apply_sigmoid, are_bounded, dot, find_max, sigmoid, softmax,
    squared_norm,
};
pub use panels::Panels;
pub use prefetch::prefetch;
pub use rows::dots::{dot_rows, dot_rows_batch};
pub use rows::sum::{SumMode, sum_rows};
#[cfg(feature = "python")]
pub use simd::level_name;
pub use simd::{LANES, padded};
pub(crate) use simd::{append_prefix, compress_lanes, retain_below, vectorized};
