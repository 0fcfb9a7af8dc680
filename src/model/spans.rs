//! Labels the parts of a mixed document.

use std::cmp::Reverse;
use std::ops::Range;

use super::Model;
use super::predict::{PredictionScratch, Predictor, Query, Text, TopKBatch};
use super::viterbi::{CANDIDATE_COUNT, Run, Viterbi};
use crate::error::Result;
use crate::kernel::top_k::Candidate;
use crate::sys::parallel;
use crate::text::segments::{Segment, append_segment_ranges, count_characters};

/// A long document is checked for an interrupt after this many segments.
const SEGMENTS_PER_INTERRUPT_CHECK: usize = 4096;

/// Consecutive segments with the same label. A document's spans cover it without gaps.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    /// The offsets in bytes.
    pub bytes: Range<usize>,
    /// The offsets in Unicode code points.
    pub characters: Range<usize>,
    /// The label's index in [`Model::label_names`].
    pub label_id: usize,
    /// The mean of the label's probability in each segment, weighted by length.
    pub probability: f32,
}

/// One label's part of a document.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelFraction {
    /// The label's index in [`Model::label_names`].
    pub label_id: usize,
    /// The fraction of the document's characters that are in the label's spans.
    pub fraction: f32,
    /// The mean of those spans' probabilities, weighted by length.
    pub probability: f32,
}

/// Returns each label's part of the document that `spans` cover, largest first.
pub fn compute_fractions(spans: &[Span]) -> Vec<LabelFraction> {
    let total = spans.last().map_or(0, |span| span.characters.end) as f64;
    let mut by_label = Vec::from_iter(spans);
    by_label.sort_by_key(|span| span.label_id);
    let summarize = |group: &[&Span]| {
        let terms = group.iter().map(|span| (span.characters.len(), span.probability));
        LabelFraction {
            label_id: group[0].label_id,
            fraction: (terms.clone().map(|(len, _)| len as f64).sum::<f64>() / total) as f32,
            probability: compute_weighted_mean(terms),
        }
    };
    let mut fractions =
        Vec::from_iter(by_label.chunk_by(|a, b| a.label_id == b.label_id).map(summarize));
    // The bits of positive floats have the order of their values.
    fractions.sort_by_key(|label| Reverse(label.fraction.to_bits()));
    fractions
}

fn compute_weighted_mean(terms: impl Iterator<Item = (usize, f32)>) -> f32 {
    let (total, sum) = terms.fold((0, 0.0), |(total, sum), (weight, value)| {
        (total + weight, sum + weight as f64 * f64::from(value))
    });
    (sum / total as f64) as f32
}

impl Model {
    /// Labels each line or paragraph of `text`, and merges neighbors with the same label. A short or
    /// ambiguous segment gets the label of its neighbors. A blank text has no spans.
    pub fn predict_spans(&self, text: impl AsRef<[u8]>, segment: Segment) -> Result<Vec<Span>> {
        let mut documents =
            Predictor::new(self, 1)?.predict_spans(&[Some(text.as_ref())], segment, 1)?;
        Ok(documents.pop().unwrap_or_default())
    }
}

impl Predictor<'_> {
    /// Calls [`Model::predict_spans`] for each of `texts`, on `threads` threads.
    pub fn predict_spans(
        &self,
        texts: &[Text],
        segment: Segment,
        threads: usize,
    ) -> Result<Vec<Vec<Span>>> {
        let jobs = self.partition_texts(texts).into_iter();
        let results = parallel::map(threads, jobs, |scratch, job| {
            self.predict_job(&texts[job], segment, scratch)
        })?;
        Ok(results.into_iter().flatten().collect())
    }

    fn predict_job(
        &self,
        texts: &[Text],
        segment: Segment,
        (scratch, viterbi): &mut (PredictionScratch, Viterbi),
    ) -> Result<Vec<Vec<Span>>> {
        // The segments of all texts are scored together, which fills the blocks of `for_each_scored`.
        let (mut ranges, mut segment_texts, mut documents) = (Vec::new(), Vec::new(), Vec::new());
        for text in texts.iter().map(|text| text.unwrap_or_default()) {
            let first = ranges.len();
            append_segment_ranges(text, segment, &mut ranges);
            segment_texts.extend(ranges[first..].iter().map(|range| Some(&text[range.clone()])));
            documents.push((text, first..ranges.len()));
        }
        let (query, mut batch) = (Query::new(CANDIDATE_COUNT, 0.0)?, TopKBatch::default());
        for (index, chunk) in segment_texts.chunks(SEGMENTS_PER_INTERRUPT_CHECK).enumerate() {
            if index > 0 {
                parallel::check_interrupt()?;
            }
            self.for_each_scored(chunk.iter().copied(), query.k, scratch, |scored| {
                batch.push(scored, query);
            })?;
        }
        let segments = Vec::from_iter(ranges.into_iter().zip(batch.iter_texts()));
        let label_document = |(text, indices): (&[u8], Range<usize>)| {
            let inputs = segments[indices.clone()].iter().map(|(range, top)| (range.len(), *top));
            let runs = viterbi.decode(self.model.dict.label_count(), inputs);
            create_spans(text, &segments[indices], &Vec::from_iter(runs))
        };
        Ok(documents.into_iter().map(label_document).collect())
    }
}

/// Converts `runs`, which are in reverse order, to spans. Blank lines join the preceding span.
fn create_spans(text: &[u8], segments: &[(Range<usize>, &[Candidate])], runs: &[Run]) -> Vec<Span> {
    let (mut spans, mut byte_start, mut character_start) = (Vec::with_capacity(runs.len()), 0, 0);
    for (index, run) in runs.iter().enumerate().rev() {
        let end = runs[..index].last().map_or(segments.len(), |next| next.first_segment);
        let bytes = byte_start..segments.get(end).map_or(text.len(), |(range, _)| range.start);
        let characters = character_start..character_start + count_characters(&text[bytes.clone()]);
        let probabilities = segments[run.first_segment..end].iter().map(|(range, candidates)| {
            let candidate = candidates.iter().find(|candidate| candidate.id == run.label);
            (range.len(), candidate.map_or(0.0, |candidate| candidate.score))
        });
        (byte_start, character_start) = (bytes.end, characters.end);
        let probability = compute_weighted_mean(probabilities);
        spans.push(Span { bytes, characters, label_id: run.label as usize, probability });
    }
    spans
}
