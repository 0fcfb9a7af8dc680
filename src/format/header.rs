//! The magic number and the version of the model file.

/// The first four bytes.
pub const MAGIC: i32 = 793_712_314;
/// The version that is written.
pub const VERSION: i32 = 12;

// Matrices are used in place, in the file's byte order.
const _: () = assert!(cfg!(target_endian = "little"));
