//! The methods of `Model` for word vectors and sentence vectors.

use std::cell::{Cell, RefCell};

use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyString};

use super::arrays::{copy_to_array, create_array_with};
use super::column::{Column, Utf8};
use super::model::Model;
use super::sinks::with_sink;
use super::sources::sources;
use super::strings::{decode, run_with_scratch};
use crate::error::{Result, ensure};
use crate::features::FeatureScratch;
use crate::format::print;
use crate::kernel::top_k::Candidate;
use crate::kernel::{are_bounded, padded};
use crate::model::hidden::HiddenScratch;
use crate::model::vectors::{
    build_analogy_query, compute_sentence_vector, compute_word_vector, embed, find_nearest_words,
};

thread_local! {
    static SCRATCH: RefCell<HiddenScratch> = RefCell::default();
    /// A reused buffer, so that a call allocates only its result.
    static VECTOR: Cell<Vec<f32>> = Cell::default();
}

type Neighbors<'py> = Vec<(f32, Bound<'py, PyString>)>;

/// A query term: a word or a vector.
#[derive(FromPyObject)]
enum Term {
    Word(Utf8),
    Vector(Vec<f32>),
}

impl Term {
    fn compute_vector(
        &self,
        model: &crate::model::Model,
        features: &mut FeatureScratch,
    ) -> Result<Vec<f32>> {
        let dim = model.options.dim;
        let mut vector = vec![0.0; padded(dim)];
        match self {
            Self::Word(word) => {
                compute_word_vector(model, word, features, &mut vector);
                vector.truncate(dim);
            }
            Self::Vector(given) => vector.clone_from(given),
        }
        ensure!(
            vector.len() == dim && are_bounded(&vector),
            Option,
            "a vector must be {dim} finite numbers"
        );
        Ok(vector)
    }
}

#[pymethods]
impl Model {
    /// Returns the word vector or the sentence vector of `text`.
    fn embed_one<'py>(
        &self,
        py: Python<'py>,
        text: Utf8,
        as_word: bool,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let (model, dim) = (&*self.model, self.model.options.dim);
        let mut vector = VECTOR.take();
        vector.resize(padded(dim), 0.0);
        run_with_scratch(py, &SCRATCH, &text, text.len() * (4 + dim / 8), |scratch| {
            if !as_word {
                return compute_sentence_vector(model, &text, scratch, &mut vector);
            }
            compute_word_vector(model, &text, &mut scratch.features, &mut vector);
            Ok(())
        })?;
        let array = copy_to_array(py, &vector[..dim]);
        vector.clear();
        VECTOR.set(vector);
        array
    }

    fn embed<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        as_words: bool,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let texts = column.all()?;
        create_array_with(py, (texts.len(), self.model.options.dim), |out| {
            embed(&self.model, &texts, as_words, threads, out)
        })
    }

    /// Returns the `k` nearest words, with cosine similarities, for each query. A query has one
    /// term, or three for an analogy. Its own words are excluded from its results.
    fn find_nearest_words<'py>(
        &self,
        py: Python<'py>,
        term_lists: Vec<Vec<Term>>,
        k: usize,
        errors: &str,
        threads: usize,
    ) -> PyResult<Vec<Neighbors<'py>>> {
        let (model, mut features) = (&*self.model, FeatureScratch::default());
        let results = py.detach(|| {
            let mut queries = Vec::new();
            for terms in &term_lists {
                let vectors = terms
                    .iter()
                    .map(|term| term.compute_vector(model, &mut features))
                    .collect::<Result<Vec<_>>>()?;
                queries.extend(
                    vectors.try_into().map_or_else(|one: Vec<_>| one.concat(), build_analogy_query),
                );
            }
            ensure!(
                queries.len() == term_lists.len() * model.options.dim,
                Option,
                "each query must have one term, or three for an analogy"
            );
            find_nearest_words(model, &queries, k.saturating_add(3), threads)
        })?;
        let decode_nearest = |(nearest, terms): (&Vec<Candidate>, &Vec<Term>)| {
            let words = nearest
                .iter()
                .map(|word| (word.score, model.dict.vocabulary.token_bytes(word.id as usize)));
            let others = words.filter(|(_, word)| {
                !terms
                    .iter()
                    .any(|term| matches!(term, Term::Word(query_word) if **query_word == **word))
            });
            others.take(k).map(|(cosine, word)| Ok((cosine, decode(py, word, errors)?))).collect()
        };
        results.iter().zip(&term_lists).map(decode_nearest).collect()
    }

    /// Writes a word's n-grams, each with its row.
    fn print_ngrams(&self, word: Utf8, sink: &Bound<PyAny>) -> PyResult<()> {
        with_sink(sink, |sink| print::write_ngrams(&self.model, &word, sink))
    }

    /// Writes the vector of each word, or of each line, of the stream.
    fn print_vectors(
        &self,
        streams: Py<PyIterator>,
        by_word: bool,
        threads: usize,
        sink: &Bound<PyAny>,
    ) -> PyResult<()> {
        with_sink(sink, |sink| {
            sources(&streams).try_for_each(|source| {
                print::write_text_vectors(&self.model, source?, by_word, threads, sink)
            })
        })
    }
}
