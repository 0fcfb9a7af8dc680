//! Splits a document into lines or paragraphs, and counts its characters.

use std::ops::Range;

use memchr::memchr_iter;

/// The unit of text that gets one label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    /// The text up to a line feed.
    Line,
    /// The text up to a blank line.
    Paragraph,
}

/// Appends the byte ranges of the segments of `text`, which exclude blank lines.
pub fn append_segment_ranges(text: &[u8], segment: Segment, ranges: &mut Vec<Range<usize>>) {
    let (mut start, mut continues_paragraph) = (0, false);
    for end in memchr_iter(b'\n', text).chain([text.len()]) {
        let is_blank = text[start..end].trim_ascii_start().is_empty();
        match ranges.last_mut() {
            _ if is_blank => {}
            Some(paragraph) if continues_paragraph => paragraph.end = end,
            _ => ranges.push(start..end),
        }
        (start, continues_paragraph) = (end + 1, segment == Segment::Paragraph && !is_blank);
    }
}

/// Returns the number of code points. As in the Python string that `text` encodes, an encoded
/// surrogate counts as one, and so does each other invalid byte.
pub fn count_characters(text: &[u8]) -> usize {
    if let Ok(valid) = simdutf8::basic::from_utf8(text) {
        return valid.chars().count();
    }
    let surrogates = text.array_windows().filter(|x| matches!(x, [0xed, 0xa0..=0xbf, 0x80..=0xbf]));
    let counts = text.utf8_chunks().map(|x| x.valid().chars().count() + x.invalid().len());
    counts.sum::<usize>() - 2 * surrogates.count()
}
