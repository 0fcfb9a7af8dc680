//! Text normalization.
//!
//! Case is folded, the text is converted to NFKC, default-ignorable code points are removed, and
//! every Unicode space becomes U+0020. Symbols and punctuation, except the apostrophe, become
//! separate words. Saved models depend on all of these rules.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use fearless_simd::{prelude::*, u8x64};
use icu_properties::CodePointSetData;
use icu_properties::props::DefaultIgnorableCodePoint;
use unicode_normalization::char::{canonical_combining_class, is_combining_mark};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

use super::token::is_separator;
use crate::kernel::vectorized;

/// Reusable buffers for normalization.
#[derive(Default)]
pub struct Normalizer {
    folded: Vec<u8>,
    out: Vec<u8>,
}

impl Normalizer {
    /// Returns the normalized `text`, which may contain redundant spaces.
    #[inline]
    pub fn apply(&mut self, text: &[u8]) -> &[u8] {
        let mut text = text;
        if !text.is_ascii() {
            self.folded.clear();
            match simdutf8::basic::from_utf8(text) {
                Ok(valid) => normalize_non_ascii(valid, &mut self.folded),
                Err(_) => text.utf8_chunks().for_each(|chunk| {
                    normalize_non_ascii(chunk.valid(), &mut self.folded);
                    self.folded.extend_from_slice(chunk.invalid());
                }),
            }
            text = &self.folded;
        }
        let len = vectorized!(simd => normalize_ascii(simd, text, &mut self.out));
        &self.out[..len]
    }

    /// Returns, for each non-separator byte of the normalized text, its source range in `text`.
    pub fn map_to_source_spans(&mut self, text: &[u8]) -> Vec<Range<usize>> {
        let (mut source_spans, mut starts, mut offset) = (Vec::new(), Vec::new(), 0);
        let starts_cluster = |character: char| {
            let first = fold_cluster(character.encode_utf8(&mut [0; 4])).next();
            first.is_some_and(|first| CharProperties::look_up(first).starts_cluster())
        };
        for chunk in text.utf8_chunks() {
            let cluster_starts =
                chunk.valid().char_indices().filter(|&(_, character)| starts_cluster(character));
            starts.extend(
                [0].into_iter()
                    .chain(cluster_starts.map(|(start, _)| start))
                    .map(|start| offset + start),
            );
            offset += chunk.valid().len();
            starts.push(offset);
            offset += chunk.invalid().len();
        }
        starts.push(text.len());
        for cluster in starts.windows(2).map(|pair| pair[0]..pair[1]) {
            let normalized = self.apply(&text[cluster.clone()]);
            source_spans
                .extend(normalized.iter().filter(|&&x| !is_separator(x)).map(|_| cluster.clone()));
        }
        source_spans
    }
}

/// Lowercases ASCII letters and surrounds ASCII punctuation with spaces. Returns the number of
/// bytes written to `out`.
#[inline(always)]
fn normalize_ascii<S: Simd>(simd: S, text: &[u8], out: &mut Vec<u8>) -> usize {
    if out.len() < 3 * text.len() + 128 {
        out.resize(3 * text.len() + 128, 0);
    }
    let (mut block, mut len) = ([0; 128], 0);
    for part in text.chunks(64) {
        let bytes = match part.first_chunk() {
            Some(full_block) => u8x64::load_array_ref(simd, full_block),
            None => {
                let mut last = [0; 64];
                last[..part.len()].copy_from_slice(part);
                u8x64::load_array(simd, last)
            }
        };
        let bytes = (bytes - b'A').simd_lt(26).select(bytes | 0x20, bytes);
        let in_word =
            (bytes - b'a').simd_lt(26) | (bytes - b'0').simd_lt(10) | bytes.simd_eq(b'\'');
        let mut punctuation_mask = ((bytes - b'!').simd_lt(94) & !in_word).to_bitmask();
        bytes.store_slice(&mut block[..64]);
        // Copying whole blocks and overwriting the excess is faster than variable-length copies.
        let mut from = 0;
        while punctuation_mask != 0 {
            let offset = punctuation_mask.trailing_zeros() as usize;
            out[len..len + 64].copy_from_slice(&block[from..from + 64]);
            len += offset - from;
            // A run of one punctuation character is one word, so that it does not dominate the
            // mean.
            let continues_run = offset == from && out[..len].ends_with(&[block[offset], b' ']);
            len -= 2 * usize::from(continues_run);
            out[len..len + 3].copy_from_slice(&[
                if continues_run { block[offset] } else { b' ' },
                block[offset],
                b' ',
            ]);
            (len, from, punctuation_mask) =
                (len + 3, offset + 1, punctuation_mask & (punctuation_mask - 1));
        }
        out[len..len + 64].copy_from_slice(&block[from..from + 64]);
        len += part.len() - from;
    }
    len
}

