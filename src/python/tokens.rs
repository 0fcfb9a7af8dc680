//! Tokenization, and the methods of `Model` for its dictionary.

use std::cell::RefCell;

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyString};

use super::arrays::copy_to_array;
use super::column::Utf8;
use super::model::Model;
use super::strings::{Decoded, decode, run_with_scratch};
use crate::features::FeatureScratch;
use crate::text::lines::split_records;
use crate::text::script::{UnspacedScript, get_unspaced_script};
use crate::text::token::{EOS, Token};
use crate::text::tokens::Tokens;

thread_local! {
    static TOKENS: RefCell<Tokens> = RefCell::default();
    static FEATURE_SCRATCH: RefCell<FeatureScratch> = RefCell::default();
}

/// Returns the tokens of `text`, with `</s>` for each newline.
#[pyfunction]
pub fn tokenize<'py>(py: Python<'py>, text: Utf8) -> PyResult<Bound<'py, PyList>> {
    let mut all_tokens = Vec::new();
    run_with_scratch(py, &TOKENS, &text, 0, |tokens| {
        for line in split_records(&text, 1) {
            tokens.split(line.text);
            all_tokens.extend(
                tokens.spans().map(|span| &line.text[span]).chain(line.ends_line.then_some(EOS)),
            );
        }
    });
    PyList::new(
        py,
        all_tokens.into_iter().map(|token| Decoded(decode(py, token, "surrogateescape"))),
    )
}

/// Whether `code_point` is Han or kana, which are written without spaces between words.
#[pyfunction]
pub fn is_han_or_kana(code_point: u32) -> bool {
    let script = char::from_u32(code_point).and_then(get_unspaced_script);
    matches!(script, Some(UnspacedScript::Han | UnspacedScript::Kana))
}

#[pymethods]
impl Model {
    /// Returns the labels if `labels` is set, otherwise the words.
    fn list_tokens<'py>(
        &self,
        py: Python<'py>,
        labels: bool,
        errors: &str,
    ) -> PyResult<Bound<'py, PyList>> {
        let dict = &self.model.dict;
        PyList::new(
            py,
            dict.target_ids(labels)
                .map(|id| Decoded(decode(py, dict.vocabulary.token_bytes(id), errors))),
        )
    }

    /// Returns the counts of the labels or of the words.
    fn list_counts(&self, labels: bool) -> &[i64] {
        self.model.dict.target_counts(labels)
    }

    /// Returns the id of a word or a label, or -1.
    fn find_token_id(&self, token: Utf8) -> i32 {
        self.model.dict.vocabulary.find(Token::new(&token)) as i32
    }

    fn find_subword_id(&self, subword: Utf8) -> Option<u32> {
        self.model.features().find_subword_id(&subword)
    }

    /// Returns the names and the feature ids of `word` and its character n-grams.
    fn list_subwords<'py>(
        &self,
        py: Python<'py>,
        word: Utf8,
        errors: &str,
    ) -> PyResult<(Bound<'py, PyList>, Bound<'py, PyArray1<i64>>)> {
        let (bracketed, subwords) = self.model.features().list_word_features(&word);
        let feature_ids: Vec<i64> = subwords.iter().map(|subword| subword.id.into()).collect();
        let names = subwords.into_iter().map(|x| Decoded(decode(py, &bracketed[x.span], errors)));
        Ok((PyList::new(py, names)?, copy_to_array(py, &feature_ids)?))
    }

    fn normalize<'py>(&self, py: Python<'py>, text: Utf8) -> PyResult<Bound<'py, PyString>> {
        decode(py, &self.model.features().normalize_text(&text)?, "surrogateescape")
    }

    /// Returns the words of `text` with `</s>`, and its labels that are in the dictionary.
    fn split_line<'py>(
        &self,
        py: Python<'py>,
        text: Utf8,
        errors: &str,
    ) -> PyResult<(Bound<'py, PyList>, Vec<Bound<'py, PyString>>)> {
        let (dict, mut word_bytes, mut ends) =
            (&self.model.dict, Vec::with_capacity(text.len()), vec![0]);
        let labels: Vec<_> = run_with_scratch(py, &FEATURE_SCRATCH, &text, 0, |scratch| {
            let labels = self.model.features().for_each_word(&text, scratch, |word| {
                word_bytes.extend_from_slice(word);
                ends.push(word_bytes.len());
            })?;
            PyResult::Ok(
                labels
                    .iter()
                    .filter_map(|label| dict.label_id(&text[label.token.clone()]))
                    .collect(),
            )
        })?;
        let get_word = |i: usize| ends.get(i + 1).map_or(EOS, |&end| &word_bytes[ends[i]..end]);
        let words =
            PyList::new(py, (0..ends.len()).map(|i| Decoded(decode(py, get_word(i), errors))))?;
        Ok((
            words,
            labels.into_iter().map(|id| self.label(py, id, errors)).collect::<PyResult<_>>()?,
        ))
    }
}
