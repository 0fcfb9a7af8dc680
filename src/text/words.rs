//! Splits a text into labels and words. Training, prediction and explanation all use it.

use std::ops::Range;

use super::labels::{LabelSpan, get_unlabeled_ranges};
use super::lowercase::{self, convert_to_lowercase};
use super::normalize::Normalizer;
use super::token::is_separator;
use super::tokens::{Tokens, split_into_chunks};
use crate::error::Result;
use crate::options::Options;
use crate::sys::parallel::check_interrupt;

/// A long text is processed in windows of this size, so that scratch buffers stay in cache.
pub const WINDOW_BYTES: usize = 4096;
/// A long text is checked for an interrupt after each megabyte.
const WINDOWS_PER_INTERRUPT_CHECK: usize = 256;

/// What is done to a text before it is tokenized. Labels are never changed.
#[derive(Clone, Copy, PartialEq)]
pub enum Preprocessing {
    None,
    Lowercase,
    Normalize,
}

impl From<&Options> for Preprocessing {
    #[inline]
    fn from(options: &Options) -> Self {
        match (options.normalize, options.lowercase) {
            (true, _) => Self::Normalize,
            (false, true) => Self::Lowercase,
            (false, false) => Self::None,
        }
    }
}

/// Reusable buffers for [`Preprocessing`].
#[derive(Default)]
struct Preprocessor {
    normalizer: Normalizer,
    lowercased: Vec<u8>,
}

impl Preprocessor {
    #[inline]
    fn apply<'a>(&'a mut self, preprocessing: Preprocessing, text: &'a [u8]) -> &'a [u8] {
        match preprocessing {
            Preprocessing::None => text,
            Preprocessing::Lowercase => convert_to_lowercase(text, &mut self.lowercased),
            Preprocessing::Normalize => self.normalizer.apply(text),
        }
    }
}

/// The words of one window.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    /// The bytes that `tokens` refers to.
    pub text: &'a [u8],
    pub tokens: &'a Tokens,
}

/// Reusable buffers for splitting texts.
#[derive(Default)]
pub struct Splitter {
    /// The labels of the current text, set by a [`LabelFinder`](super::labels::LabelFinder).
    pub labels: Vec<LabelSpan>,
    preprocessor: Preprocessor,
    tokens: Tokens,
}

impl Splitter {
    /// Passes the words outside `self.labels` to `consume`, one window at a time.
    #[inline]
    pub fn split(
        &mut self,
        text: &[u8],
        preprocessing: Preprocessing,
        mut consume: impl FnMut(Words),
    ) -> Result<()> {
        let Self { labels, preprocessor, tokens } = self;
        visit_windows(text, labels, preprocessor, preprocessing, |text| {
            tokens.split(text);
            consume(Words { text, tokens });
        })
    }

    /// Like [`Self::split`], but passes each window's bytes without tokenizing them.
    #[inline]
    pub fn for_each_window(
        &mut self,
        text: &[u8],
        preprocessing: Preprocessing,
        consume: impl FnMut(&[u8]),
    ) -> Result<()> {
        visit_windows(text, &self.labels, &mut self.preprocessor, preprocessing, consume)
    }

    /// Returns, for each byte of the words, its source range in `text`.
    pub fn map_to_source_spans(
        &mut self,
        text: &[u8],
        preprocessing: Preprocessing,
    ) -> Vec<Range<usize>> {
        let mut source_spans = Vec::new();
        for range in get_unlabeled_ranges(&self.labels, text.len()) {
            let part = &text[range.clone()];
            let spans = match preprocessing {
                Preprocessing::None => {
                    let offsets = (0..part.len()).filter(|&offset| !is_separator(part[offset]));
                    offsets.map(|offset| offset..offset + 1).collect()
                }
                Preprocessing::Lowercase => lowercase::map_to_source_spans(part),
                Preprocessing::Normalize => self.preprocessor.normalizer.map_to_source_spans(part),
            };
            source_spans.extend(spans.iter().map(|x| range.start + x.start..range.start + x.end));
        }
        source_spans
    }
}

#[inline]
fn visit_windows(
    text: &[u8],
    labels: &[LabelSpan],
    preprocessor: &mut Preprocessor,
    preprocessing: Preprocessing,
    mut consume: impl FnMut(&[u8]),
) -> Result<()> {
    for range in get_unlabeled_ranges(labels, text.len()) {
        for (window, window_number) in
            split_into_chunks(&text[range], WINDOW_BYTES, is_separator).zip(1..)
        {
            if window_number % WINDOWS_PER_INTERRUPT_CHECK == 0 {
                check_interrupt()?;
            }
            consume(preprocessor.apply(preprocessing, window));
        }
    }
    Ok(())
}
