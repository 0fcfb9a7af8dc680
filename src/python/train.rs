//! Bindings for reading a corpus, choosing options and training.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{IntoPyDict, PyDict, PyIterator};

use super::column::Utf8;
use super::model::Model;
use super::named::Serde;
use super::sources::sources;
use super::validation::{ExampleColumns, ValidationSplitter};
use crate::corpus::read::{self, CorpusSize, LabelStats, Location, TokenizedCorpus};
use crate::corpus::regression::RegressionBins;
use crate::error::{Error, Result};
use crate::format::vecfile;
use crate::options::{Options, PartialOptions};
use crate::sys::lock;
use crate::text::token::Token;
use crate::train::init::Initializer;
use crate::train::recipe::{choose, inherit};
use crate::train::run::TrainingConfig;
use crate::train::trainer::{self, EpochRecord, TrainingResult};
use crate::train::validation::{Validation, ValidationScores};

fn consumed_error(object_name: &str) -> Error {
    Error::Option(format!("the {object_name} has already been consumed"))
}

/// A corpus that has been read. Any number of models can be trained from it.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Corpus(Mutex<Option<Arc<read::Corpus>>>);

impl Corpus {
    fn get_inner(&self) -> Result<Arc<read::Corpus>> {
        let inner = lock(&self.0).clone();
        inner.ok_or_else(|| consumed_error("corpus"))
    }

    fn take_inner(&self) -> Result<Arc<read::Corpus>> {
        let inner = lock(&self.0).take();
        inner.ok_or_else(|| consumed_error("corpus"))
    }
}

#[pymethods]
impl Corpus {
    #[new]
    fn new(
        py: Python,
        streams: Py<PyIterator>,
        options: Serde<Options>,
        weights: Option<PyReadonlyArray1<f32>>,
        memory: usize,
        validation: Option<&ValidationSplitter>,
    ) -> Result<Self> {
        let weights = weights.map(|weights| weights.as_array().to_vec());
        let validation = validation.map(|splitter| &*splitter.0);
        let corpus = py.detach(|| {
            read::Corpus::read(sources(&streams), &options.0, weights, memory, validation)
        })?;
        Ok(Self(Some(corpus.into()).into()))
    }

    /// Returns a corpus without `fraction` of the examples that `splitter` has copied, and those.
    fn split(
        &self,
        py: Python,
        splitter: &ValidationSplitter,
        fraction: f64,
        options: Serde<Options>,
    ) -> Result<(Self, ExampleColumns)> {
        let (corpus, examples) = splitter.split(py, &*self.get_inner()?, fraction, &options.0)?;
        Ok((Self(Some(corpus.into()).into()), examples))
    }

    /// Replaces the numeric labels with soft labels on `bins`.
    fn encode_regression_labels(&self, py: Python, bins: Serde<RegressionBins>) -> Result<()> {
        py.detach(|| {
            let mut inner = lock(&self.0);
            let corpus = inner.as_mut().and_then(Arc::get_mut);
            bins.0.relabel_corpus(corpus.ok_or_else(|| consumed_error("corpus"))?)
        })
    }

    fn get_size(&self) -> Result<Serde<CorpusSize>> {
        Ok(Serde(self.get_inner()?.tokenized.size))
    }

    fn get_label_stats(&self) -> Result<Serde<Vec<LabelStats>>> {
        Ok(Serde(self.get_inner()?.label_stats.clone()))
    }

    /// Returns each label's count, in order of first occurrence.
    fn get_label_counts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let TokenizedCorpus { labels, first_label_locations, .. } = &self.get_inner()?.tokenized;
        let mut located: Vec<_> = first_label_locations.iter().zip(labels.entries()).collect();
        located.sort_unstable();
        located.into_iter().map(|(_, entry)| entry).into_py_dict(py)
    }

    /// Returns the location of the first occurrence of `label`.
    fn find_first_occurrence(&self, label: Utf8) -> Result<Serde<Option<Location>>> {
        let TokenizedCorpus { labels, first_label_locations, .. } = &self.get_inner()?.tokenized;
        Ok(Serde(first_label_locations.get(labels.find(Token::new(&label)) as usize).copied()))
    }

    /// Estimates the number of words in a dictionary built with `min_count`, and their bytes.
    fn estimate_dictionary_size(&self, py: Python, min_count: i64) -> Result<(usize, usize)> {
        py.detach(|| self.get_inner()?.tokenized.estimate_dictionary_size(min_count))
    }

    fn __contains__(&self, word: Utf8) -> Result<bool> {
        Ok(self.get_inner()?.tokenized.words.get(Token::new(&word)).is_some())
    }

    /// Returns `given` with every unset option chosen for this corpus.
    fn choose_options(
        &self,
        py: Python,
        given: Serde<PartialOptions>,
        start: Option<InitialWeights>,
    ) -> Result<Serde<Options>> {
        let (corpus, start) = (self.get_inner()?, to_initializer(start));
        py.detach(|| choose::choose_options(&corpus, &given.0, &start).map(Serde))
    }
}

