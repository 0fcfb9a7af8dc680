//! The methods of `Model` for prediction, evaluation and explanation.

use std::cell::{Cell, RefCell};

use numpy::{PyArray1, PyArray2};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList, PyTuple};

use super::arrays::{copy_to_array, create_array_with};
use super::column::{Column, Utf8};
use super::evaluation::convert_counts;
use super::model::Model;
use super::named::Serde;
use super::sinks::with_sink;
use super::sources::sources;
use super::strings::{Decoded, run_with_scratch};
use crate::error::{Error, Result, ensure};
use crate::explain::explain_label;
use crate::explain::words::{Attribution, attribute_to_words};
use crate::format::print;
use crate::kernel::top_k::Candidate;
use crate::model::label_subset;
use crate::model::metrics::{Detail, EvaluationCounts};
use crate::model::predict::{
    DEFAULT_LABEL_THRESHOLD, PredictionScratch, Predictor, Query, ScoreKind, TopKBatch,
};

thread_local! {
    static SCRATCH: RefCell<PredictionScratch> = RefCell::default();
    /// Reused buffers, so that a call allocates only its Python results.
    static RESULT_BUFFERS: Cell<(Vec<Candidate>, Vec<f64>)> = Cell::default();
}

/// Fails unless `k` and `threshold` are valid arguments for prediction.
#[pyfunction]
pub fn validate_query(k: i64, threshold: f32) -> Result<()> {
    Query::new(k, threshold).map(drop)
}

fn next_column(columns: &mut Bound<PyIterator>) -> PyResult<Option<Py<Column>>> {
    columns.next().map(|column| Ok(column?.extract()?)).transpose()
}

/// A subset of one model's labels.
#[pyclass(frozen, module = "ftrs._core")]
pub struct LabelSubset(label_subset::LabelSubset);

/// A threshold for each of one model's labels.
#[pyclass(frozen, module = "ftrs._core")]
pub struct LabelThresholds(Vec<f32>);

/// The `threshold` argument.
pub enum Threshold<'py> {
    Shared(f32),
    PerLabel(Bound<'py, LabelThresholds>),
}

impl<'py> FromPyObject<'_, 'py> for Threshold<'py> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast_exact::<LabelThresholds>() {
            Ok(thresholds) => Ok(Self::PerLabel(thresholds.to_owned())),
            Err(_) => object.extract().map(Self::Shared),
        }
    }
}

impl Model {
    /// Returns a predictor and a query for the top `k` labels that reach `threshold`.
    #[inline]
    fn prepare_query<'a>(
        &'a self,
        py: Python,
        (k, threshold): (i64, &'a Threshold),
        only: Option<&'a LabelSubset>,
        threads: usize,
    ) -> Result<(Predictor<'a>, Query)> {
        let (shared, label_thresholds) = match threshold {
            Threshold::Shared(value) => (*value, None),
            Threshold::PerLabel(thresholds) => (0.0, Some(&thresholds.get().0[..])),
        };
        let (query, mut predictor) =
            (Query::new(k, shared)?, self.get_predictor(py, only, threads)?);
        predictor.label_thresholds = label_thresholds;
        Ok((predictor, query))
    }

    /// Returns a predictor. If the weights must be prepared first, the GIL is released.
    #[inline]
    pub(super) fn get_predictor<'a>(
        &'a self,
        py: Python,
        only: Option<&'a LabelSubset>,
        threads: usize,
    ) -> Result<Predictor<'a>> {
        let initialize = || py.detach(|| Predictor::new(&self.model, threads));
        let mut predictor =
            Predictor::get_if_initialized(&self.model).map_or_else(initialize, Ok)?;
        predictor.only = only.map(|only| &only.0);
        Ok(predictor)
    }

    /// Selects what `score` returns, given its `label` and `logit` arguments.
    fn select_score_kind<'a>(
        &self,
        subset: Option<&'a LabelSubset>,
        logit: bool,
    ) -> Result<ScoreKind<'a>> {
        if let Some(LabelSubset(subset)) = subset {
            return Ok(if logit {
                ScoreKind::Logit(subset)
            } else {
                ScoreKind::Probability(subset)
            });
        }
        ensure!(!logit, Option, "logit=True needs a label");
        self.model.label_values().map(ScoreKind::ExpectedValue).ok_or_else(|| {
            Error::Option(
                "the model's labels are not numbers, so the label argument is required".into(),
            )
        })
    }

    fn decode_labels<'py>(
        &self,
        py: Python<'py>,
        candidates: &[Candidate],
        errors: &str,
    ) -> impl ExactSizeIterator<Item = Decoded<'py>> {
        candidates.iter().map(move |label| Decoded(self.label(py, label.id, errors)))
    }
}

