//! Counts the tokens of many examples in one batch, and assigns their ids.
//!
//! Vocabulary lookups are dominated by cache misses, and a short example has too few tokens for
//! those misses to overlap.

use crate::dict::{ABSENT, Vocabulary};
use crate::text::tokens::Tokens;
use crate::text::words::WINDOW_BYTES;

/// The tokens of one example.
pub struct ExampleTokens<'a> {
    /// Ids in the counter's vocabulary.
    pub ids: &'a [u32],
    /// The lookup hash of each token.
    pub hashes: &'a [u32],
}

/// A vocabulary with a buffer of text that is counted in batches.
#[derive(Default)]
pub struct BatchedTokenCounter {
    pub vocabulary: Vocabulary,
    /// Text that is not yet counted, and the byte offsets at which its examples end.
    pending_text: Vec<u8>,
    pending_ends: Vec<usize>,
    /// Scratch buffers for `flush`.
    tokens: Tokens,
    lookup_results: Vec<u32>,
    /// The counted tokens, and the indices at which their examples end.
    ids: Vec<u32>,
    hashes: Vec<u32>,
    example_ends: Vec<usize>,
}

impl BatchedTokenCounter {
    /// Discards the examples and keeps the vocabulary's counts.
    pub fn clear_examples(&mut self) {
        self.ids.clear();
        self.hashes.clear();
        self.example_ends.clear();
    }

    /// Appends space-separated words to the current example.
    #[inline]
    pub fn push_words(&mut self, words: &[u8]) {
        if self.pending_text.len() >= WINDOW_BYTES {
            self.flush();
        }
        self.pending_text.extend_from_slice(words);
        self.pending_text.push(b' ');
    }

    /// Ends the current example.
    #[inline]
    pub fn end_example(&mut self) {
        self.pending_ends.push(self.pending_text.len());
    }

    /// Counts the buffered text.
    pub fn flush(&mut self) {
        let Self { vocabulary, pending_text: text, tokens, lookup_results, ids, .. } = self;
        tokens.split(text);
        vocabulary.find_all(tokens, text, lookup_results);
        self.example_ends
            .extend(self.pending_ends.drain(..).map(|end| ids.len() + tokens.count_before(end)));
        self.hashes.extend_from_slice(tokens.lookup_hashes());
        ids.extend(lookup_results.iter().enumerate().map(|(index, &id)| match id {
            ABSENT => vocabulary.add(tokens.get(text, index), 1),
            id => vocabulary.increase_count(id, 1),
        }));
        text.clear();
    }

    /// Iterates over the examples that have been flushed.
    pub fn iter_examples(&self) -> impl Iterator<Item = ExampleTokens<'_>> {
        let starts = [0].iter().chain(&self.example_ends);
        starts.zip(&self.example_ends).map(|(&start, &end)| ExampleTokens {
            ids: &self.ids[start..end],
            hashes: &self.hashes[start..end],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_keep_their_tokens_across_flushes() {
        let generate_words =
            |i: usize| Vec::from_iter((0..i * i % 1700).map(|j| format!("word{}", i * j)));
        let mut counter = BatchedTokenCounter::default();
        for words in (0..120).map(generate_words) {
            words.chunks(300).for_each(|chunk| counter.push_words(chunk.join(" ").as_bytes()));
            counter.end_example();
        }
        counter.flush();
        let get_bytes = |&id: &u32| counter.vocabulary.token_bytes(id as usize);
        assert_eq!(counter.iter_examples().count(), 120);
        for (actual, expected) in counter.iter_examples().zip((0..).map(generate_words)) {
            assert!(actual.ids.iter().map(get_bytes).eq(expected.iter().map(String::as_bytes)));
        }
        let word_count: usize = (0..120).map(|i| generate_words(i).len()).sum();
        assert_eq!(counter.vocabulary.counts().iter().sum::<i64>(), word_count as i64);
    }
}