#[derive(FromPyObject)]
pub enum InitialWeights {
    Model(Py<Model>),
    Vectors(Py<WordVectors>),
}

fn to_initializer(start: Option<InitialWeights>) -> Initializer {
    match start {
        None => Initializer::Random,
        Some(InitialWeights::Vectors(vectors)) => Initializer::Vectors(vectors.get().0.clone()),
        Some(InitialWeights::Model(model)) => Initializer::Model(model.get().model.clone()),
    }
}

/// Returns `given` with the options that `start` determines.
#[pyfunction]
pub fn inherit_options(
    given: Serde<PartialOptions>,
    start: Option<InitialWeights>,
) -> Result<Serde<PartialOptions>> {
    inherit::inherit_options(given.0, &to_initializer(start)).map(Serde)
}

/// Returns the options for fine-tuning the pruned `model`.
#[pyfunction]
pub fn get_retraining_options(model: &Model, given: Serde<PartialOptions>) -> Serde<Options> {
    Serde(inherit::get_retraining_options(&model.model, &given.0))
}

/// Returns the scores that a history entry has for validation data.
#[pyfunction]
pub fn compute_validation_scores(
    py: Python,
    model: &Model,
    streams: Py<PyIterator>,
    threads: usize,
) -> Result<Serde<ValidationScores>> {
    py.detach(|| {
        ValidationScores::compute(&model.model, sources(&streams).collect::<Result<_>>()?, threads)
    })
    .map(Serde)
}

/// A model in training.
#[pyclass(module = "ftrs._core")]
pub struct Trainer {
    inner: Option<trainer::Trainer>,
    #[pyo3(get)]
    thread_count: usize,
    #[pyo3(get)]
    word_count: usize,
    #[pyo3(get)]
    label_count: usize,
    /// The fields of `TrainingResult`, after `fit`.
    #[pyo3(get)]
    epoch_count: usize,
    #[pyo3(get)]
    skill: Option<f64>,
}

type LabelWeights = HashMap<Vec<u8>, f32>;

impl Trainer {
    /// With `consume_corpus`, the corpus is freed before the weights are allocated.
    fn create(
        corpus: &Bound<Corpus>,
        config: TrainingConfig,
        start: Option<InitialWeights>,
        label_weights: Option<LabelWeights>,
        consume_corpus: bool,
    ) -> Result<Self> {
        let (py, corpus, start) = (corpus.py(), corpus.get(), &to_initializer(start));
        let corpus = if consume_corpus { corpus.take_inner() } else { corpus.get_inner() }?;
        let config =
            TrainingConfig { initializer: start, label_weights: label_weights.as_ref(), ..config };
        let trainer = py.detach(|| trainer::Trainer::new(corpus, config))?;
        Ok(Self {
            thread_count: trainer.thread_count(),
            word_count: trainer.dict().word_count,
            label_count: trainer.dict().label_count(),
            epoch_count: 0,
            skill: None,
            inner: Some(trainer),
        })
    }

    fn get_inner(&mut self) -> Result<&mut trainer::Trainer> {
        self.inner.as_mut().ok_or_else(|| consumed_error("trainer"))
    }
}

#[cfg(not(feature = "test-hooks"))]
#[pymethods]
impl Trainer {
    #[new]
    #[pyo3(signature = (corpus, options, start, label_weights, *, consume_corpus))]
    fn new(
        corpus: &Bound<Corpus>,
        options: Serde<Options>,
        start: Option<InitialWeights>,
        label_weights: Option<LabelWeights>,
        consume_corpus: bool,
    ) -> Result<Self> {
        Self::create(corpus, TrainingConfig::new(&options.0), start, label_weights, consume_corpus)
    }
}

#[cfg(feature = "test-hooks")]
#[pymethods]
impl Trainer {
    #[new]
    #[pyo3(signature = (corpus, options, start, label_weights, *, consume_corpus, overrides=None))]
    fn new(
        corpus: &Bound<Corpus>,
        options: Serde<Options>,
        start: Option<InitialWeights>,
        label_weights: Option<LabelWeights>,
        consume_corpus: bool,
        overrides: Option<Serde<crate::train::overrides::TestOverrides>>,
    ) -> Result<Self> {
        let overrides = overrides.map(|overrides| overrides.0).unwrap_or_default();
        let config = TrainingConfig { overrides, ..TrainingConfig::new(&options.0) };
        Self::create(corpus, config, start, label_weights, consume_corpus)
    }

