//! Text classification and word vectors in fastText's model format.
//!
//! Data flows one way: source → examples → tokens → feature ids → hidden vector → loss or scores.
//! `docs/architecture.md` maps these stages to modules.
//!
//! # Prediction
//!
//! ```
//! let model = ftrs::Model::from_bytes(std::fs::read("tests/released/auto-softmax.bin")?)?;
//! for prediction in model.predict("I need a refund", 2, 0.0)? {
//!     println!("{} {}", prediction.label, prediction.probability);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Features
//!
//! The default feature, `full`, adds training, compression, files and threads. Without it the crate
//! only loads a model from bytes and predicts, on the calling thread, with no clock or file system.
#![cfg_attr(
    feature = "full",
    doc = r#"
# Training

```
use ftrs::{ModelKind, Options, Source};

let text = "__label__food soup and bread\n__label__sport a fast goal\n__label__food soup\n";
let source = Source::lines("the text", Box::new(text.as_bytes()), false)?;
let options = Options { lr: 1.0, epoch: 50, ..Options::new(ModelKind::Supervised) };
let model = ftrs::train(source, &options)?;
assert_eq!(model.predict("what a goal", 1, 0.0)?[0].label, "sport");
# Ok::<(), ftrs::Error>(())
```"#
)]
// Modules that serve both inference and training, or both Rust and Python callers, are compiled
// whole. The build with every feature is the one that reports dead code.
#![cfg_attr(not(feature = "python"), allow(dead_code))]

mod compress;
#[cfg(feature = "full")]
mod corpus;
mod dict;
mod error;
#[cfg(feature = "full")]
mod explain;
mod features;
mod format;
mod kernel;
mod model;
mod options;
#[cfg(feature = "python")]
mod python;
#[cfg(feature = "python")]
mod server;
mod sys;
#[cfg(feature = "python")]
mod tables;
mod text;
#[cfg(feature = "full")]
mod train;
mod tree;

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use percent_encoding::percent_decode;

pub use self::error::{Error, Result};
pub use self::kernel::top_k::Candidate;
pub use self::model::Model;
pub use self::model::predict::{DEFAULT_LABEL_THRESHOLD, Predictor, Query, TopKBatch};
pub use self::model::spans::{LabelFraction, Span, compute_fractions};
pub use self::options::{LossKind, ModelKind, Options, PartialOptions, Recipe};
pub use self::text::segments::Segment;
#[cfg(feature = "full")]
pub use self::{
    compress::quantize::QuantizeOptions,
    format::load::{load, load_int8, load_mapped},
    format::vecfile::WordVectors,
    format::write::write,
    text::source::Source,
    train::recipe::train,
};

/// One predicted label.
#[derive(Clone, Debug, PartialEq)]
pub struct Prediction<'m> {
    /// The label's name, as [`Model::label_names`] gives it.
    pub label: Cow<'m, str>,
    /// The label's index in [`Model::label_names`].
    pub label_id: usize,
    /// The label's probability. As in fastText, it includes an offset of 0.00001.
    pub probability: f32,
}

