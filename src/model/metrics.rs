//! Evaluates predictions against the labels of the records.

mod histogram;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::histogram::{BinnedPrediction, Histogram};
use super::predict::{PredictionScratch, Predictor, Query, TopKBatch};
use crate::dict::{ABSENT, Vocabulary};
use crate::error::Result;
use crate::kernel::top_k::Candidate;
use crate::sys::parallel;
use crate::text::labels::{parse_label_value, remove_labels};
use crate::text::source::{ChunkOptions, Record, Source, get_label_probability};
use crate::text::token::Token;

/// A report counts the correct labels at each of this many top ranks.
const REPORTED_RANKS: usize = 5;
/// A report's histogram counts this many top labels of each example. Under softmax, those include
/// every label with a probability over 0.05.
const HISTOGRAM_RANKS: usize = 20;

/// The level of detail of an evaluation.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Detail {
    /// Counts as fastText defines them: labels that are not in the dictionary are ignored.
    Counts,
    /// The same counts, and the probability of every prediction.
    Scores,
    /// Counts in which unknown labels are false negatives, a confusion matrix, a histogram of
    /// probabilities, and the worst `mistakes` errors.
    Report { mistakes: usize },
    /// A report, and every prediction with its example's index, for a paired test of two models.
    Comparison { mistakes: usize },
}

impl Detail {
    /// Returns the number of mistakes to list, or `None` if this is not a report.
    fn get_mistake_count(self) -> Option<usize> {
        match self {
            Self::Counts | Self::Scores => None,
            Self::Report { mistakes } | Self::Comparison { mistakes } => Some(mistakes),
        }
    }

    fn is_report(self) -> bool {
        self.get_mistake_count().is_some()
    }
}

/// An example whose top prediction is not one of its labels.
#[derive(Serialize)]
pub struct Mistake {
    /// The index of the example's source. `line` is its line number there.
    pub source: usize,
    pub line: u64,
    /// The text, without labels.
    pub text: String,
    pub labels: Vec<u32>,
    pub predicted: u32,
    pub probability: f32,
    /// The prediction of a regression model. `probability` is then the absolute error.
    pub expected: Option<f64>,
}

/// The label, probability and correctness of each prediction. A false negative has the probability
/// -1.
#[derive(Default)]
pub struct Scores {
    /// Filled only for [`Detail::Comparison`].
    pub example_indices: Vec<u64>,
    pub labels: Vec<u32>,
    pub probabilities: Vec<f32>,
    pub is_correct: Vec<bool>,
}

impl Scores {
    fn push(&mut self, label: u32, probability: f32, is_correct: bool) {
        self.labels.push(label);
        self.probabilities.push(probability);
        self.is_correct.push(is_correct);
    }
}

/// The top-1 result of each example, for a report.
#[derive(Default)]
pub struct TopPredictions {
    /// The probability of the top label, or -1 if there is none.
    pub probabilities: Vec<f32>,
    pub is_correct: Vec<bool>,
    /// If the labels are numbers, the predicted expected value. `actual` is the mean of the
    /// example's labels, or NaN.
    pub expected: Vec<f64>,
    pub actual: Vec<f64>,
}

/// Evaluation counts. Labels that are not in the dictionary get ids after the model's labels.
#[derive(Default, Serialize)]
pub struct EvaluationCounts {
    /// The number of examples that were evaluated.
    pub example_count: u64,
    /// The number of non-blank examples that were skipped.
    pub skipped_count: u64,
    /// The number of examples whose top prediction is one of their labels, or that have neither.
    pub correct_count: u64,
    /// For each label, the number of examples that have it. The next two fields count its
    /// predictions and its true positives.
    pub gold: Vec<u64>,
    pub predicted: Vec<u64>,
    pub true_positives: Vec<u64>,
    #[serde(skip)]
    pub scores: Scores,
    #[serde(skip)]
    pub top_predictions: TopPredictions,
    /// For a report, the top labels' probabilities, regardless of `k` and `threshold`.
    #[serde(skip)]
    pub histogram: Histogram,
    /// Whether the model was trained with class weights.
    pub is_class_weighted: bool,
    /// For a report, the number of correct labels at each rank, regardless of `k` and `threshold`.
    pub hits_by_rank: [u64; REPORTED_RANKS],
    /// The labels that are not in the dictionary.
    pub unknown: Vec<String>,
    /// The number of examples for each pair of a true label and a predicted label.
    pub confusion: HashMap<(u32, u32), u64>,
    /// The most confident mistakes, worst first.
    pub mistakes: Vec<Mistake>,
}

