//! Positional file I/O, which many threads may use concurrently.

use std::fs::File;
use std::io;

/// Fills `buffer` with the bytes at `offset`.
pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    cfg_select! {
        unix => std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset),
        _ => with_cursor_at(file, offset, |mut file| io::Read::read_exact(&mut file, buffer)),
    }
}

/// Writes all of `buffer` at `offset`.
pub fn write_at(file: &File, buffer: &[u8], offset: u64) -> io::Result<()> {
    cfg_select! {
        unix => std::os::unix::fs::FileExt::write_all_at(file, buffer, offset),
        _ => with_cursor_at(file, offset, |mut file| io::Write::write_all(&mut file, buffer)),
    }
}

/// Without positional system calls, threads share the file's cursor under a lock.
#[cfg(not(unix))]
fn with_cursor_at(
    mut file: &File,
    offset: u64,
    operation: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    static CURSOR: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _guard = CURSOR.lock();
    io::Seek::seek(&mut file, io::SeekFrom::Start(offset))?;
    operation(file)
}