impl Model {
    /// Loads a model from the contents of a `.bin` or `.ftz` file. Dense matrices are not copied.
    ///
    /// Fails with [`Error::ModelFile`] if `bytes` is not a valid model.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::from_bytes_with_prefix(bytes, &Options::new(ModelKind::Supervised).label)
    }

    /// Like [`Self::from_bytes`], for a file from fastText whose label prefix is not `__label__`.
    pub fn from_bytes_with_prefix(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        label_prefix: &str,
    ) -> Result<Self> {
        format::read::parse(&(Arc::new(bytes) as _), "the model", label_prefix)
    }

    /// Makes a case-sensitive classifier lowercase every text, and records that when it is saved.
    /// A model that normalizes text is returned unchanged. Fails for word vectors.
    pub fn with_lowercase(mut self) -> Result<Self> {
        let is_classifier = self.options.is_supervised();
        error::ensure!(is_classifier, Option, "lowercase=True is only for classifiers");
        self.options.lowercase = !self.options.normalize;
        Ok(self)
    }

    /// Returns the names of the labels, in the order of their ids. A name has no prefix and no
    /// percent escapes: `__label__New%20York` is `New York`. Invalid UTF-8 becomes U+FFFD.
    pub fn label_names(&self) -> impl ExactSizeIterator<Item = Cow<'_, str>> {
        (0..self.dict.label_count()).map(|label_id| self.decode_label(label_id))
    }

    fn decode_label(&self, label_id: usize) -> Cow<'_, str> {
        let token = self.dict.label(label_id);
        let name = token.strip_prefix(self.options.label.as_bytes()).unwrap_or(token);
        percent_decode(name).decode_utf8_lossy()
    }

    /// Returns the `k` most probable labels of `text`, or all if `k` is -1, in descending order.
    /// Labels whose probability is below `threshold` are omitted.
    ///
    /// Fails with [`Error::Option`] if the model is not a classifier, `k` is 0 or below -1, or
    /// `threshold` is NaN, and with [`Error::NotFinite`] if the weights are not finite.
    pub fn predict(
        &self,
        text: impl AsRef<[u8]>,
        k: i64,
        threshold: f32,
    ) -> Result<Vec<Prediction<'_>>> {
        thread_local! {
            static SCRATCH: RefCell<model::predict::PredictionScratch> = RefCell::default();
        }
        let (query, predictor) = (Query::new(k, threshold)?, Predictor::new(self, 1)?);
        let (text, mut candidates) = (text.as_ref(), Vec::new());
        sys::scratch::with_scratch(&SCRATCH, text, |scratch| {
            predictor.for_each_scored([Some(text)].into_iter(), query.k, scratch, |scored| {
                scored.append_top_labels(query, &mut candidates);
            })
        })?;
        Ok(self.decode_candidates(&candidates))
    }

    /// Calls [`Self::predict`] for each of `texts`, on `threads` threads, or on all cores if that is
    /// 0. The inference-only build ignores `threads`.
    pub fn predict_batch(
        &self,
        texts: &[impl AsRef<[u8]>],
        k: i64,
        threshold: f32,
        threads: usize,
    ) -> Result<Vec<Vec<Prediction<'_>>>> {
        let query = Query::new(k, threshold)?;
        let texts = Vec::from_iter(texts.iter().map(|text| Some(text.as_ref())));
        let batches = Predictor::new(self, threads)?.predict_top_k(&texts, query, threads)?;
        let candidate_lists = batches.iter().flat_map(TopKBatch::iter_texts);
        Ok(candidate_lists.map(|list| self.decode_candidates(list)).collect())
    }

    fn decode_candidates(&self, candidates: &[Candidate]) -> Vec<Prediction<'_>> {
        let to_prediction = |&Candidate { score, id }: &Candidate| Prediction {
            label: self.decode_label(id as usize),
            label_id: id as usize,
            probability: score,
        };
        candidates.iter().map(to_prediction).collect()
    }

    /// Whether the model supports [`Self::score_in_scope`].
    pub fn has_scope(&self) -> bool {
        !self.appendix.scope_models.is_empty()
    }

    /// Returns for each of `texts` the fraction of held-out training examples that are less typical.
    /// A cutoff of 0.05 rejects about 5% of in-scope text.
    ///
    /// Fails with [`Error::Option`] unless the model [`has_scope`](Self::has_scope).
    pub fn score_in_scope(&self, texts: &[impl AsRef<[u8]>], threads: usize) -> Result<Vec<f32>> {
        let texts = Vec::from_iter(texts.iter().map(|text| Some(text.as_ref())));
        let mut scores = vec![0.0; texts.len()];
        Predictor::new(self, threads)?.score_in_scope(&texts, threads, &mut scores)?;
        Ok(scores)
    }

    /// Returns the `options.dim` components of the sentence vector of `text`.
    pub fn embed_text(&self, text: impl AsRef<[u8]>) -> Result<Vec<f32>> {
        self.embed_one(text.as_ref(), false)
    }

    /// Returns the vector of `word`: the mean of its own row and its character n-grams' rows.
    pub fn embed_word(&self, word: impl AsRef<[u8]>) -> Result<Vec<f32>> {
        self.embed_one(word.as_ref(), true)
    }

    fn embed_one(&self, text: &[u8], as_word: bool) -> Result<Vec<f32>> {
        let mut vector = vec![0.0; self.options.dim];
        model::vectors::embed(self, &[Some(text)], as_word, 1, &mut vector)?;
        Ok(vector)
    }
}

/// In each of these methods, `threads` is the number of threads to use, or 0 for all cores.
#[cfg(feature = "full")]
impl Model {
    /// Saves the model to `path`. An existing file is replaced only when the new one is complete,
    /// unless this process has it open for writing.
    pub fn save(&self, path: impl AsRef<std::path::Path>, threads: usize) -> Result<()> {
        let mut file = sys::output_file::OutputFile::create(path.as_ref())?;
        write(self, threads, &mut |chunk| file.write(chunk))?;
        file.commit()
    }

    /// Returns a classifier that keeps only `cutoff` input rows. It must be quantized to be saved.
    pub fn prune(&self, cutoff: usize, threads: usize) -> Result<Self> {
        self.ensure_supervised()?;
        error::ensure!(cutoff > 0, Option, "cutoff must be at least 1, not 0");
        compress::prune::prune_model(self, cutoff, threads)
    }

    /// Returns a classifier whose matrices are compressed by product quantization.
    pub fn quantize(&self, options: QuantizeOptions, threads: usize) -> Result<Self> {
        self.ensure_supervised()?;
        compress::quantize::quantize(self, options, threads)
    }
}
