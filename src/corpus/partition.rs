//! Collects encoded examples into partitions, from any number of threads.

use std::sync::{Mutex, PoisonError};

use super::example::BlockBuilder;
use super::spill::{Block, Store};
use crate::error::Result;
use crate::sys::lock;

/// Blocks with fewer values are concatenated. Otherwise a large corpus would have one tiny block
/// for every pair of a segment and a partition.
const MIN_BLOCK_LEN: usize = 16 << 10;

/// A random subset of the examples that is small enough to be shuffled in memory.
pub struct ShufflePartition {
    pub blocks: Vec<Block<u32>>,
    /// The number of examples.
    pub count: usize,
}

#[derive(Default)]
struct PartitionBuffer {
    blocks: Vec<Block<u32>>,
    pending: BlockBuilder,
    example_count: usize,
}

/// A concurrent writer of partitions.
pub struct PartitionWriter<'a> {
    store: &'a Store,
    buffers: Vec<Mutex<PartitionBuffer>>,
}

impl<'a> PartitionWriter<'a> {
    /// Creates `partition_count` empty partitions, whose blocks are written to `store`.
    pub fn new(store: &'a Store, partition_count: usize) -> Self {
        Self { store, buffers: (0..partition_count).map(|_| Mutex::default()).collect() }
    }

    /// Appends `examples` to the partition at `index`.
    pub fn append(&self, index: usize, mut examples: BlockBuilder) -> Result<()> {
        let lock_buffer = || lock(&self.buffers[index]);
        lock_buffer().example_count += examples.offsets.len();
        if examples.data.len() < MIN_BLOCK_LEN {
            let pending = &mut lock_buffer().pending;
            pending.append(examples);
            if pending.data.len() < MIN_BLOCK_LEN {
                return Ok(());
            }
            examples = std::mem::take(pending);
        }
        let block = self.store.put(examples.into_block())?;
        lock_buffer().blocks.push(block);
        Ok(())
    }

    /// Flushes the pending examples and returns the partitions.
    pub fn finish(self) -> Result<Vec<ShufflePartition>> {
        let flush_buffer = |buffer: Mutex<PartitionBuffer>| {
            let PartitionBuffer { mut blocks, pending, example_count } =
                buffer.into_inner().unwrap_or_else(PoisonError::into_inner);
            blocks.push(self.store.put(pending.into_block())?);
            Ok(ShufflePartition { blocks, count: example_count })
        };
        self.buffers.into_iter().map(flush_buffer).collect()
    }
}
