//! The concurrent hash table of the word cache. It admits a word at its second occurrence, until it
//! is full.
//!
//! Entries are written once and never evicted, without locks, so the table is safe across threads
//! and `fork`.

use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::{cast, zeroed_slice_box};

use crate::error::Result;
use crate::kernel::matrix::SharedMatrix;
use crate::kernel::prefetch;

/// Longer words rarely repeat, and are not cached.
const MAX_WORD_BYTES: usize = 24;
/// A word can occupy either of two slots in one cache line. With four slots per word of capacity,
/// both are rarely occupied.
const SLOTS_PER_WORD: usize = 4;
/// The state of a slot that is being filled.
const CLAIMED: u64 = u64::MAX << 32;

/// The bytes of a word, padded with zeros. All zeros if it is longer than [`MAX_WORD_BYTES`].
#[derive(Clone, Copy, Default)]
pub struct WordKey([u64; MAX_WORD_BYTES / 8]);

impl WordKey {
    /// Returns the key of `text[span]`.
    #[inline(always)]
    pub fn from_span(text: &[u8], span: Range<usize>) -> Self {
        const MASKS: [[u8; MAX_WORD_BYTES]; 2] = [[u8::MAX; MAX_WORD_BYTES], [0; MAX_WORD_BYTES]];
        let len = select_unpredictable(span.len() > MAX_WORD_BYTES, 0, span.len());
        let bytes = text[span.start..].first_chunk().copied().unwrap_or_else(|| {
            let mut last = [0; MAX_WORD_BYTES];
            last[..len].copy_from_slice(&text[span.start..][..len]);
            last
        });
        let mask = MASKS.as_flattened()[MAX_WORD_BYTES - len..]
            .first_chunk()
            .expect("MASKS is twice as long as a key");
        let [bytes, mask]: [[u64; 3]; 2] =
            [cast::<[u8; MAX_WORD_BYTES], _>(bytes), cast::<[u8; MAX_WORD_BYTES], _>(*mask)];
        Self([bytes[0] & mask[0], bytes[1] & mask[1], bytes[2] & mask[2]])
    }
}

/// The row of a word's sum, and its number of features. A count of 0 means a cache miss.
#[derive(Clone, Copy)]
pub struct Entry {
    pub index: u32,
    pub feature_count: u32,
}

/// A state followed by a [`WordKey`]. The state goes from zero, to the hash of the latest candidate
/// word, to [`CLAIMED`], to an [`Entry`]. Only an entry has nonzero low 32 bits: its feature count.
type Slot = [AtomicU64; 4];

/// A fixed-capacity map from words to the sums of their rows.
pub struct WordTable {
    /// The system zeroes these pages on first use, so loading stays fast.
    atomics: Box<[AtomicU64]>,
    pair_count: usize,
    pub sums: SharedMatrix,
    pub capacity: u32,
    used_count: AtomicU32,
}

impl WordTable {
    /// Creates an empty table for `capacity` sums of `cols` columns.
    pub fn new(capacity: usize, cols: usize) -> Result<Self> {
        let pair_count = SLOTS_PER_WORD * capacity / 2 + 1;
        let (atomics, sums) =
            (zeroed_slice_box(8 * (pair_count + 1)), SharedMatrix::zeros(capacity, cols)?);
        Ok(Self { atomics, pair_count, sums, capacity: capacity as u32, used_count: 0.into() })
    }

    #[inline(always)]
    fn slots(&self, lookup_hash: u32) -> &[Slot; 2] {
        let aligned = self.atomics.as_ptr().addr().wrapping_neg() % 64 / 8;
        let first =
            aligned + 8 * ((u64::from(lookup_hash) * self.pair_count as u64) >> 32) as usize;
        self.atomics[first..first + 8]
            .as_chunks()
            .0
            .first_chunk()
            .expect("eight atomics are two slots")
    }

    /// Prefetches the slots for `lookup_hash`.
    #[inline(always)]
    pub fn prefetch(&self, lookup_hash: u32) {
        prefetch(self.slots(lookup_hash));
    }

