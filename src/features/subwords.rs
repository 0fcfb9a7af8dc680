//! Hashes character n-grams, for sixteen start positions at a time.

use std::ops::{Range, RangeInclusive};

use fearless_simd::{prelude::*, u32x16};

use crate::dict::{FNV_OFFSET_BASIS, extend_hash_lanes, hash};
use crate::kernel::ragged::RaggedArray;
use crate::kernel::{LANES, append_prefix, compress_lanes, padded, vectorized};
use crate::text::token::is_separator;

/// Separates words. It represents `<` at the start of an n-gram, and `>` anywhere else.
const BOUNDARY: u8 = 0;

fn is_continuation_byte(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

/// A queue of words whose character n-grams are hashed together.
#[derive(Default)]
pub struct Subwords {
    /// The words, each preceded by [`BOUNDARY`].
    bytes: Vec<u8>,
    /// One element per character of `bytes`, holding its UTF-8 bytes in little-endian order.
    chars: Vec<u32>,
    /// For each n-gram length, the hash of the n-gram that starts at each character.
    hashes_by_length: Vec<u32>,
}

impl Subwords {
    /// Adds the tokens of a text.
    #[inline]
    pub fn push_text(&mut self, text: &[u8]) {
        let start = self.bytes.len() + 1;
        self.push_word(text);
        vectorized!(_ => for byte in &mut self.bytes[start..] {
            *byte = if is_separator(*byte) { BOUNDARY } else { *byte };
        });
    }

    /// Adds one word, which may contain white space but no zero byte.
    #[inline]
    pub fn push_word(&mut self, word: &[u8]) {
        self.bytes.push(BOUNDARY);
        self.bytes.extend_from_slice(word);
    }

    /// Removes the range `part` of the most recently added text, whose length was `len`.
    pub fn erase(&mut self, part: Range<usize>, len: usize) {
        let start = self.bytes.len() - len;
        self.bytes[start..][part].fill(BOUNDARY);
    }

    /// Appends the hashes of the queued words' n-grams with these `lengths`, and clears the queue.
    pub fn drain_into(&mut self, lengths: RangeInclusive<usize>, out: &mut Vec<u32>) {
        let len = self.bytes.len();
        self.bytes.resize(padded(len) + 2 * LANES, BOUNDARY);
        if let Some(decoded) = vectorized!(simd => self.decode(simd, len, *lengths.end())) {
            vectorized!(simd => self.hash_all(simd, decoded, &lengths, out));
        } else {
            let words = self.bytes.split(|&byte| byte == BOUNDARY).filter(|word| !word.is_empty());
            words.for_each(|word| hash_ngrams_scalar(word, lengths.clone(), out));
        }
        self.bytes.clear();
    }

    /// Like [`Self::drain_into`], with one list per word. No word may be empty. A list is ordered
    /// by length and then by position, independently of the other words.
    pub fn drain_by_word(&mut self, lengths: RangeInclusive<usize>, out: &mut RaggedArray) {
        let len = self.bytes.len();
        self.bytes.resize(padded(len) + 2 * LANES, BOUNDARY);
        if let Some(decoded) = vectorized!(simd => self.decode(simd, len, *lengths.end())) {
            vectorized!(simd => self.hash_by_word(simd, decoded, &lengths, out));
        } else {
            for word in self.bytes[1..len].split(|&byte| byte == BOUNDARY) {
                lengths.clone().for_each(|n| hash_ngrams_scalar(word, n..=n, &mut out.values));
                out.finish_list();
            }
        }
        self.bytes.clear();
    }

    #[inline(always)]
    fn hash_by_word<S: Simd>(
        &mut self,
        simd: S,
        (count, max_char_bytes): (usize, u32),
        lengths: &RangeInclusive<usize>,
        out: &mut RaggedArray,
    ) {
        let (min_length, max_length, stride) =
            (*lengths.start(), *lengths.end(), padded(count + 1));
        self.hashes_by_length.resize(
            self.hashes_by_length.len().max((max_length + 1 - min_length) * stride + 2 * LANES),
            0,
        );
        let mut opening = 0;
        for first in (0..=count).step_by(LANES) {
            let (mut hashes, mut boundaries) = ([FNV_OFFSET_BASIS; LANES], 0);
            for n in 1..max_length + 1 {
                let at_boundary =
                    extend_ngram_hashes(simd, &mut hashes, &self.chars[first..], n, max_char_bytes);
                boundaries = if n == 1 { at_boundary } else { boundaries };
                if let Some(list) = n.checked_sub(min_length) {
                    self.hashes_by_length[list * stride + first..][..LANES]
                        .copy_from_slice(&hashes);
                }
            }
            let (within, opens_first_word) =
                (u64::MAX >> (63 - (count - first).min(LANES - 1)), u64::from(first == 0));
            boundaries &= within & !opens_first_word;
            while boundaries != 0 {
                let closing = first + boundaries.trailing_zeros() as usize;
                if closing == opening + 1 {
                    // The rest is padding.
                    return;
                }
                for n in min_length..max_length + 1 {
                    // A bracket alone is not an n-gram.
                    let skipped_brackets = usize::from(n == 1);
                    let len = (closing - opening + 2).saturating_sub(n + 2 * skipped_brackets);
                    let hashes = &self.hashes_by_length
                        [(n - min_length) * stride + opening + skipped_brackets..];
                    append_prefix(&mut out.values, hashes, len);
                }
                out.finish_list();
                (opening, boundaries) = (closing, boundaries & (boundaries - 1));
            }
        }
    }

    /// Fills `chars`, followed by `max_length` boundaries. Returns the number of characters and the
    /// byte length of the longest, or `None` if malformed UTF-8 does not fit that representation.
    #[inline(always)]
    fn decode<S: Simd>(&mut self, simd: S, len: usize, max_length: usize) -> Option<(usize, u32)> {
        self.chars.resize(self.chars.len().max(padded(len) + 2 * LANES + max_length), 0);
        let (mut count, mut is_malformed, mut max_char_bytes) = (0, false, u32x16::splat(simd, 0));
        for first in (0..len).step_by(LANES) {
            let window = self.bytes[first..]
                .first_chunk::<{ 2 * LANES }>()
                .expect("bytes is padded by two vectors");
            let mut encoded = u32x16::splat(simd, 0);
            let (mut starts, mut within) = (encoded.simd_eq(0), encoded.simd_eq(0));
            for offset in 0..=4 {
                let mut bytes = [0; LANES];
                bytes
                    .iter_mut()
                    .zip(&window[offset..])
                    .for_each(|(to, &from)| *to = u32::from(from));
                let bytes = u32x16::load_array(simd, bytes);
                let continuing = (bytes & 0xc0).simd_eq(0x80);
                match offset {
                    0 => (encoded, starts) = (bytes, !continuing),
                    4 => {
                        is_malformed |= (within & continuing
                            | (encoded & 0xff).simd_eq(0) & encoded.simd_ne(0))
                        .any_true()
                    }
                    _ => {
                        within &= continuing;
                        encoded = within.select(encoded | bytes << (8 * offset as u32), encoded);
                    }
                }
            }
            max_char_bytes |= starts.select(encoded, max_char_bytes);
            count += compress_lanes(simd, encoded, starts.to_bitmask(), &mut self.chars[count..]);
        }
        self.chars[count..count + LANES + max_length].fill(BOUNDARY.into());
        (!is_malformed).then_some((count, 4 - max_char_bytes.reduce_max().leading_zeros() / 8))
    }

    #[inline(always)]
    fn hash_all<S: Simd>(
        &self,
        simd: S,
        (count, max_char_bytes): (usize, u32),
        lengths: &RangeInclusive<usize>,
        out: &mut Vec<u32>,
    ) {
        let (min_length, max_length, mut filled) = (*lengths.start(), *lengths.end(), out.len());
        let max_per_vector = (max_length + 1 - min_length) * LANES;
        for first in (0..count).step_by(LANES) {
            if out.len() < filled + max_per_vector {
                out.resize(filled + max_per_vector * (count - first).div_ceil(LANES).min(64), 0);
            }
            let (chars, out) = (&self.chars[first..first + LANES + max_length], &mut out[..]);
            let (mut hashes, mut active, mut opening) = ([FNV_OFFSET_BASIS; LANES], 0xffff, 0);
            for n in 1..max_length + 1 {
                let boundaries = extend_ngram_hashes(simd, &mut hashes, chars, n, max_char_bytes);
                // Neither a bracket alone nor `<>` is an n-gram.
                let mask = match n {
                    1 => active & !boundaries,
                    2 => active & !(opening & boundaries),
                    _ => active,
                };
                if n >= min_length {
                    filled += compress_lanes(
                        simd,
                        u32x16::load_array(simd, hashes),
                        mask,
                        &mut out[filled..],
                    );
                }
                (active, opening) =
                    if n == 1 { (active, boundaries) } else { (active & !boundaries, 0) };
                if active == 0 {
                    break;
                }
            }
        }
        out.truncate(filled);
    }
}

/// Extends the hashes of the n-grams that start at the first sixteen `chars` with their `n`th
/// character. Returns a mask of the lanes in which that character is a boundary.
#[inline(always)]
fn extend_ngram_hashes<S: Simd>(
    simd: S,
    hashes: &mut [u32; LANES],
    chars: &[u32],
    n: usize,
    max_char_bytes: u32,
) -> u64 {
    let chars = u32x16::from_slice(simd, &chars[n - 1..][..LANES]);
    let (boundaries, bracket) =
        (chars.simd_eq(u32::from(BOUNDARY)), if n == 1 { b'<' } else { b'>' });
    let chars = boundaries.select(u32x16::splat(simd, bracket.into()), chars);
    extend_hash_lanes(hashes, chars.as_array(), max_char_bytes.max(1));
    boundaries.to_bitmask()
}

/// Appends the hashes of the n-grams of `word`, which may be any bytes.
fn hash_ngrams_scalar(word: &[u8], lengths: RangeInclusive<usize>, out: &mut Vec<u32>) {
    let bracketed = add_brackets(word);
    out.extend(
        list_ngram_spans(&bracketed, lengths).into_iter().map(|span| hash(&bracketed[span])),
    );
}

/// Returns `<word>`.
pub fn add_brackets(word: &[u8]) -> Vec<u8> {
    [b"<", word, b">"].concat()
}

/// Returns the byte ranges of the n-grams of a bracketed word, in fastText's order.
pub fn list_ngram_spans(bracketed: &[u8], lengths: RangeInclusive<usize>) -> Vec<Range<usize>> {
    let is_char_start =
        |&offset: &usize| bracketed.get(offset).is_none_or(|&byte| !is_continuation_byte(byte));
    let mut char_offsets = Vec::with_capacity(bracketed.len() + 1);
    char_offsets.extend((0..=bracketed.len()).filter(is_char_start));
    let chars = char_offsets.len() - 1;
    let mut spans = Vec::with_capacity(chars * lengths.clone().count().min(chars));
    for start in 0..chars {
        for n in lengths.clone().take_while(|n| start + n <= chars) {
            if n > 1 || (start > 0 && start + 1 < chars) {
                spans.push(char_offsets[start]..char_offsets[start + n]);
            }
        }
    }
    spans
}