/// The results for the labeled records of one chunk.
#[derive(Default)]
struct ChunkResult {
    examples: Vec<ExampleResult>,
    skipped_count: u64,
    top_labels: TopKBatch,
    hits_by_rank: [u64; REPORTED_RANKS],
    binned_predictions: Vec<BinnedPrediction>,
    expected: Vec<f64>,
    actual: Vec<f64>,
    /// The concatenated label ids of all examples. `unknown` has the token of each that is
    /// [`ABSENT`].
    gold: Vec<u32>,
    unknown: Vec<Vec<u8>>,
}

struct ExampleResult {
    number: u64,
    label_count: usize,
    /// The text, if the example is a mistake to report.
    text: Option<String>,
    /// The prediction of a regression model, and its absolute error.
    regression_error: Option<(f64, f32)>,
}

/// Returns the probability at which a soft label counts as true: 0.5, or the largest probability if
/// that is lower and the probabilities sum to about 1 or more.
fn compute_positive_threshold(probabilities: &[f32]) -> f32 {
    let max_probability = probabilities.iter().copied().fold(0.0, f32::max);
    if probabilities.iter().sum::<f32>() > 0.95 { max_probability.min(0.5) } else { 0.5 }
}

/// Returns the mean of the numeric `labels`, weighted by their probabilities.
fn compute_mean_value<'a>(
    labels: impl Iterator<Item = &'a [u8]>,
    probabilities: &[f32],
    prefix: &str,
) -> f64 {
    let (mut sum, mut total) = (0.0, 0.0);
    for (i, label) in labels.enumerate() {
        let probability = f64::from(get_label_probability(probabilities, i));
        (sum, total) = (
            sum + probability * parse_label_value(label, prefix).unwrap_or(f64::NAN),
            total + probability,
        );
    }
    sum / total
}

impl ChunkResult {
    fn evaluate_records(
        predictor: Predictor,
        query: Query,
        is_report: bool,
        values: Option<&[f64]>,
        scratch: &mut PredictionScratch,
        records: &[Record],
    ) -> Result<Self> {
        let (dict, mut chunk) = (&predictor.model.dict, Self::default());
        let (mut remaining, mut spans, mut ranked) = (records.iter(), Vec::new(), Vec::new());
        let texts = records.iter().map(|record| Some(record.text));
        let k = if is_report { query.k.max(HISTOGRAM_RANKS) } else { query.k };
        predictor.for_each_scored(
            texts,
            if values.is_some() { usize::MAX } else { k },
            scratch,
            |mut scored| {
                let (record, first) =
                    (remaining.next().expect("there is one result per record"), chunk.gold.len());
                dict.find_labels(record.text, &mut spans);
                let threshold = compute_positive_threshold(record.probabilities);
                let labels = record.labels(&spans).enumerate();
                for (_, label) in labels
                    .filter(|&(i, _)| get_label_probability(record.probabilities, i) >= threshold)
                {
                    let id = dict.label_id(label);
                    chunk.unknown.extend((is_report && id.is_none()).then(|| label.to_vec()));
                    chunk.gold.extend(id.or(is_report.then_some(ABSENT)));
                }
                // A table row with an empty label list is a negative example for every label.
                let is_labelled = chunk.gold.len() > first || is_report && record.labels.is_some();
                if !is_labelled || !(scored.has_features || is_report) {
                    chunk.skipped_count +=
                        u64::from(record.labels.is_some() || !record.text.trim_ascii().is_empty());
                    return chunk.gold.truncate(first);
                }
                let gold = &chunk.gold[first..];
                if is_report {
                    ranked.clear();
                    scored.append_ranked_labels(HISTOGRAM_RANKS, &mut ranked);
                    for (hits, label) in chunk.hits_by_rank.iter_mut().zip(&ranked) {
                        *hits += u64::from(gold.contains(&label.id));
                    }
                    let bin = |x: &Candidate| BinnedPrediction::new(*x, gold.contains(&x.id));
                    chunk.binned_predictions.extend(ranked.iter().map_while(bin));
                }
                if let Some(values) = values {
                    chunk.expected.push(scored.compute_expected_value(values));
                    chunk.actual.push(compute_mean_value(
                        record.labels(&spans),
                        record.probabilities,
                        &predictor.model.options.label,
                    ));
                }
                let top = chunk.top_labels.push(scored, query).first();
                let regression_values = chunk
                    .expected
                    .last()
                    .zip(chunk.actual.last())
                    .filter(|_| predictor.model.options.regression);
                let regression_error = regression_values
                    .map(|(&expected, actual)| (expected, (expected - actual).abs() as f32));
                let is_mistake = |top: &Candidate| {
                    regression_error.map_or(!gold.contains(&top.id), |regression_error| {
                        regression_error.1 > 0.0
                    })
                };
                let text = (is_report && top.is_some_and(is_mistake))
                    .then(|| String::from_utf8_lossy(&remove_labels(record.text, &spans)).into());
                chunk.examples.push(ExampleResult {
                    number: record.number,
                    label_count: gold.len(),
                    text,
                    regression_error,
                });
            },
        )?;
        Ok(chunk)
    }
}

