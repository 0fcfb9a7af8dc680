//! The dictionary: fastText's FNV-1a hash, and an open-addressing table from tokens to ids.
//!
//! A [`Vocabulary`] numbers tokens in insertion order and finds them by linear probing. A
//! [`Dictionary`] is a vocabulary of a model's words followed by its labels. A word's id is its row
//! in the input matrix. An n-gram has no entry: its row is `word count + hash % bucket`.
//!
//! FNV-1a selects those buckets only. The table uses the faster [`Token::lookup_hash`].

mod batch;
#[cfg(feature = "full")]
mod parallel_build;
mod pruned;

use std::cmp::Ordering;
use std::ops::Range;

use bytemuck::{Zeroable, zeroed_vec};

pub use self::pruned::PrunedBuckets;
use crate::kernel::{LANES, prefetch, vectorized};
use crate::sys::memory::prefer_huge_pages;
use crate::text::labels::{LabelFinder, LabelSpan};
use crate::text::token::{EOS, Token};
use crate::text::tokens::Tokens;

/// The initial state of 32-bit FNV-1a.
pub const FNV_OFFSET_BASIS: u32 = 2_166_136_261;

/// One step of FNV-1a. fastText sign-extends the byte, and existing models depend on that.
#[inline(always)]
const fn hash_byte(hash: u32, byte: u8) -> u32 {
    (hash ^ byte as i8 as u32).wrapping_mul(16_777_619)
}

/// Continues an FNV-1a `hash` over `bytes`.
#[inline(always)]
pub fn extend_hash(hash: u32, bytes: &[u8]) -> u32 {
    bytes.iter().fold(hash, |hash, &byte| hash_byte(hash, byte))
}

/// Returns the FNV-1a hash of `bytes`, which determines the bucket of an n-gram.
pub fn hash(bytes: &[u8]) -> u32 {
    extend_hash(FNV_OFFSET_BASIS, bytes)
}

/// Continues each of `hashes` over the low `byte_count` bytes of its lane in `lanes`, least
/// significant first. Zero bytes are padding and are skipped.
#[inline(always)]
pub(crate) fn extend_hash_lanes(hashes: &mut [u32; LANES], lanes: &[u32; LANES], byte_count: u32) {
    for shift in (0..8 * byte_count).step_by(8) {
        for (hash, lane) in hashes.iter_mut().zip(lanes) {
            let byte = (lane >> shift) as u8;
            *hash = if byte == 0 { *hash } else { hash_byte(*hash, byte) };
        }
    }
}

/// Sets `hashes` to the [`hash`] of each of `tokens`, which were split from `text`.
pub fn hash_tokens(tokens: &Tokens, text: &[u8], hashes: &mut Vec<u32>) {
    hashes.clear();
    hashes.resize(tokens.prefix_vectors().len() * LANES, FNV_OFFSET_BASIS);
    let vectors = hashes.as_chunks_mut().0.iter_mut().zip(tokens.prefix_vectors());
    vectorized!(_ => for (hashes, prefixes) in vectors {
        for shift in [0, 32] {
            let mut halves = [0; LANES];
            halves.iter_mut().zip(prefixes).for_each(|(half, x)| *half = (x >> shift) as u32);
            extend_hash_lanes(hashes, &halves, 4);
        }
    });
    hashes.truncate(tokens.spans().len());
    for (hash, span) in hashes.iter_mut().zip(tokens.spans()).filter(|(_, span)| span.len() > 8) {
        *hash = extend_hash(*hash, &text[span][8..]);
    }
}

/// The id of a token that is not in the vocabulary.
pub const ABSENT: u32 = u32::MAX;

/// A token and its count.
pub type TokenCount<'t> = (Token<'t>, i64);

/// One slot of the table. It stores enough of a token to reject most mismatches without a second
/// cache miss.
#[derive(Clone, Copy, Zeroable)]
struct Slot {
    prefix: u64,
    lookup_hash: u32,
    /// The id with its bits inverted, so that zeroed memory is a table of empty slots.
    inverted_id: u32,
}

