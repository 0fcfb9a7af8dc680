//! Classifies characters of the scripts that are written without spaces between words.

use icu_properties::CodePointMapData;
use icu_properties::props::Script;
use icu_properties::script::ScriptWithExtensions;

/// A group of scripts that do not separate words with spaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnspacedScript {
    /// Chinese characters.
    Han,
    /// Hiragana and katakana.
    Kana,
    /// Thai, Lao, Tibetan, Myanmar and Khmer, which write one syllable with several characters.
    ThaiLike,
}

/// Returns the group of `character`'s Unicode script, or `None` for any other script.
pub fn get_unspaced_script(character: char) -> Option<UnspacedScript> {
    match CodePointMapData::<Script>::new().get(character) {
        Script::Han => Some(UnspacedScript::Han),
        Script::Hiragana | Script::Katakana => Some(UnspacedScript::Kana),
        Script::Thai | Script::Lao | Script::Tibetan | Script::Myanmar | Script::Khmer => {
            Some(UnspacedScript::ThaiLike)
        }
        // Letters that both kana scripts use, such as the prolonged sound mark, are Common.
        Script::Common => (character.is_alphabetic()
            && ScriptWithExtensions::new().has_script(character, Script::Katakana))
        .then_some(UnspacedScript::Kana),
        _ => None,
    }
}

/// Returns whether `text` has a character of a script that is written without spaces.
pub fn has_unspaced_script(text: &[u8]) -> bool {
    !text.is_ascii() && iter_characters(text).any(|x| get_unspaced_script(x).is_some())
}

/// Iterates over the Unicode scripts of the characters that belong to one script only. Katakana
/// counts as hiragana, since Japanese needs both.
pub fn iter_scripts(text: &[u8]) -> impl Iterator<Item = Script> {
    iter_characters(text).filter_map(|x| match CodePointMapData::<Script>::new().get(x) {
        Script::Common | Script::Inherited => None,
        Script::Katakana => Some(Script::Hiragana),
        script => Some(script),
    })
}

/// Iterates over the characters of `text`, and skips invalid UTF-8.
pub fn iter_characters(text: &[u8]) -> impl Iterator<Item = char> {
    text.utf8_chunks().flat_map(|chunk| chunk.valid().chars())
}

#[cfg(test)]
mod tests {
    use super::UnspacedScript::{Han, Kana, ThaiLike};
    use super::*;

    #[test]
    fn characters_are_grouped_by_script() {
        let cases = [
            ("中々\u{f900}\u{20000}", Some(Han)),
            ("あアｱーｰ", Some(Kana)),
            ("กລཀကក", Some(ThaiLike)),
            ("aé한。、・😀\u{4dc0}", None),
        ];
        for (characters, expected) in cases {
            for character in characters.chars() {
                assert_eq!(get_unspaced_script(character), expected, "{character}");
            }
        }
    }
}
