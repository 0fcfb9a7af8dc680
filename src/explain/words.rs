//! Distributes the contributions of a text's features over its characters and words.

use serde::Serialize;

use super::Contribution;
use crate::text::script::{UnspacedScript, get_unspaced_script};

/// The contribution of all features of one word.
#[derive(Serialize)]
pub struct Word {
    pub text: String,
    /// The word's range in the text, in code points.
    pub start: usize,
    pub end: usize,
    pub value: f64,
}

/// A logit, divided in three ways.
#[derive(Serialize)]
pub struct Attribution {
    /// The logit.
    pub score: f64,
    /// The features' contributions, with ranges in code points.
    pub parts: Vec<Contribution>,
    /// For each code point, the sum of its fractions of the parts that cover it.
    pub characters: Vec<f64>,
    pub words: Vec<Word>,
    /// The sum of the parts that cover no character.
    pub baseline: f64,
}

/// Whether `character` is a word by itself: a punctuation mark, a Han character or a kana.
fn is_single_character_word(character: char) -> bool {
    use UnspacedScript::{Han, Kana};
    (character.is_ascii_punctuation() && character != '\'')
        || matches!(character, '\u{2010}'..='\u{2018}' | '\u{201a}'..='\u{205e}')
        || matches!(character, '\u{3001}'..='\u{303f}')
        || matches!(character, '\u{ff01}'..='\u{ff0f}' | '\u{ff1a}'..='\u{ff20}')
        || matches!(get_unspaced_script(character), Some(Han | Kana))
}

/// Returns the code points of `text` and their byte offsets. A lone surrogate becomes U+FFFD.
fn decode_code_points(text: &[u8]) -> (Vec<char>, Vec<usize>) {
    let mut end = 0;
    let sequences = text.chunk_by(|_, next_byte| next_byte & 0xc0 == 0x80);
    let decoded = sequences.map(|sequence| {
        let character = str::from_utf8(sequence).ok().and_then(|text| text.chars().next());
        end += sequence.len();
        (character.unwrap_or(char::REPLACEMENT_CHARACTER), end - sequence.len())
    });
    decoded.unzip()
}

/// Divides each of `parts` evenly among the characters that it covers, and sums those by word.
pub fn attribute_to_words(text: &[u8], mut parts: Vec<Contribution>) -> Attribution {
    let (code_points, byte_offsets) = decode_code_points(text);
    let get_index = |byte_offset| byte_offsets.partition_point(|&offset| offset < byte_offset);
    let (mut characters, mut score, mut baseline) = (vec![0.0; code_points.len()], 0.0, 0.0);
    for part in &mut parts {
        (part.start, part.end) = (get_index(part.start), get_index(part.end));
        let covered = (part.start..part.end)
            .filter(|&index| !matches!(code_points[index], ' ' | '\t' | '\n' | '\r'));
        let (value, covered_count) = (f64::from(part.value), covered.clone().count());
        covered.for_each(|index| characters[index] += value / covered_count as f64);
        score += value;
        if covered_count == 0 {
            baseline += value;
        }
    }
    let is_word_part = |&x: &char| !x.is_whitespace() && !is_single_character_word(x);
    let (mut words, mut start) = (Vec::new(), 0);
    for run in code_points.chunk_by(|left, right| is_word_part(left) && is_word_part(right)) {
        let end = start + run.len();
        if !run[0].is_whitespace() {
            let value = characters[start..end].iter().sum();
            words.push(Word { text: String::from_iter(run), start, end, value });
        }
        start = end;
    }
    Attribution { score, parts, characters, words, baseline }
}
