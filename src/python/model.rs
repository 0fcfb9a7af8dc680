//! The `Model` class: loading, saving and matrices. Other modules add more methods.

use std::path::PathBuf;
use std::sync::Arc;

use numpy::{PyArray1, PyArray2, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::arrays::{copy_to_array, create_array_with, to_bytes, to_matrix};
use super::named::Serde;
use super::sinks::with_sink;
use super::strings::decode;
use crate::compress::prune::prune_model;
use crate::compress::quantize::{QuantizeOptions, quantize};
use crate::error::{Error, Result, ensure};
use crate::format::{load, print, read, write};
use crate::model;
use crate::model::predict::Predictor;
use crate::model::scorer::should_fold;
use crate::options::Options;

/// An immutable model.
#[pyclass(frozen, module = "ftrs._core")]
pub struct Model {
    pub model: Arc<model::Model>,
    /// The labels as Python strings, each created on first use.
    labels: Vec<PyOnceLock<Py<PyString>>>,
}

impl From<model::Model> for Model {
    fn from(model: model::Model) -> Self {
        let labels = (0..model.dict.label_count()).map(|_| PyOnceLock::new()).collect();
        Self { labels, model: Arc::new(model) }
    }
}

/// What `Model.write` produces: the model file, or one of its tables as text.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputKind {
    Model,
    /// The model for another ftrs process, with 8-bit rows if it has them.
    Serialized,
    WordVectors,
    OutputVectors,
    Dict,
    Input,
    Output,
}

/// The arguments of `load_model` that change a model's predictions.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Conversions {
    lowercase: bool,
    int8: bool,
}

impl Conversions {
    fn apply(self, mut model: model::Model, threads: usize) -> Result<model::Model> {
        if self.lowercase {
            model = model.with_lowercase()?;
        }
        if self.int8 { model.with_int8_rows(threads) } else { Ok(model) }
    }
}

/// One of the two matrices.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum MatrixKind {
    Input,
    Output,
}