#[pymethods]
impl Model {
    /// Returns the top labels of one text, and their probabilities.
    #[allow(clippy::too_many_arguments, reason = "a struct would slow the most frequent call")]
    fn predict<'py>(
        &self,
        py: Python<'py>,
        text: Utf8,
        k: i64,
        threshold: Threshold,
        errors: &str,
        appends_eos: bool,
        only: Option<&LabelSubset>,
    ) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyArray1<f64>>)> {
        let (mut predictor, query) = self.prepare_query(py, (k, &threshold), only, 1)?;
        let (mut candidates, mut probability_buffer) = RESULT_BUFFERS.take();
        predictor.appends_eos = appends_eos;
        run_with_scratch(
            py,
            &SCRATCH,
            &text,
            predictor.estimate_nanoseconds(1, text.len()),
            |scratch| {
                predictor.for_each_scored([Some(&*text)].into_iter(), query.k, scratch, |scored| {
                    scored.append_top_labels(query, &mut candidates);
                })
            },
        )?;
        let labels = PyTuple::new(py, self.decode_labels(py, &candidates, errors))?;
        probability_buffer.extend(candidates.drain(..).map(|label| f64::from(label.score)));
        let array = copy_to_array(py, &probability_buffer)?;
        probability_buffer.clear();
        RESULT_BUFFERS.set((candidates, probability_buffer));
        Ok((labels, array))
    }

    /// Returns a list of labels and an array of probabilities for each text in `columns`. While the
    /// pool predicts one column, this thread converts the previous results and fetches the next
    /// column.
    fn predict_many<'py>(
        &self,
        mut columns: Bound<'py, PyIterator>,
        query: (i64, Threshold),
        errors: &str,
        only: Option<&LabelSubset>,
        threads: usize,
    ) -> PyResult<(Py<PyList>, Py<PyList>)> {
        let py = columns.py();
        let (predictor, query) = self.prepare_query(py, (query.0, &query.1), only, threads)?;
        let (labels, probabilities) = (PyList::empty(py).unbind(), PyList::empty(py).unbind());
        let append = |py: Python, ranked: &[TopKBatch]| -> PyResult<()> {
            let mut probability_buffer = Vec::new();
            for candidates in ranked.iter().flat_map(TopKBatch::iter_texts) {
                probability_buffer.clear();
                probability_buffer.extend(candidates.iter().map(|label| label.score));
                labels
                    .bind(py)
                    .append(PyList::new(py, self.decode_labels(py, candidates, errors))?)?;
                probabilities.bind(py).append(copy_to_array(py, &probability_buffer)?)?;
            }
            Ok(())
        };
        let (mut next, mut ranked) = (next_column(&mut columns)?, Vec::new());
        let columns = columns.unbind();
        while let Some(column) = next.take() {
            let caller_task = || {
                Python::attach(|py| {
                    append(py, &ranked)?;
                    next = next_column(&mut columns.bind(py).clone())?;
                    Ok(())
                })
            };
            let texts = column.get().all()?;
            ranked = py.detach(|| {
                predictor.predict_top_k_with_task(&texts, query, threads, caller_task)
            })?;
        }
        append(py, &ranked)?;
        Ok((labels, probabilities))
    }

    /// Returns label ids and probabilities, padded with -1 and NaN where a text has fewer than `k`.
    fn top_k<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        k: i64,
        threshold: Threshold,
        only: Option<&LabelSubset>,
        threads: usize,
    ) -> PyResult<(Bound<'py, PyArray2<i32>>, Bound<'py, PyArray2<f32>>)> {
        fn fill_padded<T: Copy>(
            ranked: &[TopKBatch],
            out: &mut [T],
            width: usize,
            missing: T,
            get_value: impl Fn(&Candidate) -> T,
        ) -> Result<()> {
            out.fill(missing);
            for (row, candidates) in
                out.chunks_exact_mut(width).zip(ranked.iter().flat_map(TopKBatch::iter_texts))
            {
                row.iter_mut().zip(candidates).for_each(|(to, from)| *to = get_value(from));
            }
            Ok(())
        }

        let (predictor, query) = self.prepare_query(py, (k, &threshold), only, threads)?;
        let texts = column.all()?;
        let ranked = py.detach(|| predictor.predict_top_k(&texts, query, threads))?;
        let shape = (
            ranked.iter().flat_map(TopKBatch::iter_texts).count(),
            query.k.min(predictor.candidate_label_count()),
        );
        let ids = create_array_with(py, shape, |out| {
            fill_padded(&ranked, out, shape.1, -1, |candidates| candidates.id as i32)
        })?;
        Ok((
            ids,
            create_array_with(py, shape, |out| {
                fill_padded(&ranked, out, shape.1, f32::NAN, |candidates| candidates.score)
            })?,
        ))
    }

    fn predict_proba<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        only: Option<&LabelSubset>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (predictor, texts) = (self.get_predictor(py, only, threads)?, column.all()?);
        create_array_with(py, (texts.len(), predictor.candidate_label_count()), |out| {
            predictor.predict_probabilities(&texts, threads, out)
        })
    }

    /// Returns the subset of labels with these ids.
    fn select_labels(&self, labels: Vec<u32>) -> Result<LabelSubset> {
        label_subset::LabelSubset::new(&self.model, labels).map(LabelSubset)
    }

    /// Returns thresholds for all labels, given some as pairs of a label id and a threshold.
    fn create_thresholds(&self, given: Vec<(usize, f32)>) -> Result<LabelThresholds> {
        let mut thresholds = vec![DEFAULT_LABEL_THRESHOLD; self.model.dict.label_count()];
        for (label_id, threshold) in given {
            ensure!(label_id < thresholds.len(), Option, "label id {label_id} is out of range");
            thresholds[label_id] = Query::new(1, threshold)?.threshold;
        }
        Ok(LabelThresholds(thresholds))
    }

    /// Returns the in-scope score of each text, as an array with one column.
    fn score_in_scope<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let (predictor, texts) = (self.get_predictor(py, None, threads)?, column.all()?);
        create_array_with(py, (texts.len(), 1), |out| {
            predictor.score_in_scope(&texts, threads, out)
        })
    }

    /// Returns the score of one text, as an array of length 1.
    fn score<'py>(
        &self,
        py: Python<'py>,
        text: Utf8,
        subset: Option<&LabelSubset>,
        logit: bool,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (predictor, score_kind) =
            (self.get_predictor(py, None, 1)?, self.select_score_kind(subset, logit)?);
        let mut value = f64::NAN;
        run_with_scratch(
            py,
            &SCRATCH,
            &text,
            predictor.estimate_nanoseconds(1, text.len()),
            |scratch| {
                let texts = [Some(&*text)].into_iter();
                predictor.for_each_scored(texts, usize::MAX, scratch, |scored| {
                    value = scored.compute_score(&score_kind)
                })
            },
        )?;
        copy_to_array(py, &[value])
    }

    /// Returns the score of each text, as an array with one column.
    fn score_many<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        subset: Option<&LabelSubset>,
        logit: bool,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let (predictor, score_kind) =
            (self.get_predictor(py, None, threads)?, self.select_score_kind(subset, logit)?);
        let texts = column.all()?;
        create_array_with(py, (texts.len(), 1), |out| {
            predictor.predict_scalars(&texts, &score_kind, threads, out)
        })
    }

    /// Writes a line of labels in `format` for each line of `streams`.
    fn print_predictions(
        &self,
        streams: Py<PyIterator>,
        query: (i64, Threshold),
        only: Option<&LabelSubset>,
        format: Serde<print::PredictionFormat>,
        threads: usize,
        sink: &Bound<PyAny>,
    ) -> PyResult<()> {
        let (predictor, query) =
            self.prepare_query(sink.py(), (query.0, &query.1), only, threads)?;
        with_sink(sink, |sink| {
            sources(&streams).try_for_each(|source| {
                print::write_predictions(predictor, source?, query, format.0, threads, sink)
            })
        })
    }

    /// Evaluates the predictions against the labels in `streams`.
    fn evaluate<'py>(
        &self,
        py: Python<'py>,
        streams: Py<PyIterator>,
        k: i64,
        threshold: Threshold,
        detail: Serde<Detail>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (predictor, query) = self.prepare_query(py, (k, &threshold), None, threads)?;
        let counts = py.detach(|| {
            EvaluationCounts::evaluate_sources(
                predictor,
                sources(&streams),
                query,
                detail.0,
                threads,
            )
        })?;
        convert_counts(py, &counts, detail.0)
    }

    fn explain(&self, py: Python, text: Utf8, label: u32) -> Result<Serde<Attribution>> {
        py.detach(|| {
            Ok(Serde(attribute_to_words(&text, explain_label(&self.model, &text, label)?)))
        })
    }
}
