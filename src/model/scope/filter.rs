//! A Bloom filter of pairs of a label group and an n-gram, with one hash function.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The sizes of a classifier's filters are this times a power of [`SIZE_RATIO`].
pub const MIN_BYTE_COUNT: usize = 512;
pub const MAX_BYTE_COUNT: usize = 2 << 20;
pub const SIZE_RATIO: usize = 4;

/// An immutable filter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BloomFilter {
    /// The length of `bytes`, which is a power of two.
    pub byte_count: usize,
    /// The fraction of the bits that are set.
    pub false_positive_rate: f32,
    /// The bits, which a file stores after the JSON.
    #[serde(skip)]
    pub bytes: Arc<[u8]>,
}

/// Returns the byte index and the bit mask of a pair. Only the low bits of the hash select them, so
/// repeating a filter's bytes gives a larger filter with the same members. Files depend on this.
#[inline(always)]
pub fn locate_bit(group_key: u32, ngram: u32, byte_count: usize) -> (usize, u8) {
    let hash = (u64::from(group_key ^ ngram).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize;
    ((hash >> 3) & (byte_count - 1), 1 << (hash & 7))
}

/// Returns how many of `ngrams` have their bit set in `bytes`.
#[inline]
pub fn count_hits(bytes: &[u8], group_key: u32, ngrams: &[u32]) -> usize {
    let bits = ngrams.iter().map(|&ngram| locate_bit(group_key, ngram, bytes.len()));
    bits.filter(|&(index, mask)| bytes[index] & mask != 0).count()
}

impl BloomFilter {
    /// Wraps `bytes`, whose length must be a power of two.
    pub fn new(bytes: Vec<u8>) -> Self {
        let set_count: u32 =
            bytes.as_chunks().0.iter().map(|&x| u64::from_le_bytes(x).count_ones()).sum();
        let false_positive_rate = (set_count as f32 / (8 * bytes.len()) as f32).min(0.999);
        Self { byte_count: bytes.len(), false_positive_rate, bytes: bytes.into() }
    }

    /// Estimates how many of `ngram_count` n-grams are members, given their `hit_count`.
    #[inline]
    pub fn subtract_false_positives(&self, hit_count: usize, ngram_count: usize) -> f32 {
        let rate = self.false_positive_rate;
        (hit_count as f32 - rate * ngram_count as f32) / (1.0 - rate)
    }

    /// Whether the size and the rate are in range.
    pub fn is_valid(&self) -> bool {
        self.byte_count == self.bytes.len()
            && self.byte_count.is_power_of_two()
            && (MIN_BYTE_COUNT..=MAX_BYTE_COUNT).contains(&self.byte_count)
            && (0.0..1.0).contains(&self.false_positive_rate)
    }
}
