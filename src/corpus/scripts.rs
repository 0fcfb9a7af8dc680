//! Script statistics of a corpus, which show whether its words are separated by spaces.

use std::collections::BTreeMap;

use icu_properties::props::Script;

use super::counts::TokenCounts;
use crate::dict::Vocabulary;
use crate::error::Result;
use crate::text::script::{UnspacedScript, get_unspaced_script, iter_characters, iter_scripts};
use crate::text::token::EOS;

/// In scripts that are written without spaces, few single words have this many syllables.
const MIN_UNSEGMENTED_SYLLABLES: usize = 6;
/// A corpus gets character n-grams by default if this fraction of it is unsegmented.
const MIN_UNSEGMENTED_FRACTION: f64 = 0.1;
/// A script with a smaller fraction of a corpus's letters, such as Latin in Chinese news, is incidental.
const MIN_SCRIPT_FRACTION: f64 = 0.05;

/// The scripts that a corpus is written in.
pub struct ScriptSet(Vec<Script>);

impl ScriptSet {
    /// Computes the set from the corpus's word counts.
    pub fn compute(words: &TokenCounts) -> Result<Self> {
        let partitions = words.map_partitions(|partition| {
            let mut counts = BTreeMap::<Script, i64>::new();
            for (word, count) in partition.entries().filter(|&(word, _)| word != EOS) {
                iter_scripts(word).for_each(|script| *counts.entry(script).or_default() += count);
            }
            counts
        })?;
        let mut counts = BTreeMap::<Script, i64>::new();
        for (script, count) in partitions.into_iter().flatten() {
            *counts.entry(script).or_default() += count;
        }
        let min_count = MIN_SCRIPT_FRACTION * counts.values().sum::<i64>() as f64;
        counts.retain(|_, count| *count as f64 >= min_count);
        Ok(Self(counts.into_keys().collect()))
    }

    /// Returns whether every letter of `word` belongs to a script in the set.
    pub fn covers(&self, word: &[u8]) -> bool {
        iter_scripts(word).all(|script| self.0.contains(&script))
    }
}

/// Totals over the word tokens of a corpus.
#[derive(Clone, Copy, Default)]
pub struct ScriptStats {
    pub word_count: f64,
    pub character_count: f64,
    han_count: f64,
    thai_like_count: f64,
    byte_count: f64,
    /// The bytes of the tokens that contain a run of at least [`MIN_UNSEGMENTED_SYLLABLES`].
    unsegmented_byte_count: f64,
}

impl ScriptStats {
    /// Computes the statistics from the corpus's word counts.
    pub fn compute(words: &TokenCounts) -> Result<Self> {
        let partitions = words.map_partitions(Self::compute_partition)?;
        let sum = |field: fn(&Self) -> f64| partitions.iter().map(field).sum();
        Ok(Self {
            word_count: sum(|stats| stats.word_count),
            character_count: sum(|stats| stats.character_count),
            han_count: sum(|stats| stats.han_count),
            thai_like_count: sum(|stats| stats.thai_like_count),
            byte_count: sum(|stats| stats.byte_count),
            unsegmented_byte_count: sum(|stats| stats.unsegmented_byte_count),
        })
    }

    fn compute_partition(words: &Vocabulary) -> Self {
        let mut stats = Self::default();
        for (word, count) in words.entries().filter(|&(word, _)| word != EOS) {
            stats.add_word(word, count as f64);
        }
        stats
    }

    fn add_word(&mut self, word: &[u8], count: f64) {
        self.word_count += count;
        self.byte_count += count * word.len() as f64;
        if word.is_ascii() {
            self.character_count += count * word.len() as f64;
            return;
        }
        // The counts in the current run of characters from unspaced scripts.
        let (mut han, mut kana, mut thai_like, mut max_syllables) = (0, 0, 0, 0);
        for character in iter_characters(word) {
            self.character_count += count;
            match get_unspaced_script(character) {
                Some(UnspacedScript::Han) => {
                    han += 1;
                    self.han_count += count;
                }
                Some(UnspacedScript::ThaiLike) => {
                    thai_like += 1;
                    self.thai_like_count += count;
                }
                Some(UnspacedScript::Kana) => kana += 1,
                None => (han, kana, thai_like) = (0, 0, 0),
            }
            // Kana alone counts half, because loanwords are long even in segmented Japanese.
            let syllables = han + if han > 0 { kana } else { kana / 2 } + thai_like / 3;
            max_syllables = syllables.max(max_syllables);
        }
        if max_syllables >= MIN_UNSEGMENTED_SYLLABLES {
            self.unsegmented_byte_count += count * word.len() as f64;
        }
    }

    /// Returns the fraction of the bytes that are in tokens too long to be single words.
    pub fn unsegmented_fraction(&self) -> f64 {
        self.unsegmented_byte_count / self.byte_count.max(1.0)
    }

    /// Returns whether enough of the corpus is unsegmented that words are poor features.
    pub fn needs_subwords(&self) -> bool {
        self.unsegmented_fraction() >= MIN_UNSEGMENTED_FRACTION
    }

    /// Returns whether most of the corpus lacks spaces between its words.
    pub fn is_mostly_unsegmented(&self) -> bool {
        self.unsegmented_fraction() > 0.5
    }

    /// Returns the fraction of the characters that are Chinese.
    pub fn han_fraction(&self) -> f64 {
        self.han_count / self.character_count.max(1.0)
    }

    /// Returns the fraction of the characters that are Thai, Lao, Tibetan, Myanmar or Khmer.
    pub fn thai_like_fraction(&self) -> f64 {
        self.thai_like_count / self.character_count.max(1.0)
    }
}