    /// Returns the entry of the word.
    #[inline(always)]
    pub fn find(&self, lookup_hash: u32, WordKey(word): WordKey) -> Entry {
        let load_matching_state = |[state, a, b, c]: &Slot| {
            let state = state.load(Acquire);
            let compute_difference = |atomic: &AtomicU64, i: usize| atomic.load(Relaxed) ^ word[i];
            select_unpredictable(
                compute_difference(a, 0) | compute_difference(b, 1) | compute_difference(c, 2) == 0,
                state,
                0,
            )
        };
        let [first, second] = self.slots(lookup_hash);
        let (first, second) = (load_matching_state(first), load_matching_state(second));
        let state = select_unpredictable(first as u32 > 0, first, second);
        Entry { index: (state >> 32) as u32, feature_count: state as u32 }
    }

    /// Caches a word's `sum` if the table is not full and the word is its slot's latest candidate.
    /// Otherwise makes it the candidate.
    #[inline]
    pub fn try_insert(&self, lookup_hash: u32, word: WordKey, feature_count: usize, sum: &[f32]) {
        let is_eligible =
            self.used_count.load(Relaxed) < self.capacity && feature_count > 0 && word.0[0] != 0;
        if !is_eligible || self.find(lookup_hash, word).feature_count > 0 {
            return;
        }
        let mut slots = self.slots(lookup_hash).iter().map(|slot| (slot, slot[0].load(Relaxed)));
        let Some(([state, key_words @ ..], old_state)) = slots.find(|slot| slot.1 as u32 == 0)
        else {
            return;
        };
        // Dropping one bit of the hash keeps the state distinct from `CLAIMED`.
        let candidate_state = u64::from(lookup_hash >> 1) << 32;
        let next = if old_state == candidate_state { CLAIMED } else { candidate_state };
        let is_swapped = old_state != CLAIMED
            && state.compare_exchange(old_state, next, Relaxed, Relaxed).is_ok();
        if is_swapped && next == CLAIMED {
            let index = self.used_count.fetch_add(1, Relaxed);
            if index < self.capacity {
                // SAFETY: `fetch_add` gave this thread the row, and the store below publishes it.
                unsafe { self.sums.write_row(index, sum) };
                key_words
                    .iter()
                    .zip(word.0)
                    .for_each(|(atomic, bytes)| atomic.store(bytes, Relaxed));
                state.store(u64::from(index) << 32 | feature_count as u64, Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::matrix::Matrix;
    use crate::kernel::{SumMode, sum_rows};

    fn make_key(word: &str) -> WordKey {
        WordKey::from_span(word.as_bytes(), 0..word.len())
    }

    #[test]
    fn word_is_cached_on_second_insert_and_distinguished_from_collisions() {
        let (table, long) = (WordTable::new(9, 4).unwrap(), "x".repeat(MAX_WORD_BYTES));
        for (word, feature_count) in [(&*long, 3), ("short", 5), ("third", 0)] {
            for expected in [0, feature_count, feature_count] {
                table.try_insert(7, make_key(word), feature_count.max(1), &[1.0; 4]);
                assert_eq!(table.find(7, make_key(word)).feature_count as usize, expected);
            }
        }
        for other in [&long[1..], &(long.clone() + "x"), &(long[1..].to_owned() + "y"), "shor"] {
            assert_eq!(table.find(7, make_key(other)).feature_count, 0);
        }
    }

    #[test]
    fn concurrent_readers_see_complete_entries_up_to_capacity() {
        let (table, no_rows) = (WordTable::new(500, 64).unwrap(), Matrix::zeros(0, 64).unwrap());
        let count_hits = || {
            let mut hits = 0;
            for number in (0..3000_u32).map(|i| i / 3 + 1) {
                let (lookup_hash, word) =
                    (number.wrapping_mul(0x9e37_79b1), make_key(&number.to_string()));
                let (Entry { index, feature_count }, mut sum) =
                    (table.find(lookup_hash, word), [0.0; 64]);
                if feature_count > 0 {
                    sum_rows(
                        table.sums.concatenate(&no_rows),
                        &[index],
                        SumMode::Cached,
                        1.0,
                        &mut sum,
                    );
                    assert_eq!((feature_count, sum), (number, [number as f32; 64]));
                    hits += 1;
                }
                table.try_insert(lookup_hash, word, number as usize, &[number as f32; 64]);
            }
            hits
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(count_hits)));
        assert!((3 * 450..=3 * 500).contains(&count_hits()));
    }
}