impl EvaluationCounts {
    /// Evaluates `predictor` on every record of `sources`.
    pub fn evaluate_sources(
        predictor: Predictor,
        sources: impl Iterator<Item = Result<Source>>,
        query: Query,
        detail: Detail,
        threads: usize,
    ) -> Result<Self> {
        let (known_label_count, is_report) =
            (predictor.model.dict.label_count(), detail.is_report());
        let (mut counts, mut unknown) = (Self::default(), Vocabulary::default());
        counts.resize_counts(known_label_count);
        counts.is_class_weighted = predictor.model.appendix.is_class_weighted;
        let values = predictor.model.label_values().filter(|_| is_report);
        for (source_index, source) in sources.enumerate() {
            source?.process(
                ChunkOptions::for_whole_records(predictor.get_chunk_bytes(query)),
                &mut parallel::create_states(threads),
                |scratch, records| {
                    ChunkResult::evaluate_records(
                        predictor,
                        query,
                        is_report,
                        values.as_deref(),
                        scratch,
                        records,
                    )
                },
                |mut chunk| {
                    let absent = chunk.gold.iter_mut().filter(|label| **label == ABSENT);
                    for (label, token_bytes) in absent.zip(&chunk.unknown) {
                        *label = known_label_count as u32 + unknown.add(Token::new(token_bytes), 1);
                    }
                    counts.resize_counts(known_label_count + unknown.entry_count());
                    counts.add_chunk(chunk, detail, source_index);
                    Ok(())
                },
            )?;
        }
        counts.unknown =
            unknown.entries().map(|(x, _)| String::from_utf8_lossy(x).into()).collect();
        Ok(counts)
    }

    fn resize_counts(&mut self, labels: usize) {
        for counts in [&mut self.gold, &mut self.predicted, &mut self.true_positives] {
            counts.resize(labels, 0);
        }
    }

    fn add_chunk(&mut self, chunk: ChunkResult, detail: Detail, source: usize) {
        self.skipped_count += chunk.skipped_count;
        self.top_predictions.expected.extend(chunk.expected);
        self.top_predictions.actual.extend(chunk.actual);
        chunk.binned_predictions.into_iter().for_each(|x| self.histogram.add(x));
        self.hits_by_rank
            .iter_mut()
            .zip(chunk.hits_by_rank)
            .for_each(|(all, increment)| *all += increment);
        let (mut remaining, mut gold) = (chunk.gold.into_iter(), Vec::new());
        for (example, predicted) in chunk.examples.into_iter().zip(chunk.top_labels.iter_texts()) {
            gold.clear();
            gold.extend(remaining.by_ref().take(example.label_count));
            if detail.is_report() {
                gold.sort_unstable();
                gold.dedup();
                self.top_predictions
                    .probabilities
                    .push(predicted.first().map_or(-1.0, |top| top.score));
                let is_correct = predicted.first().map(|top| gold.contains(&top.id));
                self.top_predictions.is_correct.push(is_correct == Some(true));
                self.correct_count += u64::from(is_correct.unwrap_or(gold.is_empty()));
            }
            self.add_example(&gold, predicted, detail);
            self.mistakes.extend(example.text.map(|text| {
                Mistake {
                    source,
                    line: example.number,
                    text,
                    labels: gold.clone(),
                    predicted: predicted[0].id,
                    probability: example
                        .regression_error
                        .map_or(predicted[0].score, |regression_error| regression_error.1),
                    expected: example.regression_error.map(|regression_error| regression_error.0),
                }
            }));
        }
        if let Some(mistakes) = detail.get_mistake_count() {
            self.mistakes.sort_by(|a, b| b.probability.total_cmp(&a.probability));
            self.mistakes.truncate(mistakes);
        }
    }

    fn add_example(&mut self, gold: &[u32], predicted: &[Candidate], detail: Detail) {
        self.example_count += 1;
        for &Candidate { score, id } in predicted {
            let hit = gold.contains(&id);
            self.predicted[id as usize] += 1;
            self.true_positives[id as usize] += u64::from(hit);
            if let Detail::Scores | Detail::Comparison { .. } = detail {
                self.scores.push(id, score, hit);
            }
            if let Detail::Comparison { .. } = detail {
                self.scores.example_indices.push(self.example_count - 1);
            }
        }
        for &label in gold {
            self.gold[label as usize] += 1;
            let found = || predicted.iter().find(|prediction| prediction.id == label);
            match detail {
                Detail::Scores if found().is_none() => self.scores.push(label, -1.0, true),
                _ if detail.is_report() => {
                    if let Some(confused_with) = found().or(predicted.first()) {
                        *self.confusion.entry((label, confused_with.id)).or_default() += 1;
                    }
                }
                _ => {}
            }
        }
    }
}
