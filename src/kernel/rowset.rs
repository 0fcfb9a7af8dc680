//! A set of row ids with constant-time rank, which maps its members to dense indices.

use fearless_simd::{prelude::*, u32x16};

use super::ragged::RaggedArray;
use super::simd::{LANES, compress_lanes, vectorized};

/// A growable bit set, from which a [`RowSet`] is built.
#[derive(Clone, Default)]
pub struct BitSet(Vec<u32>);

impl BitSet {
    /// Adds `id`.
    #[inline]
    pub fn insert(&mut self, id: u32) {
        let word = id as usize / 32;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (id % 32);
    }

    /// Adds all members of `other`.
    pub fn union_with(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }
}

/// The membership bits of 32 consecutive ids, and the number of members before them.
type Block = [u32; 2];

/// A bitmap with a rank index. It takes two bits per id, so it usually stays in cache.
#[derive(Clone)]
pub struct RowSet {
    /// The last block is empty, and represents all higher ids.
    blocks: Vec<Block>,
    size: u32,
}

impl RowSet {
    /// Builds the rank index of `bit_set`.
    pub fn new(bit_set: &BitSet) -> Self {
        let mut size = 0;
        let block = |&bits: &u32| {
            size += bits.count_ones();
            [bits, size - bits.count_ones()]
        };
        Self { blocks: bit_set.0.iter().chain(&[0]).map(block).collect(), size }
    }

    /// Builds the set of `ids`.
    pub fn from_members(ids: impl Iterator<Item = u32>) -> Self {
        let mut bit_set = BitSet::default();
        ids.for_each(|id| bit_set.insert(id));
        Self::new(&bit_set)
    }

    /// The number of members.
    pub fn size(&self) -> usize {
        self.size as usize
    }

    /// Returns the number of members below `id`, if `id` is a member.
    #[inline]
    pub fn rank(&self, id: u32) -> Option<usize> {
        let ([bits, preceding_count], bit) = (self.blocks.get(id as usize / 32)?, 1 << (id % 32));
        (bits & bit != 0).then(|| (preceding_count + (bits & (bit - 1)).count_ones()) as usize)
    }

    /// Copies the blocks at `block_indices` to `out`. This gather does not vectorize, and is
    /// fastest as a separate loop.
    #[inline(never)]
    fn gather_blocks(blocks: &[Block], block_indices: &[[u32; LANES]], out: &mut [[Block; LANES]]) {
        for (out, block_indices) in out.iter_mut().zip(block_indices) {
            for (out, &block_index) in out.iter_mut().zip(block_indices) {
                *out = blocks[block_index as usize];
            }
        }
    }

    /// Replaces the members in `ids[from..]` by `base` plus their ranks, sixteen at a time. Unless
    /// `KEEP_OTHERS`, it removes non-members and adjusts the ascending offsets in `ends`.
    fn map_members<const KEEP_OTHERS: bool>(
        &self,
        ids: &mut Vec<u32>,
        from: usize,
        base: u32,
        ends: &mut [usize],
    ) {
        const VECTORS_PER_GATHER: usize = 8;
        let (len, last) = (ids.len() - from, self.blocks.len() as u32 - 1);
        ids.extend([u32::MAX; LANES]);
        let part = &mut ids[from..];
        let kept = vectorized!(simd => {
            let (mut block_indices, mut blocks) = ([[0; LANES]; VECTORS_PER_GATHER], [[[0; 2]; LANES]; VECTORS_PER_GATHER]);
            let (mut kept, mut ends) = (0, ends.iter_mut().peekable());
            for vector in 0..len.div_ceil(LANES) {
                let offset = vector * LANES;
                if vector % VECTORS_PER_GATHER == 0 {
                    let count = (len - offset).div_ceil(LANES).min(VECTORS_PER_GATHER);
                    for (block_indices, lanes) in block_indices[..count].iter_mut().zip(part[offset..].as_chunks().0) {
                        *block_indices = (u32x16::load_array_ref(simd, lanes) >> 5).min(last).to_array();
                    }
                    Self::gather_blocks(&self.blocks, &block_indices[..count], &mut blocks);
                }
                let pairs = blocks[vector % VECTORS_PER_GATHER].as_flattened();
                let low = u32x16::from_slice(simd, &pairs[..LANES]);
                let high = u32x16::from_slice(simd, &pairs[LANES..]);
                let lanes = u32x16::from_slice(simd, &part[offset..offset + LANES]);
                // Shift the id's bit to the top, which discards the bits of higher ids.
                let bits = low.unzip_low(high) << (!lanes & 31);
                let members = bits.simd_ge(1 << 31);
                let ranks = low.unzip_high(high) + bits.count_ones() + base.wrapping_sub(1);
                if KEEP_OTHERS {
                    members.select(ranks, lanes).store_slice(&mut part[offset..offset + LANES]);
                } else {
                    let members = members.to_bitmask();
                    while let Some(end) = ends.next_if(|end| **end < offset + LANES) {
                        *end = kept + (members & ((1 << (*end - offset)) - 1)).count_ones() as usize;
                    }
                    kept += compress_lanes(simd, ranks, members, &mut part[kept..]);
                }
            }
            ends.for_each(|end| *end = kept);
            kept
        });
        ids.truncate(from + if KEEP_OTHERS { len } else { kept });
    }

    /// Replaces the members in `ids[from..]` by their ranks, and removes non-members.
    pub fn map_to_ranks(&self, ids: &mut Vec<u32>, from: usize) {
        self.map_members::<false>(ids, from, 0, &mut []);
    }

    /// Applies [`Self::map_to_ranks`] to each list.
    pub fn map_lists_to_ranks(&self, lists: &mut RaggedArray) {
        self.map_members::<false>(&mut lists.values, 0, 0, &mut lists.ends);
    }

    /// Replaces the members in `ids` by `base` plus their ranks, and keeps non-members.
    pub fn remap_members(&self, ids: &mut Vec<u32>, base: u32) {
        self.map_members::<true>(ids, 0, base, &mut []);
    }

    /// The members, in ascending order.
    pub fn members(&self) -> impl Iterator<Item = u32> {
        self.blocks.iter().zip(0_u32..).flat_map(|(&[bits, _], id)| {
            let lowest_cleared = |bits: &u32| Some(bits & bits.wrapping_sub(1));
            (std::iter::successors(Some(bits), lowest_cleared).take_while(|&bits| bits != 0))
                .map(move |bits| id * 32 + bits.trailing_zeros())
        })
    }
}
