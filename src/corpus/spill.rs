//! Stores blocks of data in memory up to a budget, and spills the rest to a temporary file.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::error::{IoContext, Result};
use crate::sys::lazy::Lazy;
use crate::sys::positioned::{read_at, write_at};

/// A handle to a block in a [`Store`].
pub enum Block<T> {
    InMemory(Arc<Vec<T>>),
    /// `len` items at byte `offset` of the store's file.
    Spilled {
        offset: u64,
        len: usize,
    },
}

/// A memory budget and a spill file. The file is unlinked, so it is freed even if the process is killed.
pub struct Store {
    budget: usize,
    total_bytes: AtomicUsize,
    file: Lazy<File>,
    /// The number of bytes reserved in `file`.
    spilled_bytes: AtomicU64,
}

impl Store {
    /// Creates a store that keeps up to `budget` bytes in memory.
    pub fn new(budget: usize) -> Self {
        Self { budget, total_bytes: 0.into(), file: Lazy::new(), spilled_bytes: 0.into() }
    }

    /// Returns the memory budget in bytes.
    pub fn budget(&self) -> usize {
        self.budget
    }

    /// Returns the size in bytes of all blocks, in memory or spilled.
    pub fn size(&self) -> usize {
        self.total_bytes.load(Relaxed)
    }

    fn with_file(&self, operation: impl FnOnce(&File) -> io::Result<()>) -> Result<()> {
        self.file.get_or_try_init(tempfile::tempfile).and_then(operation).with_context(|| {
            let directory = std::env::temp_dir();
            format!(
                "cannot spill the corpus to {} (set TMPDIR, or raise `memory`)",
                directory.display()
            )
        })
    }

    /// Stores `items` as a block.
    pub fn put<T: Pod>(&self, mut items: Vec<T>) -> Result<Block<T>> {
        let size = size_of_val(items.as_slice());
        if self.total_bytes.fetch_add(size, Relaxed) + size <= self.budget {
            items.shrink_to_fit();
            return Ok(Block::InMemory(Arc::new(items)));
        }
        let offset = self.spilled_bytes.fetch_add(size as u64, Relaxed);
        self.with_file(|file| write_at(file, cast_slice(&items), offset))?;
        Ok(Block::Spilled { offset, len: items.len() })
    }

    /// Returns the items of `block`, which must belong to this store.
    pub fn get<T: Pod>(&self, block: &Block<T>) -> Result<Arc<Vec<T>>> {
        match *block {
            Block::InMemory(ref items) => Ok(items.clone()),
            Block::Spilled { offset, len } => {
                let mut items = vec![T::zeroed(); len];
                self.with_file(|file| read_at(file, cast_slice_mut(&mut items), offset))?;
                Ok(Arc::new(items))
            }
        }
    }
}
