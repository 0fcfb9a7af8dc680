//! Lowercasing, with the same result as Python's `str.lower`. Invalid UTF-8 is unchanged.

use std::iter::repeat_n;
use std::ops::Range;

use super::token::is_separator;

/// Sets `out` to `text` in lower case, and returns it.
#[inline]
pub fn convert_to_lowercase<'a>(text: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    if text.is_ascii() {
        out.extend(text.iter().map(u8::to_ascii_lowercase));
        return out;
    }
    for chunk in text.utf8_chunks() {
        out.extend_from_slice(chunk.valid().to_lowercase().as_bytes());
        out.extend_from_slice(chunk.invalid());
    }
    out
}

/// Returns, for each non-separator byte of the lowercased text, its source range in `text`.
pub fn map_to_source_spans(text: &[u8]) -> Vec<Range<usize>> {
    let (mut source_spans, mut offset) = (Vec::new(), 0);
    for chunk in text.utf8_chunks() {
        let characters = chunk.valid().chars();
        let lengths =
            characters.map(|x| (x.len_utf8(), x.to_lowercase().map(char::len_utf8).sum()));
        for (source_len, lowercase_len) in lengths.chain(repeat_n((1, 1), chunk.invalid().len())) {
            if !is_separator(text[offset]) {
                source_spans.extend(repeat_n(offset..offset + source_len, lowercase_len));
            }
            offset += source_len;
        }
    }
    source_spans
}
