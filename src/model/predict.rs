//! Scores texts in blocks, in parallel.

use std::ops::Range;

use super::Model;
use super::calibration::TextScale;
use super::hidden::HiddenScratch;
use super::in_scope::SCREENING_OFFSET_COUNT;
use super::index::IndexScratch;
use super::label_subset::LabelSubset;
use super::prepared_scope::PreparedScope;
use super::scope::ngrams::{divide_among_windows, sample_window};
pub use super::scored::{Query, ScoreKind};
use super::scored::{ScoreScratch, ScoredText};
use super::scorer::{NON_FINITE_WEIGHTS, Scorer};
use super::word_cache::WordCacheScratch;
use crate::error::{Result, ensure};
use crate::kernel::ragged::RaggedArray;
use crate::kernel::top_k::{Candidate, TopK};
use crate::kernel::{Panels, are_bounded, padded};
use crate::sys::parallel;
#[cfg(feature = "full")]
use crate::text::source::CHUNK_BYTES;
use crate::text::words::Words;

/// The number of texts that share one pass over the output matrix.
const BLOCK_SIZE: usize = 16;

const NO_SCOPE_MESSAGE: &str = "the model has no in-scope scores. To learn them, train a classifier \
    with recipe='auto' on enough examples to hold some out, either from scratch or with an init model \
    that has them";

/// The threshold of a label that a mapping of labels to thresholds omits.
pub const DEFAULT_LABEL_THRESHOLD: f32 = 0.5;

/// A text, or `None` for a null, which gets no prediction.
pub type Text<'t> = Option<&'t [u8]>;

impl Query {
    /// Validates fastText's arguments: at most `k` labels, or all if `k` is -1, each with a
    /// probability of at least `threshold`.
    #[inline]
    pub fn new(k: i64, threshold: f32) -> Result<Self> {
        ensure!(
            k > 0 || k == -1,
            Option,
            "k needs to be 1 or higher! (Or -1 for all labels; it is {k}.)"
        );
        ensure!(!threshold.is_nan(), Option, "threshold is not a number");
        Ok(Self { k: usize::try_from(k).unwrap_or(usize::MAX), threshold })
    }
}

/// One thread's reusable buffers for prediction, with any model.
#[derive(Default)]
pub struct PredictionScratch {
    hidden_scratch: HiddenScratch,
    cache_scratch: WordCacheScratch,
    hidden: Vec<f32>,
    logits: Vec<f32>,
    /// The feature count and the calibration of each text in the block.
    scales: Vec<TextScale>,
    /// The n-grams by which each text in the block is screened for being out of scope.
    ngrams: RaggedArray,
    top_k: TopK,
    score_scratch: ScoreScratch,
    index_scratch: IndexScratch,
}

/// A classifier whose weights are prepared for prediction.
#[derive(Clone, Copy)]
pub struct Predictor<'m> {
    /// The model.
    pub model: &'m Model,
    scorer: &'m Scorer,
    /// Whether `</s>` is added to each text.
    pub appends_eos: bool,
    /// Restricts prediction to these labels, whose probabilities are renormalized to sum to 1.
    pub only: Option<&'m LabelSubset>,
    /// A threshold for each label id. A top label whose reported probability is lower is omitted.
    pub label_thresholds: Option<&'m [f32]>,
    /// Whether text that is far out of scope gets probabilities near the base rates.
    pub shrinks_out_of_scope: bool,
}

impl<'m> Predictor<'m> {
    /// Creates a predictor. The first call for a model prepares its weights on `threads` threads.
    #[inline]
    pub fn new(model: &'m Model, threads: usize) -> Result<Self> {
        let scorer = model.scorer.get_or_try_init(|| {
            model.ensure_supervised()?;
            let tree = model.build_label_tree();
            let calibration = model.appendix.calibration.as_ref();
            let Model { input, output, .. } = model;
            let scorer = Scorer::new(model.features(), input, output, tree, calibration, threads)?;
            PreparedScope::new(
                &model.appendix,
                model.features(),
                &scorer.input,
                scorer.panels.as_ref(),
            )
            .map(|scope| Scorer { scope, ..scorer })
        })?;
        Ok(Self::from_scorer(model, scorer))
    }

    #[inline]
    fn from_scorer(model: &'m Model, scorer: &'m Scorer) -> Self {
        // A portable model has no calibration, and must predict as it does in other readers.
        let shrinks_out_of_scope = model.appendix.calibration.is_some();
        Self {
            model,
            scorer,
            appends_eos: true,
            only: None,
            label_thresholds: None,
            shrinks_out_of_scope,
        }
    }

    /// Returns a predictor if the model's weights are already prepared.
    #[inline]
    pub fn get_if_initialized(model: &'m Model) -> Option<Self> {
        Some(Self::from_scorer(model, model.scorer.get()?))
    }

