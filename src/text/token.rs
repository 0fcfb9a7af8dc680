//! One token, and the lookup hash by which hash tables find it.
//!
//! The lookup hash reads eight bytes per step, where FNV-1a reads one. No file depends on it.

/// The token that ends every line.
pub const EOS: &[u8] = b"</s>";
/// The [`Token::prefix`] of `</s>`.
pub const EOS_PREFIX: u64 = u64::from_le_bytes(*b"</s>\0\0\0\0");

/// Whether a byte is one of the seven that end a token.
#[inline(always)]
pub fn is_separator(byte: u8) -> bool {
    (byte == 0) | (byte == b' ') | (byte.wrapping_sub(b'\t') < 5)
}

/// A token with the precomputed values that a hash table lookup needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token<'a> {
    /// The token's bytes.
    pub bytes: &'a [u8],
    /// The first eight bytes, padded with zeros.
    pub prefix: u64,
    /// A fast hash of `bytes`. It is not stored in files.
    pub lookup_hash: u32,
}

impl<'a> Token<'a> {
    /// The token that ends every line.
    pub const EOS: Self = Self {
        bytes: EOS,
        prefix: EOS_PREFIX,
        lookup_hash: hash_short_token(EOS_PREFIX, EOS.len()),
    };

    /// Computes the prefix and the lookup hash of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        let prefix = read_prefix(bytes);
        Self { bytes, prefix, lookup_hash: hash_token(prefix, bytes) }
    }
}

/// Returns the first eight bytes, padded with zeros.
#[inline]
pub fn read_prefix(bytes: &[u8]) -> u64 {
    let short = || bytes.iter().rev().fold(0, |prefix, &byte| prefix << 8 | u64::from(byte));
    bytes.first_chunk().map_or_else(short, |&chunk| u64::from_le_bytes(chunk))
}

/// Mixes two integers by a folded 128-bit multiplication.
#[inline(always)]
const fn mix(a: u64, b: u64) -> u64 {
    let product = (a ^ 0xa076_1d64_78bd_64ff) as u128 * (b ^ 0xe703_7ed1_a0b4_28ff) as u128;
    product as u64 ^ (product >> 64) as u64
}

/// Returns the lookup hash of a token of at most eight bytes.
#[inline(always)]
pub const fn hash_short_token(prefix: u64, len: usize) -> u32 {
    mix(prefix, len as u64) as u32
}

/// Returns the lookup hash of a token of any length.
#[inline(always)]
pub fn hash_token(prefix: u64, bytes: &[u8]) -> u32 {
    hash_token_with_suffix(
        prefix,
        bytes.last_chunk().map_or(0, |&suffix| u64::from_le_bytes(suffix)),
        bytes,
    )
}

/// Returns the lookup hash, given the token's last eight bytes in `suffix`, which is ignored if it
/// has at most eight. Only tokens of more than 16 bytes take a branch.
#[inline(always)]
pub fn hash_token_with_suffix(prefix: u64, suffix: u64, bytes: &[u8]) -> u32 {
    let mut hash = mix(prefix, bytes.len() as u64);
    if bytes.len() > 16 {
        let middle = bytes[8..bytes.len() - 1].as_chunks().0;
        hash = middle.iter().fold(hash, |hash, &chunk| mix(hash, u64::from_le_bytes(chunk)));
    }
    std::hint::select_unpredictable(bytes.len() > 8, mix(hash, suffix), hash) as u32
}

/// Extends the hash of a token sequence with `next_hashes`.
#[inline]
pub fn extend_sequence_hash(hash: u32, next_hashes: &[u32]) -> u32 {
    next_hashes.iter().fold(hash, |hash, &next| mix(hash.into(), next.into()) as u32)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn lookup_hash_depends_on_every_byte_and_the_length() {
        let mut hashes = HashSet::new();
        for len in 1..50 {
            for changed in 0..=len {
                let bytes: Vec<u8> = (0..len).map(|index| u8::from(index == changed)).collect();
                assert!(hashes.insert(Token::new(&bytes).lookup_hash), "byte {changed} of {len}");
            }
        }
        assert_eq!(Token::EOS, Token::new(EOS));
    }
}
