//! Samples the byte n-grams by which a text is compared with the training corpus.
//!
//! Each sampled character starts a 4-gram and an 8-gram, which may extend into the next words. The short
//! ones distinguish languages and scripts even in a small corpus, and the long ones topics.

use crate::error::Result;
use crate::features::Features;
use crate::text::token::read_prefix;
use crate::text::words::{Splitter, WINDOW_BYTES, Words};

/// About this many offsets of a text are sampled to measure its coverage. The sampling error is
/// then below the variation between in-scope texts.
const FULL_OFFSET_COUNT: usize = 512;

/// One thread's reusable buffers for [`sample_text`].
#[derive(Default)]
pub struct ScopeScratch {
    pub splitter: Splitter,
    pub ngrams: Vec<u32>,
}

/// Returns the number of offsets in each window that samples about `offset_count` in all of `text`.
#[inline]
pub fn divide_among_windows(offset_count: usize, text: &[u8]) -> usize {
    offset_count.div_ceil(text.len().div_ceil(WINDOW_BYTES).max(1))
}

/// Returns the first eight bytes of a string of `len` bytes that starts with `prefix`, a space, and a
/// string that starts with `next_prefix`.
#[inline(always)]
fn join_prefixes(prefix: u64, len: usize, next_prefix: u64) -> u64 {
    prefix | (next_prefix << 8 | u64::from(b' ')).unbounded_shl(8 * len.min(8) as u32)
}

/// Returns the first eight bytes of the two words after the word at `index`.
#[inline(always)]
fn get_following_bytes(prefixes: &[u64], index: usize) -> u64 {
    let [first, second] = [1, 2].map(|distance| *prefixes.get(index + distance).unwrap_or(&0));
    join_prefixes(first, 8 - first.leading_zeros() as usize / 8, second)
}

/// Returns the hashes of the first four and of all eight `bytes`. Files depend on this.
#[inline(always)]
fn hash_ngrams(bytes: u64) -> [u32; 2] {
    let short = (bytes & 0xffff_ffff).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let long = (bytes ^ bytes >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
    [(short >> 32) as u32, (long >> 32) as u32]
}

/// Appends the hashes of the n-grams at up to about `offset_count` characters, which are spread evenly
/// over the words. They do not depend on the white space between words.
#[inline]
pub fn sample_window(Words { text, tokens }: Words, offset_count: usize, ngrams: &mut Vec<u32>) {
    let prefixes = tokens.prefixes();
    if prefixes.len() >= offset_count {
        let step = prefixes.len() / offset_count;
        ngrams.extend((0..offset_count).map(|i| i * step).flat_map(|index| {
            let following = get_following_bytes(prefixes, index);
            hash_ngrams(join_prefixes(prefixes[index], tokens.span(index).len(), following))
        }));
        return;
    }
    let offsets_per_word = offset_count.div_ceil(prefixes.len().max(1));
    for (index, span) in tokens.spans().enumerate() {
        let following = get_following_bytes(prefixes, index);
        let character_starts = span.clone().filter(|&offset| text[offset] & 0xc0 != 0x80);
        for offset in character_starts.take(offsets_per_word) {
            let len = span.end - offset;
            let prefix = read_prefix(&text[offset..]) & u64::MAX >> (64 - 8 * len.min(8));
            ngrams.extend(hash_ngrams(join_prefixes(prefix, len, following)));
        }
    }
}

/// Sets `ngrams` to the full sample of `text`.
pub fn sample_text(
    features: Features,
    text: &[u8],
    splitter: &mut Splitter,
    ngrams: &mut Vec<u32>,
) -> Result<()> {
    let offset_count = divide_among_windows(FULL_OFFSET_COUNT, text);
    ngrams.clear();
    features.for_each_window(text, splitter, |words| sample_window(words, offset_count, ngrams))
}
