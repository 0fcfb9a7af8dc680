//! Finds the label tokens in a text.

use std::ops::Range;

use memchr::memmem::Finder;

use super::token::{EOS, is_separator};

/// The location of one label in a text.
#[derive(Clone)]
pub struct LabelSpan {
    pub token: Range<usize>,
    /// The offset after the label and any Unicode spaces that terminate it.
    pub end: usize,
}

/// Distinguishes labels from words.
#[derive(Clone)]
pub struct LabelFinder {
    prefix: Finder<'static>,
    /// The longest common prefix of the model's labels that do not start with `prefix`.
    other_prefix: Option<Finder<'static>>,
}

impl LabelFinder {
    /// Creates a finder for tokens that start with `prefix`, and for `labels`, which need not.
    pub fn new<'l>(prefix: &str, labels: impl Iterator<Item = &'l [u8]>) -> Self {
        let others = labels.filter(|label| !label.starts_with(prefix.as_bytes()));
        let common_prefix =
            others.reduce(|a, b| &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]);
        let finder = |start: &[u8]| Finder::new(start).into_owned();
        Self { prefix: finder(prefix.as_bytes()), other_prefix: common_prefix.map(finder) }
    }

    /// Whether `token` starts with the label prefix and is not `</s>`.
    pub fn has_label_prefix(&self, token: &[u8]) -> bool {
        token.starts_with(self.prefix.needle()) && token != EOS
    }

    /// Sets `labels` to the labels of `text`. `is_label` returns `None` for a token that is not in
    /// the dictionary.
    #[inline]
    pub fn find(
        &self,
        text: &[u8],
        is_label: impl Fn(&[u8]) -> Option<bool>,
        labels: &mut Vec<LabelSpan>,
    ) {
        labels.clear();
        let try_label_at = |start: usize| {
            let previous_end = labels.last().map_or(0, |last| last.end);
            if start < previous_end || start > previous_end && !is_separator(text[start - 1]) {
                return;
            }
            let token = text[start..].split(|&byte| is_separator(byte)).next().unwrap_or_default();
            let (label_length, consumed_length) = match is_label(token) {
                Some(true) if !token.is_empty() => (token.len(), token.len()),
                None if self.has_label_prefix(token) && !token.is_empty() => {
                    split_at_unicode_space(token)
                }
                _ => return,
            };
            labels.push(LabelSpan {
                token: start..start + label_length,
                end: start + consumed_length,
            });
        };
        let Some(other) = &self.other_prefix else {
            return self.prefix.find_iter(text).for_each(try_label_at);
        };
        let mut starts: Vec<_> = self.prefix.find_iter(text).chain(other.find_iter(text)).collect();
        starts.sort_unstable();
        starts.into_iter().for_each(try_label_at);
    }
}

/// Returns the length of `token` before its first Unicode space, such as U+00A0 or U+3000, and the
/// length including that run of spaces.
fn split_at_unicode_space(token: &[u8]) -> (usize, usize) {
    if token.is_ascii() {
        return (token.len(), token.len());
    }
    let text = token.utf8_chunks().next().map_or("", |chunk| chunk.valid());
    let with_spaces = |end| (end, text.len() - text[end..].trim_start().len());
    text.find(char::is_whitespace).map_or((token.len(), token.len()), with_spaces)
}

/// Returns the ranges of a text of `len` bytes that lie between its `labels`.
#[inline]
pub fn get_unlabeled_ranges(
    labels: &[LabelSpan],
    len: usize,
) -> impl Iterator<Item = Range<usize>> {
    let starts = [0].into_iter().chain(labels.iter().map(|label| label.end));
    let ends = labels.iter().map(|label| label.token.start).chain([len]);
    starts.zip(ends).map(|(start, end)| start..end)
}

/// Returns `text` without its `labels` and without leading or trailing spaces.
pub fn remove_labels(text: &[u8], labels: &[LabelSpan]) -> Vec<u8> {
    let parts: Vec<_> = get_unlabeled_ranges(labels, text.len()).map(|part| &text[part]).collect();
    parts.concat().trim_ascii().to_vec()
}

/// Parses a label token as a finite number.
pub fn parse_label_value(token: &[u8], prefix: &str) -> Option<f64> {
    let name = token.strip_prefix(prefix.as_bytes()).unwrap_or(token);
    str::from_utf8(name).ok()?.parse().ok().filter(|value: &f64| value.is_finite())
}
