//! Splits text into tokens, 64 bytes at a time.

use std::ops::Range;

use fearless_simd::{prelude::*, u8x64};

use super::token::{Token, hash_token, hash_token_with_suffix, read_prefix};
use crate::kernel::{LANES, padded, vectorized};

/// The tokens of one text, as parallel arrays, so that each step is a mostly branch-free loop.
#[derive(Default)]
pub struct Tokens {
    /// The start offset and the end offset of each token, interleaved.
    boundaries: Vec<u32>,
    prefixes: Vec<u64>,
    lookup_hashes: Vec<u32>,
    len: usize,
}

impl Tokens {
    /// Finds the tokens of `text`, which must be shorter than 4 GB.
    pub fn split(&mut self, text: &[u8]) {
        vectorized!(simd => {
            self.find_boundaries(simd, text);
            self.compute_lookup_hashes(text);
        });
    }

    #[inline(always)]
    fn find_boundaries<S: Simd>(&mut self, simd: S, text: &[u8]) {
        let (blocks, remainder) = text.as_chunks::<64>();
        let mut last = [0; 64];
        last[..remainder.len()].copy_from_slice(remainder);
        let (mut boundary_count, mut carry) = (0, 0);
        for (block_index, block) in blocks.iter().chain([&last]).enumerate() {
            let bytes = u8x64::load_array_ref(simd, block);
            let separators = bytes.simd_eq(b' ') | bytes.simd_eq(0) | (bytes - b'\t').simd_lt(5);
            let in_token = !separators.to_bitmask();
            let mut edges = in_token ^ (in_token << 1 | carry);
            carry = in_token >> 63;
            if self.boundaries.len() < boundary_count + 64 {
                self.boundaries.resize(2 * boundary_count + 64, 0);
            }
            let output =
                self.boundaries[boundary_count..boundary_count + 64].as_chunks_mut::<16>().0;
            let count = edges.count_ones() as usize;
            // Writing whole groups of 16 makes the iteration count predictable.
            for group in &mut output[..count.div_ceil(16)] {
                for edge in group {
                    *edge = (block_index as u32 * 64).wrapping_add(edges.trailing_zeros());
                    edges &= edges.wrapping_sub(1);
                }
            }
            boundary_count += count;
        }
        self.len = boundary_count / 2;
    }

    #[inline(always)]
    fn compute_lookup_hashes(&mut self, text: &[u8]) {
        if self.prefixes.len() < padded(self.len) {
            self.prefixes.resize(padded(self.len), 0);
            self.lookup_hashes.resize(padded(self.len), 0);
        }
        let spans = self.boundaries[..2 * self.len].as_chunks::<2>().0;
        for ((prefix, lookup_hash), &[start, end]) in
            self.prefixes.iter_mut().zip(&mut self.lookup_hashes).zip(spans)
        {
            let (start, end) = (start as usize, end as usize);
            let bytes = &text[start..end];
            (*prefix, *lookup_hash) = match (text[start..].first_chunk(), text[..end].last_chunk())
            {
                (Some(&first), Some(&last)) => {
                    let prefix =
                        u64::from_le_bytes(first) & u64::MAX >> (64 - 8 * bytes.len().min(8));
                    (prefix, hash_token_with_suffix(prefix, u64::from_le_bytes(last), bytes))
                }
                _ => (read_prefix(bytes), hash_token(read_prefix(bytes), bytes)),
            };
        }
    }

    /// The lookup hash of each token.
    #[inline]
    pub fn lookup_hashes(&self) -> &[u32] {
        &self.lookup_hashes[..self.len]
    }

    /// The first eight bytes of each token.
    #[inline]
    pub fn prefixes(&self) -> &[u64] {
        &self.prefixes[..self.len]
    }

    /// [`Self::prefixes`] in whole SIMD vectors. The lanes after the last token are arbitrary.
    #[inline]
    pub fn prefix_vectors(&self) -> &[[u64; LANES]] {
        self.prefixes[..padded(self.len)].as_chunks().0
    }

    /// The number of tokens that start before the offset `byte`.
    #[inline]
    pub fn count_before(&self, byte: usize) -> usize {
        let spans = self.boundaries[..2 * self.len].as_chunks::<2>().0;
        spans.partition_point(|&[start, _]| (start as usize) < byte)
    }

    /// The byte range of token `i`.
    #[inline(always)]
    pub fn span(&self, i: usize) -> Range<usize> {
        self.boundaries[2 * i] as usize..self.boundaries[2 * i + 1] as usize
    }

    /// Returns token `i`. `text` is the text that was split.
    #[inline(always)]
    pub fn get<'t>(&self, text: &'t [u8], i: usize) -> Token<'t> {
        Token {
            bytes: &text[self.span(i)],
            prefix: self.prefixes[i],
            lookup_hash: self.lookup_hashes[i],
        }
    }

    /// The byte range of each token.
    #[inline]
    pub fn spans(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        let spans = self.boundaries[..2 * self.len].as_chunks::<2>().0;
        spans.iter().map(|&[start, end]| start as usize..end as usize)
    }
}

/// Splits `text` into chunks of about `size` bytes. Each ends just after a byte that `is_terminator`
/// accepts.
pub fn split_into_chunks(
    text: &[u8],
    size: usize,
    is_terminator: impl Fn(u8) -> bool,
) -> impl Iterator<Item = &[u8]> {
    let mut remainder = text;
    std::iter::from_fn(move || {
        let after_size = remainder.get(size..).unwrap_or_default();
        let end = after_size
            .iter()
            .position(|&byte| is_terminator(byte))
            .map_or(remainder.len(), |offset| size + offset + 1);
        remainder.split_off(..end).filter(|chunk| !chunk.is_empty())
    })
}