impl Slot {
    #[inline(always)]
    fn new(token: Token, id: usize) -> Self {
        Self { prefix: token.prefix, lookup_hash: token.lookup_hash, inverted_id: !(id as u32) }
    }

    #[inline(always)]
    fn id(self) -> u32 {
        !self.inverted_id
    }
}

/// Whether two tokens are equal, given that their first eight bytes are.
#[inline(always)]
fn have_equal_tails(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.last_chunk::<8>() == b.last_chunk::<8>() && (a.len() <= 16 || a == b)
}

fn allocate_slots(count: usize) -> Vec<Slot> {
    let slots = zeroed_vec(count);
    prefer_huge_pages(&slots);
    slots
}

/// Maps `lookup_hash` to `0..range_length` by multiplication, which preserves the order of hashes.
#[inline(always)]
fn map_to_range(lookup_hash: u32, range_length: usize) -> usize {
    ((u64::from(lookup_hash) * range_length as u64) >> 32) as usize
}

/// Stores `slot` in the first empty element of `slots`. Returns false if there is none.
#[inline]
fn insert_in_first_empty(slots: &mut [Slot], slot: Slot) -> bool {
    slots.iter_mut().find(|other| other.id() == ABSENT).map(|empty| *empty = slot).is_some()
}

/// Inserts the slot of a new token by linear probing. The table must not be full.
#[inline]
fn insert_slot(slots: &mut [Slot], slot: Slot) {
    let home = map_to_range(slot.lookup_hash, slots.len());
    if !insert_in_first_empty(&mut slots[home..], slot) {
        insert_in_first_empty(slots, slot);
    }
}

/// An open-addressing hash table that numbers tokens in insertion order and counts them.
#[derive(Clone)]
pub struct Vocabulary {
    /// The length is a power of two, and the load factor is at most one half.
    slots: Vec<Slot>,
    /// The bytes of all tokens, each followed by a space.
    text: Vec<u8>,
    /// Token `id` and its space are at `offsets[id]..offsets[id + 1]` in `text`.
    offsets: Vec<usize>,
    counts: Vec<i64>,
}

impl Default for Vocabulary {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Vocabulary {
    /// Creates an empty vocabulary that holds `capacity` tokens without growing.
    pub fn with_capacity(capacity: usize) -> Self {
        // A small table gets a lower load factor, which shortens probe sequences.
        let slots = allocate_slots(
            (2 * capacity).max((4 * capacity).min(1 << 16)).next_power_of_two().max(64),
        );
        Self { slots, text: Vec::new(), offsets: vec![0], counts: Vec::with_capacity(capacity) }
    }

    /// Removes all tokens and keeps the capacity.
    pub fn clear(&mut self) {
        self.slots.fill(Slot::zeroed());
        self.text.clear();
        self.offsets.truncate(1);
        self.counts.clear();
    }

    /// The count of each token, indexed by id.
    pub fn counts(&self) -> &[i64] {
        &self.counts
    }

    /// The number of tokens.
    pub fn entry_count(&self) -> usize {
        self.counts.len()
    }

    /// The bytes of the token with this `id`.
    #[inline]
    pub fn token_bytes(&self, id: usize) -> &[u8] {
        &self.text[self.offsets[id]..self.offsets[id + 1] - 1]
    }

    /// The bytes of all tokens, each followed by a space.
    pub fn as_text(&self) -> &[u8] {
        &self.text
    }

    /// The bytes and the count of each token, in id order.
    pub fn entries(&self) -> impl ExactSizeIterator<Item = (&[u8], i64)> {
        self.counts.iter().enumerate().map(|(id, &count)| (self.token_bytes(id), count))
    }

    /// Returns the index of the slot at which probing for `lookup_hash` starts.
    #[inline(always)]
    fn get_home_index(&self, lookup_hash: u32) -> usize {
        map_to_range(lookup_hash, self.slots.len())
    }

