//! File formats: fastText's model file, `.vec` files, and the output of its commands.

mod appendix;
pub mod bias;
#[cfg(feature = "full")]
mod decimal;
pub mod header;
mod int8;
#[cfg(feature = "full")]
pub mod json;
#[cfg(feature = "full")]
pub mod load;
#[cfg(feature = "full")]
pub mod print;
pub mod read;
#[cfg(feature = "full")]
pub mod vecfile;
#[cfg(feature = "full")]
pub mod write;