/// Appends `text` with its non-ASCII characters normalized. [`normalize_ascii`] handles the others.
fn normalize_non_ascii(text: &str, out: &mut Vec<u8>) {
    // Text before the offset `copied` has been written. The current cluster starts at `cluster` in
    // `text`, and at `written` in `out` if it is before `copied`.
    let (mut copied, mut cluster, mut written, mut last_class) = (0, 0, out.len(), 0);
    let mut chars = text.char_indices();
    while let Some((offset, original)) = chars.next() {
        if original.is_ascii() {
            (cluster, last_class) = (offset, 0);
            continue;
        }
        let character = CharProperties::look_up(original);
        if character.starts_cluster() {
            (cluster, last_class) = (offset, 0);
            if character.is_symbol() || character.folded() != original {
                out.extend_from_slice(&text.as_bytes()[copied..offset]);
                written = out.len();
                push_char(character.folded(), character.is_symbol(), out);
                copied = chars.offset();
            }
        } else if !character.needs_context() && character.combining_class() >= last_class {
            last_class = character.combining_class();
        } else {
            while chars
                .clone()
                .next()
                .is_some_and(|(_, next)| !CharProperties::look_up(next).starts_cluster())
            {
                chars.next();
            }
            match text.as_bytes().get(copied..cluster) {
                Some(before) => out.extend_from_slice(before),
                None => out.truncate(written),
            }
            copied = chars.offset();
            fold_cluster(&text[cluster..copied])
                .for_each(|x| push_char(x, CharProperties::look_up(x).is_symbol(), out));
        }
    }
    out.extend_from_slice(&text.as_bytes()[copied..]);
}

fn push_char(character: char, is_symbol: bool, out: &mut Vec<u8>) {
    out.extend(is_symbol.then_some(b' '));
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
    out.extend(is_symbol.then_some(b' '));
}

/// Defines normalization, except for the spaces around symbols. The other functions are
/// optimizations of it.
fn fold_cluster(cluster: &str) -> impl Iterator<Item = char> {
    // A round trip through upper case merges letters that share a capital: `ß` and `ss`, `ı` and
    // `i`.
    let cased = cluster.chars().filter_map(map_to_ascii).nfkd().filter_map(map_to_ascii);
    let lowered = cased
        .flat_map(char::to_lowercase)
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase);
    // Lowercasing `İ` gives `i` and a combining dot, which is removed.
    let mut last = ' ';
    lowered.filter(move |&x| (std::mem::replace(&mut last, x), x) != ('i', '\u{307}')).nfkc()
}

/// Maps typographic quotes, dashes and spaces to ASCII, and default-ignorable code points to
/// `None`.
fn map_to_ascii(character: char) -> Option<char> {
    Some(match character {
        _ if CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character) => {
            return None;
        }
        '‘' | '’' | '´' | 'ʼ' => '\'',
        '“' | '”' | '„' => '"',
        '\u{2010}'..='\u{2015}' | '−' => '-',
        _ if character.is_whitespace() => ' ',
        _ => character,
    })
}

/// The bit-packed properties of one character: its normalized form, three flags and its combining
/// class.
#[derive(Clone, Copy)]
struct CharProperties(u32);

/// A lazily filled cache for the first two Unicode planes. Threads that race on an entry store the
/// same value, so no lock is needed.
static PROPERTY_CACHE: [AtomicU32; 0x20000] = [const { AtomicU32::new(0) }; 0x20000];

impl CharProperties {
    const IS_COMPUTED: u32 = 1 << 21;
    const SYMBOL: u32 = 1 << 22;
    const NEEDS_CONTEXT: u32 = 1 << 23;

    #[inline]
    fn look_up(original: char) -> Self {
        let cache_entry = PROPERTY_CACHE.get(original as usize);
        match cache_entry.map_or(0, |cache_entry| cache_entry.load(Relaxed)) {
            0 => {
                let character = Self::compute_properties(original);
                cache_entry.inspect(|cache_entry| cache_entry.store(character.0, Relaxed));
                character
            }
            bits => Self(bits),
        }
    }