impl Model {
    /// Returns the label with this id as a Python string.
    #[inline]
    pub fn label<'py>(
        &self,
        py: Python<'py>,
        label: u32,
        errors: &str,
    ) -> PyResult<Bound<'py, PyString>> {
        let (cached, token_bytes) =
            (&self.labels[label as usize], || self.model.dict.label(label as usize));
        match cached.get_or_try_init(py, || {
            str::from_utf8(token_bytes()).map(|text| PyString::new(py, text).unbind())
        }) {
            Ok(text) => Ok(text.bind(py).clone()),
            Err(_) => decode(py, token_bytes(), errors),
        }
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(
        py: Python,
        path: PathBuf,
        mmap: bool,
        prefix: &str,
        threads: usize,
        conversions: Serde<Conversions>,
    ) -> Result<Self> {
        py.detach(|| {
            let model = if conversions.0.int8 {
                load::load_int8(&path, prefix, threads)?
            } else if mmap {
                // SAFETY: the documentation of `mmap=True` passes the contract on to the user.
                unsafe { load::load_mapped(&path, prefix, threads) }?
            } else {
                load::load(&path, prefix, threads)?
            };
            let model = conversions.0.apply(model, threads)?;
            // Folding at load time lets forked workers share the result, and keeps it out of the
            // first request. If it fails, the first prediction reports the same error.
            if !mmap && should_fold(&model.output) {
                let _ = Predictor::new(&model, threads);
            }
            Ok(model.into())
        })
    }

    /// Parses an array of a model file's bytes. Unless `copy` is set, immutable memory is borrowed.
    #[staticmethod]
    #[pyo3(signature = (array, copy, prefix, threads=0, conversions=None))]
    fn from_array(
        py: Python,
        array: PyReadonlyArray1<u8>,
        copy: bool,
        prefix: &str,
        threads: usize,
        conversions: Option<Serde<Conversions>>,
    ) -> PyResult<Self> {
        let (bytes, conversions) = (to_bytes(array, copy)?, conversions.map(|x| x.0));
        let parse = || read::parse(&bytes, "the model", prefix);
        Ok(py.detach(|| conversions.unwrap_or_default().apply(parse()?, threads))?.into())
    }

    fn write(&self, part: Serde<OutputKind>, threads: usize, sink: &Bound<PyAny>) -> PyResult<()> {
        let model = &*self.model;
        with_sink(sink, |sink| match part.0 {
            OutputKind::Model => write::write(model, threads, sink),
            OutputKind::Serialized => write::serialize(model, threads, sink),
            OutputKind::WordVectors => {
                model.ensure_not_int8("saved")?;
                print::write_word_vectors(model, threads, sink)
            }
            OutputKind::OutputVectors => print::write_output_vectors(model, threads, sink),
            OutputKind::Dict => print::write_dictionary(&model.dict, threads, sink),
            OutputKind::Input => print::write_matrix(&model.input, threads, sink),
            OutputKind::Output => print::write_matrix(&model.output, threads, sink),
        })
    }

    fn options(&self) -> Serde<&Options> {
        Serde(&self.model.options)
    }

    /// The version of ftrs that trained the model, if it is recorded.
    fn trained_by(&self) -> Option<&str> {
        self.model.appendix.trained_by.as_deref()
    }

    /// The user's JSON object.
    fn metadata(&self) -> Option<&str> {
        self.model.appendix.metadata.as_ref().map(|json| json.get())
    }

    fn with_metadata(&self, json: Option<String>) -> Result<Self> {
        let mut model =
            self.model.with_matrices(self.model.input.clone(), self.model.output.clone())?;
        let json = json.map(RawValue::from_string).transpose();
        model.appendix.metadata =
            json.map_err(|error| Error::Option(format!("metadata: {error}")))?;
        Ok(model.into())
    }

    /// The saved validation report, as JSON.
    fn report(&self) -> Option<&str> {
        self.model.appendix.report.as_ref().map(|json| json.get())
    }

    fn with_report(&self, json: String) -> Result<Self> {
        let mut model =
            self.model.with_matrices(self.model.input.clone(), self.model.output.clone())?;
        let json = RawValue::from_string(json);
        model.appendix.report =
            Some(json.map_err(|error| Error::Option(format!("report: {error}")))?);
        Ok(model.into())
    }

    #[getter]
    fn word_count(&self) -> usize {
        self.model.dict.word_count
    }

    #[getter]
    fn label_count(&self) -> usize {
        self.model.dict.label_count()
    }

    #[getter]
    fn row_count(&self) -> usize {
        self.model.input.shape().0
    }

    fn label_values(&self) -> Option<Vec<f64>> {
        self.model.label_values()
    }

    fn is_quantized(&self) -> bool {
        self.model.input.is_quantized()
    }

    fn is_int8(&self) -> bool {
        self.model.input.as_int8().is_some()
    }

    fn is_pruned(&self) -> bool {
        self.model.dict.pruned.is_some()
    }

    fn should_fold(&self) -> bool {
        should_fold(&self.model.output) && !self.is_int8()
    }

    /// One row of the input matrix.
    fn get_input_row<'py>(
        &self,
        py: Python<'py>,
        number: i64,
    ) -> Result<Bound<'py, PyArray1<f32>>> {
        let (rows, cols) = self.model.input.shape();
        let is_in_range = (0..rows as i64).contains(&number);
        ensure!(
            is_in_range,
            Option,
            "row {number} is outside the input matrix, which has {rows} rows"
        );
        let mut row = vec![0.0; cols];
        self.model.input.copy_row(number as usize, &mut row);
        Ok(copy_to_array(py, &row)?)
    }

    /// Returns the first `max_rows` rows of a matrix, or all of them.
    fn get_matrix<'py>(
        &self,
        py: Python<'py>,
        side: Serde<MatrixKind>,
        max_rows: Option<usize>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyArray2<f32>>> {
        let weights = match side.0 {
            MatrixKind::Input => &self.model.input,
            MatrixKind::Output => &self.model.output,
        };
        let (rows, cols) = weights.shape();
        create_array_with(py, (rows.min(max_rows.unwrap_or(rows)), cols), |out| {
            weights.copy_into(out, threads)
        })
    }

    fn with_matrices(
        &self,
        input: PyReadonlyArray2<f32>,
        output: PyReadonlyArray2<f32>,
    ) -> PyResult<Self> {
        Ok(self.model.with_matrices(to_matrix(&input)?.into(), to_matrix(&output)?.into())?.into())
    }

    /// Returns the model with both matrices multiplied by the transpose of `components`.
    fn project(
        &self,
        py: Python,
        components: PyReadonlyArray2<f32>,
        threads: usize,
    ) -> Result<Self> {
        let components = to_matrix(&components)?;
        py.detach(|| self.model.project(&components, threads).map(Self::from))
    }

    fn fold(&self, py: Python, threads: usize) -> Result<Self> {
        py.detach(|| self.model.fold(threads).map(Self::from))
    }

    fn prune(&self, py: Python, cutoff: usize, threads: usize) -> Result<Self> {
        py.detach(|| prune_model(&self.model, cutoff, threads).map(Self::from))
    }

    fn quantize(
        &self,
        py: Python,
        pq_options: Serde<QuantizeOptions>,
        threads: usize,
    ) -> Result<Self> {
        py.detach(|| quantize(&self.model, pq_options.0, threads).map(Self::from))
    }
}
