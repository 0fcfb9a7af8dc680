//! Counts evidence that a source has the wrong encoding or format. An `InputValidator` interprets
//! it.

use serde::Serialize;

use super::token::is_separator;
use crate::error::format_excerpt;

/// The number of lines with some property, and the first such line.
#[derive(Clone, Default, Serialize)]
pub struct OccurrenceCount {
    pub count: u64,
    /// The line number of the first occurrence. `text` is an excerpt of that line.
    pub line: u64,
    pub text: String,
}

impl OccurrenceCount {
    /// Records an occurrence in the line with this `number`.
    #[inline]
    pub fn record(&mut self, number: u64, line: &[u8]) {
        if self.count == 0 {
            (self.line, self.text) = (number, format_excerpt(line));
        }
        self.count += 1;
    }

    /// Adds the occurrences in `other`, whose lines come later.
    pub fn merge(&mut self, other: Self) {
        if self.count == 0 {
            *self = other;
        } else {
            self.count += other.count;
        }
    }
}

/// Encoding and format statistics of a source.
#[derive(Clone, Default, Serialize)]
pub struct InputStats {
    /// All the lines.
    pub lines: OccurrenceCount,
    /// Lines that are not ASCII.
    pub non_ascii: u64,
    /// Lines that are not UTF-8.
    pub invalid: OccurrenceCount,
    /// Carriage returns that are followed by text, which suggests that they are line endings.
    pub carriage_returns: u64,
    /// Lines that look like a JSON object.
    pub json: u64,
}

impl InputStats {
    /// Updates the statistics with one line.
    #[inline]
    pub fn record(&mut self, number: u64, line: &[u8]) {
        self.lines.record(number, line);
        let starts_text =
            |&offset: &usize| line.get(offset + 1).is_some_and(|&byte| !is_separator(byte));
        self.carriage_returns +=
            memchr::memchr_iter(b'\r', line).filter(starts_text).count() as u64;
        self.json += u64::from(line.starts_with(b"{\"") && line.trim_ascii_end().ends_with(b"}"));
        if !line.is_ascii() {
            self.non_ascii += 1;
            if simdutf8::basic::from_utf8(line).is_err() {
                self.invalid.record(number, line);
            }
        }
    }

    /// Adds the statistics of `other`, whose lines come later.
    pub fn merge(&mut self, other: Self) {
        self.lines.merge(other.lines);
        self.non_ascii += other.non_ascii;
        self.invalid.merge(other.invalid);
        self.carriage_returns += other.carriage_returns;
        self.json += other.json;
    }
}