    #[cold]
    fn compute_properties(original: char) -> Self {
        let folded_chars: Vec<char> = fold_cluster(original.encode_utf8(&mut [0; 4])).collect();
        let (folded, class) =
            (folded_chars.first().map_or(original, |&x| x), canonical_combining_class(original));
        let is_context_free = folded_chars.len() == 1
            && is_nfkc_quick(folded_chars.iter().copied()) == IsNormalized::Yes
            && (folded == original || class == 0 && canonical_combining_class(folded) == 0);
        let is_symbol =
            !(folded.is_ascii() || folded.is_alphanumeric() || is_combining_mark(folded));
        let flags = (u32::from(is_symbol) * Self::SYMBOL)
            | (u32::from(!is_context_free) * Self::NEEDS_CONTEXT);
        Self(u32::from(folded) | Self::IS_COMPUTED | flags | u32::from(class) << 24)
    }

    fn folded(self) -> char {
        char::from_u32(self.0 & (Self::IS_COMPUTED - 1)).unwrap_or_default()
    }

    fn is_symbol(self) -> bool {
        self.0 & Self::SYMBOL != 0
    }

    /// Whether the normalized form is not one character, or may depend on the preceding characters.
    fn needs_context(self) -> bool {
        self.0 & Self::NEEDS_CONTEXT != 0
    }

    fn combining_class(self) -> u32 {
        self.0 >> 24
    }

    /// Whether the text from this character on normalizes independently of what precedes it.
    fn starts_cluster(self) -> bool {
        self.0 < Self::NEEDS_CONTEXT
    }
}

#[cfg(all(test, feature = "full"))]
mod tests {
    use rand::seq::IndexedRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::sys::Random;

    fn split_words(text: &[u8]) -> Vec<String> {
        let words = text.split(|&byte| is_separator(byte)).filter(|word| !word.is_empty());
        words.map(|word| String::from_utf8_lossy(word).into()).collect()
    }

    fn assert_matches_definition(text: &str, normalizer: &mut Normalizer) {
        let is_separate_token = |x: char| {
            CharProperties::look_up(x).is_symbol() || x.is_ascii_punctuation() && x != '\''
        };
        let mut expected = Vec::new();
        let mut last = ' ';
        for character in fold_cluster(text) {
            if std::mem::replace(&mut last, character) == character
                && character.is_ascii()
                && is_separate_token(character)
            {
                expected.pop();
                expected.extend([character as u8, b' ']);
            } else {
                push_char(character, is_separate_token(character), &mut expected);
            }
        }
        let actual = split_words(normalizer.apply(text.as_bytes()));
        assert_eq!(actual, split_words(&expected), "{text:?}");
        assert_eq!(
            normalizer.map_to_source_spans(text.as_bytes()).len(),
            actual.concat().len(),
            "{text:?}"
        );
    }

    #[test]
    fn every_character_matches_the_definition_and_is_idempotent() {
        let mut normalizer = Normalizer::default();
        for text in ('\0'..'\u{20100}')
            .chain('\u{e0000}'..='\u{e1000}')
            .map(|character| format!("A{character}"))
        {
            assert_matches_definition(&text, &mut normalizer);
            let once = normalizer.apply(text.as_bytes()).to_vec();
            assert_eq!(split_words(normalizer.apply(&once)), split_words(&once), "{text:?}");
        }
    }

    /// Saved models depend on the character properties, so an upgrade must be a decision.
    #[test]
    fn all_libraries_implement_unicode_18() {
        assert_eq!(char::UNICODE_VERSION, (18, 0, 0));
        assert_eq!(unicode_normalization::UNICODE_VERSION, char::UNICODE_VERSION);
        // ICU4X exports no version number. Every version of Unicode adds letters.
        let alphabetic = CodePointSetData::new::<icu_properties::props::Alphabetic>();
        assert!(('\0'..=char::MAX).all(|x| alphabetic.contains(x) == x.is_alphabetic()));
    }

    #[test]
    fn exactly_4174_code_points_are_removed() {
        let is_removed = |x: &char| fold_cluster(x.encode_utf8(&mut [0; 4])).next().is_none();
        assert_eq!(('\0'..=char::MAX).filter(is_removed).count(), 4174);
    }

    #[test]
    fn random_strings_match_the_definition() {
        let alphabet: Vec<char> =
            "aaaIe É ß,.'!’。Ａ😀\u{301}\u{323}\u{316}\u{307}\u{200b}\u{a0}\u{1100}\u{1161}\u{11a8}\u{9c7}\u{9be}ｶﾞ中".chars().collect();
        let (mut rng, mut normalizer) = (Random::seed_from_u64(0), Normalizer::default());
        for _ in 0..3000 {
            let len = rng.random_range(0..150);
            assert_matches_definition(
                &alphabet.choose_iter(&mut rng).unwrap().take(len).collect::<String>(),
                &mut normalizer,
            );
        }
    }
}
