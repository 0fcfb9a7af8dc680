//! Large zeroed buffers whose allocation can fail without aborting the process.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut, try_zeroed_vec};

#[cfg(feature = "full")]
use super::os_memory::{HUGE_PAGE, create_memory_error};
#[cfg(feature = "full")]
pub use super::os_memory::{available_bytes, ensure_available, prefer_huge_pages, trim_heap};
use crate::error::{Error, Result};

/// Bytes with shared ownership: a mapped file, a buffer or a caller's array.
pub type SharedBytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

enum Pages {
    Heap(Vec<CacheLine>),
    #[cfg(feature = "full")]
    Mapped(memmap2::MmapMut),
}

/// Zeroed bytes that are aligned to a cache line. A large buffer uses huge pages.
pub struct Buffer {
    pages: Pages,
    len: usize,
}

impl Buffer {
    /// Allocates `len` bytes. Fails if they are not available, before the OOM killer would act.
    pub fn zeroed(len: usize) -> Result<Self> {
        #[cfg(feature = "full")]
        if len >= HUGE_PAGE / 2 {
            return Self::map_anonymous(len);
        }
        let lines = try_zeroed_vec(len.div_ceil(size_of::<CacheLine>()))
            .map_err(|()| Error::Memory(format!("cannot allocate {len} bytes")))?;
        Ok(Self { pages: Pages::Heap(lines), len })
    }

    #[cfg(feature = "full")]
    fn map_anonymous(len: usize) -> Result<Self> {
        let advice =
            "In training, lower dim or bucket, or raise min_count; in loading, pass mmap=True";
        ensure_available(len, advice)?;
        trim_heap(len);
        let map = memmap2::MmapMut::map_anon(len.next_multiple_of(HUGE_PAGE))
            .map_err(|_| create_memory_error(len, advice))?;
        // Only a hint: rows are read at random, and each would miss the TLB with small pages.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { pages: Pages::Mapped(map), len })
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        match &self.pages {
            Pages::Heap(lines) => &cast_slice(lines)[..self.len],
            #[cfg(feature = "full")]
            Pages::Mapped(map) => &map[..self.len],
        }
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        match &mut self.pages {
            Pages::Heap(lines) => &mut cast_slice_mut(lines)[..self.len],
            #[cfg(feature = "full")]
            Pages::Mapped(map) => &mut map[..self.len],
        }
    }
}

/// The inference-only build cannot query the system, so it assumes that memory is available.
#[cfg(not(feature = "full"))]
pub fn ensure_available(_bytes: usize, _advice: &str) -> Result<()> {
    Ok(())
}

/// The inference-only build gives the system no hints.
#[cfg(not(feature = "full"))]
pub fn prefer_huge_pages<T>(_slice: &[T]) {}
