//! Loads a model from the file system, by copying the file or by mapping it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use bytemuck::cast_slice_mut;
use memmap2::Mmap;

use super::appendix;
use super::int8::round_input;
use super::read::{Encoding, Reader, SIGNATURE_BYTES, check_magic, parse};
use crate::error::{Error, IoContext, Result};
use crate::model::Model;
use crate::sys::memory::{Buffer, SharedBytes};
use crate::sys::output_file::is_held_open;
use crate::sys::parallel;
use crate::sys::positioned::read_at;

/// Loads a model by copying its file on `threads` threads, or on all cores if that is 0.
///
/// `prefix` marks labels that are not in the dictionary, unless the file records its own prefix.
pub fn load(path: &Path, prefix: &str, threads: usize) -> Result<Model> {
    load_with(path, prefix, threads, |_| Ok(None))
}

/// Like [`load`], but maps the file, so that processes share one copy of the weights. A pipe, or a
/// file that this process has open for writing, is copied instead.
///
/// # Safety
/// No process may modify or truncate the file while the model, or one derived from it, is alive.
/// Replacing the file by renaming is allowed.
pub unsafe fn load_mapped(path: &Path, prefix: &str, threads: usize) -> Result<Model> {
    load_with(path, prefix, threads, |file| {
        let may_map = !is_held_open(&file.metadata()?);
        // SAFETY: the caller guarantees that the file does not change.
        may_map.then(|| unsafe { Mmap::map(file) }).transpose()
    })
}

/// Like [`load`] followed by [`Model::with_int8_rows`], but rounds the input rows while it reads
/// them, so that the floats are never in memory whole. A pipe is read whole first.
pub fn load_int8(path: &Path, prefix: &str, threads: usize) -> Result<Model> {
    match stream_int8(path, prefix, threads) {
        Ok(Some(model)) => Ok(model),
        // A pipe, a quantized file, or an invalid one, for which `load` gives the exact offset.
        Ok(None) | Err(Error::ModelFile(_)) => load(path, prefix, threads)?.with_int8_rows(threads),
        Err(error) => Err(error),
    }
}

/// Returns `None` unless `path` is a regular file with a whole input matrix of floats.
fn stream_int8(path: &Path, prefix: &str, threads: usize) -> Result<Option<Model>> {
    const MIN_HEAD_BYTES: usize = 1 << 20;
    if !path.is_file() {
        return Ok(None);
    }
    let name = path.display().to_string();
    let context = || describe_open_failure(&name);
    let file = File::open(path).with_context(context)?;
    let len = file.metadata().with_context(context)?.len() as usize;
    let read_range = |start: usize, end: usize| -> Result<SharedBytes> {
        let mut buffer = Buffer::zeroed(end - start)?;
        read_at(&file, buffer.as_mut(), start as u64).with_context(context)?;
        Ok(Arc::new(buffer))
    };
    check_magic((*read_range(0, len.min(SIGNATURE_BYTES as usize))?).as_ref(), &name)?;
    // The file does not store the size of its dictionary, so longer prefixes are tried in turn.
    let mut head_len = MIN_HEAD_BYTES;
    let (head, start) = loop {
        let bytes = read_range(0, head_len.min(len))?;
        let mut reader = Reader::new(&bytes, &name);
        match reader.read_head(prefix) {
            Ok(head) if head.encoding != Encoding::Float => return Ok(None),
            Ok(head) if reader.expect_shape(head.input_shape()).is_ok() => {
                break (head, reader.offset);
            }
            _ if head_len >= len => return Ok(None),
            _ => head_len *= 4,
        }
    };
    let (shape, row_bytes) = (head.input_shape(), head.input_shape().1 * size_of::<f32>());
    let end = shape.0.saturating_mul(row_bytes).saturating_add(start);
    if end > len {
        return Ok(None);
    }
    let read_rows = |first: usize, out: &mut [f32]| {
        read_at(&file, cast_slice_mut(out), (start + first * row_bytes) as u64)
            .with_context(context)
    };
    Reader::new(&read_range(end, len)?, &name)
        .read_tail(head, |appendix| round_input(shape, appendix, threads, read_rows))
        .map(Some)
}

fn describe_open_failure(name: &str) -> String {
    format!("{name} cannot be opened for loading!")
}

fn load_with(
    path: &Path,
    prefix: &str,
    threads: usize,
    try_map: impl FnOnce(&File) -> io::Result<Option<Mmap>>,
) -> Result<Model> {
    let name = path.display().to_string();
    let context = || describe_open_failure(&name);
    let (mut file, mut contents) = (File::open(path).with_context(context)?, Vec::new());
    InterruptibleReader(&mut file)
        .take(SIGNATURE_BYTES)
        .read_to_end(&mut contents)
        .with_context(context)?;
    check_magic(&contents, &name)?;
    let metadata = file.metadata().with_context(context)?;
    let bytes: SharedBytes = if !metadata.is_file() {
        InterruptibleReader(&mut file).read_to_end(&mut contents).with_context(context)?;
        Arc::new(contents)
    } else if let Some(mapping) = try_map(&file).with_context(context)? {
        Arc::new(mapping)
    } else {
        Arc::new(AlignedCopy::read(&file, metadata.len() as usize, threads, context)?)
    };
    parse(&bytes, &name, prefix)
}

/// A copy of a file, offset so that the input matrix starts on a cache line. That saves about 10%
/// of prediction time at dim=16.
struct AlignedCopy {
    buffer: Buffer,
    start: usize,
}

impl AlignedCopy {
    fn read(
        file: &File,
        len: usize,
        threads: usize,
        describe: impl Fn() -> String + Sync,
    ) -> Result<Self> {
        const JOB_BYTES: usize = 4 << 20;
        /// The output matrix's flag and shape.
        const BETWEEN_MATRICES: usize = 17;
        // The end of the input matrix is cheaper to find than its start. A wrong estimate only
        // costs speed.
        let mut tail = vec![0; len.min(16 << 10)];
        let before = len - tail.len();
        read_at(file, &mut tail, before as u64).with_context(&describe)?;
        let start = (appendix::find_appendix_len(&tail) + BETWEEN_MATRICES).wrapping_sub(len) % 64;
        let mut buffer = Buffer::zeroed(start + len)?;
        // Job boundaries coincide with those of huge pages.
        let jobs = buffer.as_mut().chunks_mut(JOB_BYTES).enumerate();
        parallel::for_each(threads, jobs, |(), (job, chunk)| {
            let skipped = if job == 0 { start } else { 0 };
            read_at(file, &mut chunk[skipped..], (job * JOB_BYTES + skipped - start) as u64)
                .with_context(&describe)
        })?;
        Ok(Self { buffer, start })
    }
}

impl AsRef<[u8]> for AlignedCopy {
    fn as_ref(&self) -> &[u8] {
        &self.buffer.as_ref()[self.start..]
    }
}

/// Polls for an interrupt while reading. `read_to_end` alone would resume blocking on a pipe.
struct InterruptibleReader<'a>(&'a mut File);

impl Read for InterruptibleReader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        parallel::check_interrupt().map_err(io::Error::other)?;
        // With SA_RESTART, which some libraries set, a blocked read ignores signals, so poll first.
        #[cfg(unix)]
        {
            use rustix::event::{PollFd, PollFlags, Timespec, poll};
            let timeout = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
            if poll(&mut [PollFd::new(self.0, PollFlags::IN)], Some(&timeout))? == 0 {
                return Err(io::ErrorKind::Interrupted.into());
            }
        }
        self.0.read(out)
    }
}