    /// Returns the index of the slot that holds `token`, or of the empty slot where it would be
    /// inserted.
    #[inline(always)]
    fn probe(&self, token: Token) -> usize {
        let mut index = self.get_home_index(token.lookup_hash);
        loop {
            let slot = self.slots[index];
            let may_match = (slot.prefix == token.prefix) & (slot.lookup_hash == token.lookup_hash);
            if slot.id() == ABSENT
                || may_match
                    && (token.bytes.len() < 8
                        || have_equal_tails(self.token_bytes(slot.id() as usize), token.bytes))
            {
                return index;
            }
            index = (index + 1) & (self.slots.len() - 1);
        }
    }

    /// Prefetches the first slot of the probe sequence for `lookup_hash`.
    #[inline]
    pub fn prefetch(&self, lookup_hash: u32) {
        prefetch(&raw const self.slots[self.get_home_index(lookup_hash)]);
    }

    /// Returns the id of `token`, or [`ABSENT`].
    #[inline(always)]
    pub fn find(&self, token: Token) -> u32 {
        self.slots[self.probe(token)].id()
    }

    /// Adds `count` to the count of `token`, inserting it if necessary, and returns its id.
    #[inline(always)]
    pub fn add(&mut self, token: Token, count: i64) -> u32 {
        match self.find(token) {
            ABSENT => self.push(token, count),
            id => self.increase_count(id, count),
        }
    }

    /// Adds `count` to the count of the token with this `id`, and returns `id`.
    #[inline(always)]
    pub fn increase_count(&mut self, id: u32, count: i64) -> u32 {
        self.counts[id as usize] = self.counts[id as usize].saturating_add(count);
        id
    }

    /// Assigns the next id to `token`, even if it has one already: a file may list a token twice.
    pub fn push(&mut self, token: Token, count: i64) -> u32 {
        if 2 * self.entry_count() >= self.slots.len() {
            self.grow();
        }
        let (index, id) = (self.probe(token), self.entry_count() as u32);
        self.slots[index] = Slot::new(token, id as usize);
        self.text.extend_from_slice(token.bytes);
        self.text.push(b' ');
        self.offsets.push(self.text.len());
        self.counts.push(count);
        id
    }

    #[cold]
    fn grow(&mut self) {
        let larger = allocate_slots(2 * self.slots.len());
        for slot in std::mem::replace(&mut self.slots, larger) {
            if slot.id() != ABSENT {
                insert_slot(&mut self.slots, slot);
            }
        }
    }

    /// Returns the count of `token`, if it is present.
    pub fn find_count(&self, token: Token) -> Option<i64> {
        self.counts.get(self.find(token) as usize).copied()
    }

    /// Each token with its count, in id order.
    pub fn tokens(&self) -> impl ExactSizeIterator<Item = TokenCount<'_>> {
        self.select_entries(0..self.entry_count())
    }

    /// Returns the tokens with these `ids`, and their counts.
    pub fn select_entries(
        &self,
        ids: impl ExactSizeIterator<Item = usize>,
    ) -> impl ExactSizeIterator<Item = TokenCount<'_>> {
        ids.map(|id| (Token::new(self.token_bytes(id)), self.counts[id]))
    }

    /// Returns the tokens that `keep` accepts, in descending order of count.
    pub fn sort_by_frequency(&self, keep: impl Fn(Token, i64) -> bool) -> Vec<TokenCount<'_>> {
        let mut selected =
            Vec::from_iter(self.tokens().filter(|&(token, count)| keep(token, count)));
        selected.sort_unstable_by(compare_by_frequency);
        selected
    }
}

/// Orders by descending count, then by bytes, so that the result does not depend on thread
/// scheduling.
#[inline]
pub fn compare_by_frequency(a: &TokenCount, b: &TokenCount) -> Ordering {
    // One integer holds the negated count and the first eight bytes, which decide most comparisons.
    let get_sort_key = |(token, count): &TokenCount| {
        u128::from((i64::MAX - count.max(&0)) as u64) << 64 | u128::from(token.prefix.swap_bytes())
    };
    get_sort_key(a).cmp(&get_sort_key(b)).then_with(|| a.0.bytes.cmp(b.0.bytes))
}