    /// Estimates the time to predict `texts` texts with a total length of `bytes`.
    pub fn estimate_nanoseconds(&self, texts: usize, bytes: usize) -> usize {
        let dim = self.scorer.input.shape().1;
        let output_cost =
            self.scorer.panels.as_ref().map_or(300, |panels| panels.count() * (dim + 64) / 64);
        let per_byte = if self.model.features().subword_lengths().is_some() {
            4 + dim / 4
        } else {
            2 + dim / 16
        };
        texts * (100 + output_cost) + bytes * per_byte
    }

    /// Scores `texts` in blocks, and calls `visit` on each result in order. Only the `k` highest
    /// scores of a text are guaranteed to be exact.
    #[inline]
    pub(crate) fn for_each_scored<'t>(
        &self,
        mut texts: impl Iterator<Item = Text<'t>>,
        k: usize,
        scratch: &mut PredictionScratch,
        mut visit: impl FnMut(ScoredText),
    ) -> Result<()> {
        let PredictionScratch {
            hidden_scratch,
            cache_scratch,
            hidden,
            logits,
            scales,
            ngrams,
            top_k,
            score_scratch,
            index_scratch,
        } = scratch;
        let index = self.scorer.index.as_ref().filter(|x| x.supports_k(k) && self.only.is_none());
        let (input, label_count) = (&self.scorer.input, self.model.dict.label_count());
        let (width, stride) = (padded(input.shape().1), Panels::stride(label_count));
        let scope = self.scorer.scope.as_ref().filter(|_| self.shrinks_out_of_scope);
        let mut block: [&[u8]; BLOCK_SIZE] = Default::default();
        loop {
            hidden.clear();
            scales.clear();
            ngrams.clear();
            for text in texts.by_ref().take(BLOCK_SIZE) {
                let offset = hidden.len();
                hidden.resize(offset + width, 0.0);
                let (weights, hidden) = ((self.model.features(), input), &mut hidden[offset..]);
                let eos = self.appends_eos;
                block[scales.len()] = text.unwrap_or_default();
                let offset_count =
                    divide_among_windows(SCREENING_OFFSET_COUNT, block[scales.len()]);
                let sample = |words: Words| {
                    if scope.is_some() {
                        sample_window(words, offset_count, &mut ngrams.values);
                    }
                };
                let feature_count = match (text, &self.scorer.word_cache) {
                    (None, _) => 0,
                    (Some(text), None) => {
                        hidden_scratch.compute_hidden_with(weights, text, eos, sample, hidden)?
                    }
                    (Some(text), Some(cache)) => {
                        cache.compute_hidden(weights, text, eos, sample, cache_scratch, hidden)?
                    }
                };
                let scale = self.model.appendix.get_text_scale(feature_count);
                hidden.iter_mut().for_each(|value| *value *= scale.factor);
                scales.push(scale);
                ngrams.finish_list();
            }
            if !are_bounded(hidden) {
                return Err(NON_FINITE_WEIGHTS);
            }
            if index.is_some() {
                logits.resize(stride, 0.0);
            } else if let Some(panels) = &self.scorer.panels {
                panels.score(0..label_count, hidden, logits);
            }
            for (i, scale) in scales.iter().enumerate() {
                let hidden = &mut hidden[i * width..][..width];
                let mut scale = *scale;
                // If `</s>` is the only feature, the logits are those of the base rates.
                let spread =
                    self.scorer.spread_scale.as_ref().filter(|_| scale.feature_count > 1.0);
                let logit_range = if let Some(index) = index {
                    let get_factor = |top| spread.map_or(1.0, |x| x.get_factor(hidden, top));
                    let output = &self.model.output;
                    index.estimate_logits(output, hidden, k, get_factor, index_scratch, logits);
                    0..stride
                } else {
                    i * stride..(i + 1) * stride
                };
                if let Some(spread) = spread {
                    let logits = &mut logits[logit_range.start..][..label_count];
                    let (factor, offset) = spread.apply(hidden, logits);
                    (scale.factor, scale.offset) = (scale.factor * factor, offset);
                }
                let mut scored = ScoredText {
                    logit_weight: 1.0,
                    unsampled_text: Some(block[i]),
                    label_thresholds: self.label_thresholds,
                    has_features: scale.feature_count > 0.0,
                    scale,
                    model: self.model,
                    scorer: self.scorer,
                    label_subset: self.only,
                    hidden,
                    logits: logits.get_mut(logit_range).unwrap_or_default(),
                    top_k,
                    scratch: score_scratch,
                };
                if let Some(scope) = scope {
                    scored.shrink_logits(scope, ngrams.get(i))?;
                }
                visit(scored);
            }
            if scales.len() < BLOCK_SIZE {
                return Ok(());
            }
        }
    }

    /// Returns a chunk size for a source that bounds the size of a chunk's results for any `k`.
    #[cfg(feature = "full")]
    pub(crate) fn get_chunk_bytes(&self, query: Query) -> usize {
        (CHUNK_BYTES / query.k.min(self.model.dict.label_count()).div_ceil(8)).max(256)
    }

    /// Partitions `texts` into jobs of similar cost.
    pub(super) fn partition_texts(&self, texts: &[Text]) -> Vec<Range<usize>> {
        let (per_text, per_byte) =
            (self.estimate_nanoseconds(1, 0), self.estimate_nanoseconds(0, 1));
        let costs = texts.iter().map(|text| per_byte * text.map_or(0, <[u8]>::len));
        parallel::partition_by_cost(costs, per_text, BLOCK_SIZE)
    }

    /// Returns the top labels of each text, in batches of consecutive texts.
    pub fn predict_top_k(
        &self,
        texts: &[Text],
        query: Query,
        threads: usize,
    ) -> Result<Vec<TopKBatch>> {
        self.predict_top_k_with_task(texts, query, threads, || Ok(()))
    }

    /// Like [`Self::predict_top_k`], but the calling thread runs `caller_task` before it predicts.
    pub(crate) fn predict_top_k_with_task(
        &self,
        texts: &[Text],
        query: Query,
        threads: usize,
        caller_task: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<TopKBatch>> {
        let predict_job = |scratch: &mut _, job: Range<usize>| {
            let mut batch = TopKBatch::default();
            self.for_each_scored(texts[job].iter().copied(), query.k, scratch, |scored| {
                batch.push(scored, query);
            })?;
            Ok(batch)
        };
        parallel::map_with_task(
            threads,
            self.partition_texts(texts).into_iter(),
            predict_job,
            caller_task,
        )
    }

    /// Fills `out` with each text's exact probability of every label, or NaN if it has no features.
    pub fn predict_probabilities(
        &self,
        texts: &[Text],
        threads: usize,
        out: &mut [f32],
    ) -> Result<()> {
        self.fill_rows(
            texts,
            usize::MAX,
            threads,
            out,
            self.candidate_label_count(),
            |scored, row| {
                scored.fill_probabilities(row);
                Ok(())
            },
        )
    }

    /// Fills `out` with one scalar per text, or NaN for a null.
    pub fn predict_scalars(
        &self,
        texts: &[Text],
        kind: &ScoreKind,
        threads: usize,
        out: &mut [f64],
    ) -> Result<()> {
        self.fill_rows(texts, usize::MAX, threads, out, 1, |scored, row| {
            row[0] = scored.compute_score(kind);
            Ok(())
        })
    }

    /// Fills `out` with the fraction of held-out training examples that are less typical than each
    /// text, or with NaN for a null.
    pub fn score_in_scope(&self, texts: &[Text], threads: usize, out: &mut [f32]) -> Result<()> {
        ensure!(self.scorer.scope.is_some(), Option, "{NO_SCOPE_MESSAGE}");
        self.fill_rows(texts, 1, threads, out, 1, |mut scored, row| {
            row[0] = scored.compute_in_scope().transpose()?.unwrap_or(f32::NAN);
            Ok(())
        })?;
        out.iter_mut()
            .zip(texts)
            .filter(|pair| pair.1.is_none())
            .for_each(|pair| *pair.0 = f32::NAN);
        Ok(())
    }

    /// The number of labels that can be predicted.
    pub fn candidate_label_count(&self) -> usize {
        self.only.map_or(self.model.dict.label_count(), |only| only.labels.len())
    }

    /// Calls `write` with each text's scores and its row of `out`. The top `k` scores are exact.
    fn fill_rows<T: Send>(
        &self,
        texts: &[Text],
        k: usize,
        threads: usize,
        out: &mut [T],
        width: usize,
        write: impl Fn(ScoredText, &mut [T]) -> Result<()> + Sync,
    ) -> Result<()> {
        let jobs = parallel::zip_with_output_rows(self.partition_texts(texts), out, width);
        parallel::for_each(threads, jobs, |scratch, (job, out)| {
            let (mut rows, mut result) = (out.chunks_exact_mut(width), Ok(()));
            self.for_each_scored(texts[job].iter().copied(), k, scratch, |scored| {
                if result.is_ok() {
                    result = write(scored, rows.next().expect("there is a row for each text"));
                }
            })?;
            result
        })
    }
}

/// The top labels of consecutive texts, with their probabilities.
#[derive(Default)]
pub struct TopKBatch {
    labels: Vec<Candidate>,
    ends: Vec<usize>,
}

impl TopKBatch {
    /// Appends the top labels of one text, and returns them.
    #[inline]
    pub(crate) fn push(&mut self, scored: ScoredText, query: Query) -> &[Candidate] {
        let start = self.labels.len();
        scored.append_top_labels(query, &mut self.labels);
        self.ends.push(self.labels.len());
        &self.labels[start..]
    }

    /// Returns each text's labels, in descending order of probability.
    pub fn iter_texts(&self) -> impl Iterator<Item = &[Candidate]> {
        [0].iter().chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.labels[start..end])
    }
}
