//! Lookup and insertion of many tokens at once, with prefetching so that cache misses overlap.

use std::hint::select_unpredictable;

use super::{ABSENT, TokenCount, Vocabulary};
use crate::kernel::prefetch;
use crate::text::token::Token;
use crate::text::tokens::Tokens;

/// A table of up to this many slots (1 MB) stays in cache, and is not prefetched.
const MAX_CACHED_SLOTS: usize = 1 << 16;

impl Vocabulary {
    /// Sets `ids` to the id of each of `tokens`, which were split from `text`.
    #[inline]
    pub fn find_all(&self, tokens: &Tokens, text: &[u8], ids: &mut Vec<u32>) {
        // The first probe resolves most tokens. Making it for all of them without a branch lets the
        // cache misses overlap.
        const UNRESOLVED: u32 = ABSENT - 1;
        let is_large = self.slots.len() > MAX_CACHED_SLOTS;
        if is_large {
            tokens.lookup_hashes().iter().for_each(|&lookup_hash| self.prefetch(lookup_hash));
        }
        ids.clear();
        ids.extend(tokens.prefixes().iter().zip(tokens.lookup_hashes()).map(
            |(&prefix, &lookup_hash)| {
                let slot = self.slots[self.get_home_index(lookup_hash)];
                let is_short = prefix >> 56 == 0;
                select_unpredictable(
                    (slot.id() == ABSENT) | (slot.prefix == prefix) & is_short,
                    slot.id(),
                    UNRESOLVED,
                )
            },
        ));
        let get_home_id =
            |i: usize| self.slots[self.get_home_index(tokens.lookup_hashes()[i])].id() as usize;
        for (ids, first) in ids.chunks_mut(256).zip((0..).step_by(256)) {
            let (mut unresolved, mut count) = ([0_u8; 256], 0);
            for (index, &id) in ids.iter().enumerate() {
                unresolved[count % 256] = index as u8;
                count += usize::from(id == UNRESOLVED);
            }
            let unresolved = unresolved[..count].iter().map(|&index| first + usize::from(index));
            if is_large {
                unresolved.clone().for_each(|i| prefetch(&raw const self.offsets[get_home_id(i)]));
                unresolved
                    .clone()
                    .for_each(|i| prefetch(self.token_bytes(get_home_id(i)).as_ptr()));
            }
            unresolved.for_each(|i| ids[i - first] = self.find(tokens.get(text, i)));
        }
    }

    /// Builds a vocabulary that numbers `entries` in order.
    pub fn from_entries<'t>(entries: impl ExactSizeIterator<Item = TokenCount<'t>>) -> Self {
        let mut vocabulary = Self::with_capacity(entries.len());
        vocabulary.insert_with_prefetch(entries, Self::push);
        vocabulary
    }

    /// Adds the counts of `entries`, inserting new tokens.
    pub fn add_all(&mut self, entries: &[TokenCount]) {
        if self.entry_count() == 0 {
            *self = Self::with_capacity(entries.len());
        }
        self.insert_with_prefetch(entries.iter().copied(), Self::add);
    }

    /// Calls `insert` on each entry after prefetching its slot and its bytes.
    pub(super) fn insert_with_prefetch<'t>(
        &mut self,
        mut entries: impl ExactSizeIterator<Item = TokenCount<'t>>,
        insert: impl Fn(&mut Self, Token, i64) -> u32,
    ) {
        const PREFETCH_DISTANCE: usize = 32;
        let mut batch = Vec::new();
        while entries.len() > 0 {
            batch.extend(entries.by_ref().take(PREFETCH_DISTANCE));
            for (token, _) in &batch {
                self.prefetch(token.lookup_hash);
                prefetch(token.bytes.as_ptr());
            }
            batch.drain(..).for_each(|(token, count)| _ = insert(self, token, count));
        }
    }
}
