//! The Python bindings: they convert arguments, release the GIL, call the core and map errors.
//! `python/ftrs/_core.pyi` is their type stub.

mod arrays;
mod arrow;
mod column;
mod errors;
mod evaluation;
mod model;
mod named;
mod predict;
mod server;
mod sinks;
mod sources;
mod spans;
mod strings;
mod tables;
#[cfg(feature = "test-hooks")]
mod test_hooks;
mod tokens;
mod train;
mod validation;
mod vectors;

// Free-threaded Python is untested, so the module declares that it needs the GIL.
#[pyo3::pymodule(gil_used = true)]
mod _core {
    use pyo3::prelude::*;

    use super::named::Serde;
    #[cfg(feature = "test-hooks")]
    #[pymodule_export]
    use super::test_hooks::{compute_huffman_paths, count_negative_samples};
    #[pymodule_export]
    use super::{
        column::Column,
        model::Model,
        predict::{LabelSubset, LabelThresholds, validate_query},
        server::Server,
        sinks::OutputFile,
        sources::{Decompressor, Labels},
        tables::{
            compression::compress,
            delimited::{DelimitedReader, DelimitedRows},
            file_lock::FileLock,
            json::{JsonRows, convert_json_array},
            lines::{LineBlocks, Lines},
            parquet::ParquetCopier,
        },
        tokens::{is_han_or_kana, tokenize},
        train::{
            Corpus, Trainer, WordVectors, compute_validation_scores, get_retraining_options,
            inherit_options,
        },
        validation::ValidationSplitter,
    };
    use crate::error::{Error, Result};
    use crate::options::{self, ModelKind, Options, PartialOptions};

    #[pymodule_export]
    const MAX_TEXT_BYTES: usize = crate::text::lines::MAX_LINE_BYTES;
    #[pymodule_export]
    const MAGIC: i32 = crate::format::header::MAGIC;
    #[pymodule_export]
    const MAX_DENSE_LABELS: usize = crate::train::loss::sampled_softmax::MAX_DENSE_LABELS;

    /// Returns fastText's defaults for `model`.
    #[pyfunction]
    fn get_default_options(model: Serde<ModelKind>) -> Serde<Options> {
        Serde(Options::new(model.0))
    }

    /// Fills the unset options with the defaults that do not depend on the corpus.
    #[pyfunction]
    fn fill_default_options(given: Serde<PartialOptions>) -> Serde<Options> {
        Serde(given.0.with_defaults())
    }

    /// Returns the cross-validation fold of each example hash.
    #[pyfunction]
    fn assign_folds(hashes: Vec<u32>, fold_count: usize) -> Vec<usize> {
        crate::corpus::sample::assign_folds(&hashes, fold_count)
    }

    /// Raises `OptionError` if `value` is out of range for the option `name`.
    #[pyfunction]
    fn check_number(name: &str, value: f64) -> Result<()> {
        options::check_number(name, value)
    }

    /// Parses a label token as a number.
    #[pyfunction]
    fn parse_label_value(token: &[u8], prefix: &str) -> Option<f64> {
        crate::text::labels::parse_label_value(token, prefix)
    }

    /// Returns the name of the instruction set in use.
    #[pyfunction]
    fn simd_level() -> &'static str {
        crate::kernel::level_name()
    }

    /// Resolves the `thread` option to a number of threads.
    #[pyfunction]
    fn resolve_thread_count(thread: usize) -> usize {
        crate::sys::parallel::thread_count(thread)
    }

    /// Returns the bytes of memory that this process can still allocate.
    #[pyfunction]
    fn get_available_memory() -> usize {
        crate::sys::memory::available_bytes()
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::sys::parallel::set_interrupt_check(|| {
            Python::attach(|py| py.check_signals()).map_err(Error::from)
        });
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