    /// Calls the public Rust API on the lines of `text`.
    #[staticmethod]
    fn train_with_rust_api(text: Vec<u8>, given: Serde<PartialOptions>) -> Result<Model> {
        let source = crate::text::source::Source::lines(
            "text",
            Box::new(std::io::Cursor::new(text)),
            false,
        )?;
        crate::train(source, given.0).map(Model::from)
    }

    fn estimate_traffic(&mut self) -> Result<Serde<crate::train::traffic::CoherenceEstimate>> {
        self.get_inner()?.estimate_traffic().map(Serde)
    }
}

/// Wraps a Python function of the completed fraction and the mean loss.
fn wrap_progress_callback(callback: &Py<PyAny>) -> impl FnMut(f64, f64) -> Result<()> {
    |fraction, loss| Ok(Python::attach(|py| callback.call1(py, (fraction, loss)).map(drop))?)
}

#[pymethods]
impl Trainer {
    fn run_epoch(&mut self, py: Python, on_progress: Py<PyAny>) -> Result<()> {
        let trainer = self.get_inner()?;
        py.detach(|| trainer.run_epoch(&mut wrap_progress_callback(&on_progress)))
    }

    fn snapshot(&mut self, py: Python, skip_cross_validation: bool) -> Result<Model> {
        let trainer = self.get_inner()?;
        py.detach(|| trainer.snapshot(skip_cross_validation).map(Model::from))
    }

    /// Runs the remaining epochs, and returns the model and the history. A true result of `on_epoch`
    /// stops training. `open_validation` returns a new iterator of streams on each call.
    #[pyo3(signature = (on_progress, on_epoch=None, open_validation=None, patience=None))]
    fn fit(
        &mut self,
        py: Python,
        on_progress: Py<PyAny>,
        on_epoch: Option<Py<PyAny>>,
        open_validation: Option<Py<PyAny>>,
        patience: Option<usize>,
    ) -> Result<(Model, Serde<Vec<EpochRecord>>)> {
        let trainer = self.inner.take().ok_or_else(|| consumed_error("trainer"))?;
        let on_epoch = |record: &EpochRecord| {
            let Some(callback) = &on_epoch else { return Ok(ControlFlow::Continue(())) };
            let stop = Python::attach(|py| callback.call1(py, (Serde(record),))?.is_truthy(py))?;
            Ok(if stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let open_sources = open_validation.as_ref().map(|open| {
            move || {
                let streams = Python::attach(|py| open.bind(py).call0()?.try_iter().map(Py::from))?;
                sources(&streams).collect()
            }
        });
        let TrainingResult { model, history, epoch_count, skill } = py.detach(|| {
            let validation =
                open_sources.as_ref().map(|open_sources| Validation { open_sources, patience });
            trainer.fit(validation, &mut wrap_progress_callback(&on_progress), on_epoch)
        })?;
        (self.epoch_count, self.skill) = (epoch_count, skill);
        Ok((model.into(), Serde(history)))
    }
}

/// Pretrained word vectors.
#[pyclass(frozen, module = "ftrs._core")]
pub struct WordVectors(Arc<vecfile::WordVectors>);

#[pymethods]
impl WordVectors {
    #[staticmethod]
    fn read(py: Python, streams: Py<PyIterator>, threads: usize) -> Result<Self> {
        py.detach(|| {
            let source = sources(&streams).next().ok_or_else(|| consumed_error("file"))??;
            Ok(Self(vecfile::WordVectors::read(source, threads)?.into()))
        })
    }

    #[staticmethod]
    fn from_model(py: Python, model: &Model, threads: usize) -> Result<Self> {
        py.detach(|| Ok(Self(vecfile::WordVectors::from_model(&model.model, threads)?.into())))
    }

    /// Creates a static embedding. `encode` returns the token ids of each word in a list.
    #[staticmethod]
    fn from_tokens(
        name: &str,
        tokens: Vec<PyBackedStr>,
        vectors: PyReadonlyArray2<f32>,
        encode: Py<PyAny>,
    ) -> PyResult<Self> {
        let encode = move |words: &[&[u8]]| {
            let words = Vec::from_iter(words.iter().map(|word| String::from_utf8_lossy(word)));
            Ok(Python::attach(|py| encode.call1(py, (words,))?.extract(py))?)
        };
        let values = vectors.as_slice()?.to_vec();
        Ok(Self(vecfile::WordVectors::from_tokens(name, &tokens, values, Box::new(encode))?.into()))
    }

    /// A warning, if the file's header gives the wrong number of vectors.
    #[getter]
    fn header_warning(&self) -> Option<&str> {
        self.0.header_warning.as_deref()
    }

    #[getter]
    fn dim(&self) -> usize {
        self.0.dim
    }
}
