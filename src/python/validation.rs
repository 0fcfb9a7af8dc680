//! Validation examples that are collected while a corpus is read, as Python lists.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use super::sources::Labels;
use crate::corpus::read::Corpus;
use crate::corpus::validation::{self, ValidationExample};
use crate::dict::Vocabulary;
use crate::error::Result;
use crate::options::Options;

/// Copies the examples while a corpus is read, so that they can be split afterwards.
#[pyclass(frozen, module = "ftrs._core")]
pub struct ValidationSplitter(pub Arc<validation::ValidationSplitter>);

/// The fields of `Examples` in `ftrs._input.examples`.
#[derive(Default, IntoPyObject)]
pub struct ExampleColumns {
    texts: Vec<Py<PyBytes>>,
    labels: Vec<Labels>,
    weights: Vec<f32>,
    hashes: Vec<u32>,
    source_indices: Vec<usize>,
    record_numbers: Vec<u64>,
}

impl ExampleColumns {
    fn new(py: Python, examples: Vec<ValidationExample>) -> Self {
        let mut columns = Self::default();
        for ValidationExample { source_index, record_number, example } in examples {
            columns.texts.push(PyBytes::new(py, &example.text).unbind());
            columns
                .labels
                .push(Labels { tokens: example.labels, probabilities: example.probabilities });
            columns.weights.push(example.weight);
            columns.hashes.push(example.hash);
            columns.source_indices.push(source_index);
            columns.record_numbers.push(record_number);
        }
        columns
    }
}

#[pymethods]
impl ValidationSplitter {
    /// Beyond `memory` bytes, the copy spills to a temporary file.
    #[new]
    fn new(memory: Option<usize>) -> Self {
        Self(validation::ValidationSplitter::new(memory.unwrap_or(usize::MAX)).into())
    }

    /// Returns all examples, in input order.
    fn take_examples(&self, py: Python) -> Result<ExampleColumns> {
        Ok(ExampleColumns::new(py, py.detach(|| self.0.filter_map_examples(1, Some))?))
    }
}

impl ValidationSplitter {
    /// Returns the training corpus and the validation examples of a split of `corpus`.
    pub fn split(
        &self,
        py: Python,
        corpus: &Corpus,
        fraction: f64,
        options: &Options,
    ) -> Result<(Corpus, ExampleColumns)> {
        // Numbers to predict are not classes.
        let no_labels = Vocabulary::default();
        let labels = if options.regression { &no_labels } else { &corpus.tokenized.labels };
        let (training_corpus, examples) = py.detach(|| -> Result<_> {
            let hashes = self.0.select_hashes(fraction, labels, options.thread)?;
            let select = |x: ValidationExample| hashes.contains(&x.example.hash).then_some(x);
            let examples = self.0.filter_map_examples(options.thread, select)?;
            let source = self.0.clone().open_remainder(hashes);
            Ok((Corpus::read([Ok(source)], options, None, corpus.store.budget(), None)?, examples))
        })?;
        Ok((training_corpus, ExampleColumns::new(py, examples)))
    }
}
