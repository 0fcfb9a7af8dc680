//! Holds the contents of a model file.

use std::fs::File;
use std::io::{self, Read};

use ftrs::{Error, Result};
use memmap2::MmapMut;

/// Allocates `length` bytes, on huge pages where the system has them: rows are read at random, and
/// each would miss the TLB with small pages.
fn allocate_buffer(length: usize) -> Result<MmapMut> {
    let buffer = MmapMut::map_anon(length)
        .map_err(|cause| Error::Memory(format!("cannot allocate {length} bytes: {cause}")))?;
    #[cfg(target_os = "linux")]
    let _ = buffer.advise(memmap2::Advice::HugePage);
    Ok(buffer)
}

pub fn copy_bytes(bytes: &[u8]) -> Result<MmapMut> {
    let mut buffer = allocate_buffer(bytes.len())?;
    buffer.copy_from_slice(bytes);
    Ok(buffer)
}

pub fn read_file(path: &str) -> Result<MmapMut> {
    let add_path = |source| Error::Io { context: path.into(), source };
    // Opening a pipe could block, and its length is unknown.
    let mut file = match std::fs::metadata(path).map_err(add_path)?.is_file() {
        true => File::open(path).map_err(add_path)?,
        false => return Err(add_path(io::Error::other("not a regular file"))),
    };
    let length = file.metadata().map_err(add_path)?.len();
    let mut buffer = allocate_buffer(length.try_into().unwrap_or(usize::MAX))?;
    file.read_exact(&mut buffer).map_err(add_path)?;
    Ok(buffer)
}
