//! A sample of the examples that is independent of input order, thread count and seed.
//!
//! The sample is the examples whose words have the lowest hashes. Every hold-out split is a split
//! by hash, so duplicates of a text never end up on both sides of one.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use crate::dict::{FNV_OFFSET_BASIS, extend_hash};
use crate::error::Result;
use crate::sys::lock;
use crate::text::labels::{LabelSpan, remove_labels};
use crate::text::source::{Batch, Chunk, ChunkOptions, Reader, Record, Source};

/// The maximum number of distinct examples in a sample.
pub const MAX_SAMPLE_SIZE: usize = 6000;
/// Sampled texts are truncated to this length.
const MAX_TEXT_BYTES: usize = 32 << 10;

/// An example with its original text.
#[derive(Clone)]
pub struct SampledExample {
    /// The hash of the text's words.
    pub hash: u32,
    /// The text without label tokens.
    pub text: Vec<u8>,
    pub labels: Vec<Vec<u8>>,
    /// The probability of each label, or empty for hard labels.
    pub probabilities: Vec<f32>,
    /// The number of occurrences in the corpus.
    pub occurrence_count: usize,
    /// The maximum weight of those occurrences.
    pub weight: f32,
}

impl SampledExample {
    /// Copies `record`, whose text has label tokens at `label_spans`.
    pub fn from_record(hash: u32, record: &Record, label_spans: &[LabelSpan]) -> Self {
        Self {
            hash,
            text: remove_labels(record.text, label_spans),
            labels: record.labels(label_spans).map(<[u8]>::to_vec).collect(),
            probabilities: record.probabilities.to_vec(),
            occurrence_count: 1,
            weight: record.weight,
        }
    }
}

/// Returns the cross-validation fold of each hash. The folds are consecutive ranges of hashes,
/// whose numbers of distinct hashes differ by at most one.
pub fn assign_folds(hashes: &[u32], fold_count: usize) -> Vec<usize> {
    let mut distinct = hashes.to_vec();
    distinct.sort_unstable();
    distinct.dedup();
    let get_fold =
        |hash| distinct.partition_point(|other| other < hash) * fold_count / distinct.len();
    hashes.iter().map(get_fold).collect()
}

/// Collects a sample from any number of threads.
pub struct Sampler {
    /// An example with a greater hash can no longer enter the sample.
    max_hash: AtomicU32,
    /// Keyed by the hash of the words and the hash of the labels.
    examples: Mutex<BTreeMap<(u32, u32), SampledExample>>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { max_hash: u32::MAX.into(), examples: Mutex::default() }
    }
}

impl Sampler {
    /// Returns whether an example with this hash can still enter the sample.
    #[inline]
    pub fn accepts_hash(&self, hash: u32) -> bool {
        hash <= self.max_hash.load(Relaxed)
    }

    /// Adds `example`, and evicts the one with the greatest hash if the sample is full.
    pub fn insert(&self, mut example: SampledExample) {
        example.text.truncate(MAX_TEXT_BYTES);
        let label_hash =
            example.labels.iter().fold(FNV_OFFSET_BASIS, |hash, label| extend_hash(hash, label));
        let (key, weight) = ((example.hash, label_hash), example.weight);
        let mut examples = lock(&self.examples);
        examples
            .entry(key)
            .and_modify(|first| {
                first.occurrence_count += 1;
                first.weight = first.weight.max(weight);
            })
            .or_insert(example);
        if examples.len() > MAX_SAMPLE_SIZE {
            examples.pop_last().inspect(|(_, evicted)| self.max_hash.store(evicted.hash, Relaxed));
        }
    }

    /// Returns the sample, sorted by hash.
    pub fn finish(self) -> Arc<[SampledExample]> {
        self.examples.into_inner().unwrap_or_else(PoisonError::into_inner).into_values().collect()
    }
}

/// A subset of a sample. It is both a reader and that reader's only batch.
pub(super) struct SampleSubset {
    pub sample: Arc<[SampledExample]>,
    pub indices: Vec<usize>,
}

/// Returns a source of the examples that `filter` accepts, with their duplicates.
pub fn open_sample(
    sample: &Arc<[SampledExample]>,
    filter: impl Fn(&SampledExample) -> bool,
) -> Source {
    /// Bounds the training time on a sample of a corpus with many duplicates.
    const MAX_DUPLICATES: usize = 4;
    let accepted = sample.iter().enumerate().filter(|(_, example)| filter(example));
    let indices = accepted
        .flat_map(|(index, example)| {
            std::iter::repeat_n(index, example.occurrence_count.min(MAX_DUPLICATES))
        })
        .collect();
    Source::new("the sample".into(), SampleSubset { sample: sample.clone(), indices })
}

impl Reader for SampleSubset {
    fn read(&mut self, _: ChunkOptions) -> Result<Option<Box<dyn Batch>>> {
        let batch =
            Self { sample: self.sample.clone(), indices: std::mem::take(&mut self.indices) };
        Ok((!batch.indices.is_empty()).then(|| Box::new(batch) as _))
    }
}

impl Batch for SampleSubset {
    fn split_chunks(&self, _: ChunkOptions) -> Result<Vec<Chunk<'_>>> {
        let to_record = |&index: &usize| {
            let SampledExample { text, labels, probabilities, weight, .. } = &self.sample[index];
            Record {
                number: index as u64 + 1,
                text,
                labels: Some(labels),
                probabilities,
                weight: *weight,
                ends_line: true,
            }
        };
        Ok(self
            .indices
            .chunks(256)
            .map(|indices| Box::new(move || Ok(indices.iter().map(to_record).collect())) as _)
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_hashes_share_a_fold() {
        assert_eq!(assign_folds(&[40, 7, 40, 9, 7, 100], 3), [1, 0, 1, 0, 0, 2]);
    }
}