/// A model's vocabulary: its words, then its labels.
#[derive(Clone)]
pub struct Dictionary {
    /// The words and the labels.
    pub vocabulary: Vocabulary,
    /// The number of entries that are words.
    pub word_count: usize,
    /// The number of tokens in the corpus, including those that were dropped.
    pub token_count: i64,
    /// Set if only some n-grams have rows.
    pub pruned: Option<PrunedBuckets>,
    /// Distinguishes labels from words, including tokens that are not in the dictionary.
    pub label_finder: LabelFinder,
}

impl Dictionary {
    /// Creates a dictionary whose first `word_count` entries are words. `prefix` marks labels.
    pub fn new(vocabulary: Vocabulary, word_count: usize, token_count: i64, prefix: &str) -> Self {
        let label_finder = LabelFinder::new(prefix, std::iter::empty());
        let mut dict = Self { vocabulary, word_count, token_count, pruned: None, label_finder };
        dict.set_label_prefix(prefix);
        dict
    }

    /// Sets the prefix that marks labels that are not in the dictionary.
    pub fn set_label_prefix(&mut self, prefix: &str) {
        self.label_finder =
            LabelFinder::new(prefix, (0..self.label_count()).map(|label| self.label(label)));
    }

    /// The number of entries that are labels.
    pub fn label_count(&self) -> usize {
        self.vocabulary.entry_count() - self.word_count
    }

    /// The bytes of the label with this index.
    pub fn label(&self, index: usize) -> &[u8] {
        self.vocabulary.token_bytes(self.word_count + index)
    }

    /// Returns the id of a word, or `None` for a label or an unknown token.
    pub fn word_id(&self, token_bytes: &[u8]) -> Option<u32> {
        Some(self.vocabulary.find(Token::new(token_bytes)))
            .filter(|&id| (id as usize) < self.word_count)
    }

    /// Returns the id of `</s>`, unless its count was below `min_count`.
    pub fn eos_id(&self) -> Option<u32> {
        self.word_id(EOS)
    }

    /// Returns the index of a label among the labels, or `None` for any other token.
    pub fn label_id(&self, token_bytes: &[u8]) -> Option<u32> {
        let id = self.vocabulary.find(Token::new(token_bytes));
        id.checked_sub(self.word_count as u32).filter(|_| id != ABSENT)
    }

    /// Sets `labels` to the spans of the known and unknown labels in `text`.
    #[inline]
    pub fn find_labels(&self, text: &[u8], labels: &mut Vec<LabelSpan>) {
        let is_label = |token: &[u8]| match self.vocabulary.find(Token::new(token)) {
            ABSENT => None,
            id => Some(id as usize >= self.word_count),
        };
        self.label_finder.find(text, is_label, labels);
    }

    /// The number of rows in the input matrix of a model with `bucket` buckets.
    pub fn input_row_count(&self, bucket: u32) -> usize {
        self.word_count
            + self.pruned.as_ref().map_or(bucket as usize, |pruned| pruned.row_indices.len())
    }

    /// The ids of the prediction targets: labels for a classifier, otherwise words.
    pub fn target_ids(&self, supervised: bool) -> Range<usize> {
        if supervised { self.word_count..self.vocabulary.entry_count() } else { 0..self.word_count }
    }

    /// The count of each target.
    pub fn target_counts(&self, supervised: bool) -> &[i64] {
        &self.vocabulary.counts()[self.target_ids(supervised)]
    }

    /// Returns each word's probability of surviving subsampling with the threshold `t`.
    pub fn compute_keep_probabilities(&self, t: f64) -> Vec<f32> {
        let keep_probability = |&count: &i64| {
            let ratio = t * self.token_count as f64 / count as f64;
            (ratio.sqrt() + ratio) as f32
        };
        self.vocabulary.counts()[..self.word_count].iter().map(keep_probability).collect()
    }
}
