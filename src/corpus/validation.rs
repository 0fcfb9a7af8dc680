//! Splits a corpus into training and validation examples.
//!
//! A stratified split depends on the final label counts, and the input may not be readable twice.
//! So the records are copied to a [`Store`] while the corpus is read, and are split afterwards.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use bytemuck::{cast_slice, pod_read_unaligned};

use super::sample::{SampleSubset, SampledExample};
use super::spill::{Block, Store};
use crate::dict::{ABSENT, Vocabulary};
use crate::error::Result;
use crate::sys::lock;
use crate::sys::parallel;
use crate::text::labels::LabelFinder;
use crate::text::source::{Batch, ChunkOptions, Reader, Record, Source};
use crate::text::token::{Token, extend_sequence_hash};
use crate::text::words::{Preprocessing, Splitter};

/// Differs from the sampler's seed of 0, so that the two splits are independent.
const HASH_SEED: u32 = 1;

/// An example and its location in the input.
pub struct ValidationExample {
    pub source_index: usize,
    /// The 1-based number of the record in its source.
    pub record_number: u64,
    /// Its hash is that of the normalized words, whatever the `normalize` option.
    pub example: SampledExample,
}

/// Appends `example` to `buffer`, as fields that are each preceded by their length.
fn encode_example(record_number: u64, example: &SampledExample, buffer: &mut Vec<u8>) {
    let SampledExample { hash, text, labels, probabilities, weight, .. } = example;
    let header = [record_number, (*hash).into(), weight.to_bits().into(), labels.len() as u64];
    let fields = [cast_slice(&header), text, cast_slice(probabilities)];
    for field in fields.into_iter().chain(labels.iter().map(Vec::as_slice)) {
        buffer.extend(field.len().to_ne_bytes());
        buffer.extend(field);
    }
}

/// Iterates over the examples that [`encode_example`] wrote to `buffer`.
fn decode_examples(
    mut buffer: &[u8],
    source_index: usize,
) -> impl Iterator<Item = ValidationExample> {
    let mut read_field = move || {
        let len = pod_read_unaligned(buffer.split_off(..size_of::<usize>())?);
        buffer.split_off(..len)
    };
    std::iter::from_fn(move || {
        let [record_number, hash, weight, label_count]: [u64; 4] =
            pod_read_unaligned(read_field()?);
        let example = SampledExample {
            hash: hash as u32,
            weight: f32::from_bits(weight as u32),
            text: read_field()?.to_vec(),
            probabilities: read_field()?.chunks(size_of::<f32>()).map(pod_read_unaligned).collect(),
            labels: (0..label_count)
                .map(|_| read_field().map(<[u8]>::to_vec))
                .collect::<Option<_>>()?,
            occurrence_count: 1,
        };
        Some(ValidationExample { source_index, record_number, example })
    })
}

/// Keyed by the source index and the first record number, and so in input order.
type Blocks = BTreeMap<(usize, u64), Block<u8>>;

/// A copy of the labelled records, which any number of threads add to.
pub struct ValidationSplitter {
    store: Store,
    blocks: Mutex<Blocks>,
}

impl ValidationSplitter {
    /// Creates a splitter that keeps `memory_budget` bytes in memory, and spills the rest.
    pub fn new(memory_budget: usize) -> Self {
        Self { store: Store::new(memory_budget), blocks: Mutex::default() }
    }

    fn lock_blocks(&self) -> MutexGuard<'_, Blocks> {
        lock(&self.blocks)
    }

    /// Copies the examples among consecutive `records` of one source.
    pub fn add_records(
        &self,
        records: &[Record],
        source_index: usize,
        label_finder: &LabelFinder,
        splitter: &mut Splitter,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        for record in records.iter().filter(|record| record.weight > 0.0) {
            label_finder.find(record.text, |_| None, &mut splitter.labels);
            if record.labels.is_some() || !splitter.labels.is_empty() {
                let mut hash = HASH_SEED;
                splitter.split(record.text, Preprocessing::Normalize, |words| {
                    hash = extend_sequence_hash(hash, words.tokens.lookup_hashes())
                })?;
                let example = SampledExample::from_record(hash, record, &splitter.labels);
                encode_example(record.number, &example, &mut buffer);
            }
        }
        if let Some(first) = records.first() {
            let block = self.store.put(buffer)?;
            self.lock_blocks().insert((source_index, first.number), block);
        }
        Ok(())
    }

    /// Returns the results of `convert` that are not `None`, in input order.
    pub fn filter_map_examples<T: Send>(
        &self,
        threads: usize,
        convert: impl Fn(ValidationExample) -> Option<T> + Sync,
    ) -> Result<Vec<T>> {
        let parts = parallel::map(threads, self.lock_blocks().iter(), |(), (key, block)| {
            Ok(Vec::from_iter(decode_examples(&self.store.get(block)?, key.0).filter_map(&convert)))
        })?;
        Ok(parts.into_iter().flatten().collect())
    }

    /// Returns the hashes of `fraction` of the distinct texts, stratified by each text's rarest label
    /// in `labels`. Each of those labels keeps a text that is not selected.
    pub fn select_hashes(
        &self,
        fraction: f64,
        labels: &Vocabulary,
        threads: usize,
    ) -> Result<HashSet<u32>> {
        let min_hashes = Vec::from_iter(labels.counts().iter().map(|_| AtomicU32::new(u32::MAX)));
        let mut texts =
            self.filter_map_examples(threads, |ValidationExample { example, .. }| {
                let ids = example.labels.iter().map(|label| labels.find(Token::new(label)));
                let strata = ids.filter(|&id| id != ABSENT).map(|id| {
                    min_hashes[id as usize].fetch_min(example.hash, Relaxed);
                    // Label ids depend on the thread count, and the labels' hashes do not.
                    let count = u32::try_from(labels.counts()[id as usize]).unwrap_or(u32::MAX);
                    (count, crate::dict::hash(labels.token_bytes(id as usize)))
                });
                Some((example.hash, strata.min().unwrap_or((u32::MAX, 0))))
            })?;
        texts.sort_unstable();
        texts.dedup_by_key(|(hash, _)| *hash);
        texts.sort_unstable_by_key(|&(hash, stratum)| (stratum, hash));

        // Systematic sampling. The turn of a reserved text, which is first in its stratum, passes on.
        let reserved: HashSet<_> = min_hashes.into_iter().map(AtomicU32::into_inner).collect();
        let (mut selected, mut is_due) = (HashSet::new(), false);
        let get_quota = |text_count: usize| (fraction * text_count as f64).round();
        for (index, (hash, _)) in texts.into_iter().enumerate() {
            is_due |= get_quota(index + 1) > get_quota(index);
            if is_due && !reserved.contains(&hash) {
                selected.insert(hash);
                is_due = false;
            }
        }
        Ok(selected)
    }

    /// Removes the examples, and returns a source of those whose hash is not in `excluded`.
    pub fn open_remainder(self: Arc<Self>, excluded: HashSet<u32>) -> Source {
        let blocks = std::mem::take(&mut *self.lock_blocks());
        Source::new("the training examples".into(), Remainder { splitter: self, blocks, excluded })
    }
}

/// Reads the training side of a split.
struct Remainder {
    splitter: Arc<ValidationSplitter>,
    blocks: Blocks,
    excluded: HashSet<u32>,
}

impl Reader for Remainder {
    fn read(&mut self, options: ChunkOptions) -> Result<Option<Box<dyn Batch>>> {
        let (mut examples, mut byte_count) = (Vec::new(), 0);
        while (byte_count < options.bytes || examples.is_empty())
            && let Some((_, block)) = self.blocks.pop_first()
        {
            let bytes = self.splitter.store.get(&block)?;
            let decoded = decode_examples(&bytes, 0).map(|located| located.example);
            examples.extend(decoded.filter(|example| !self.excluded.contains(&example.hash)));
            byte_count += bytes.len();
        }
        let batch =
            SampleSubset { indices: (0..examples.len()).collect(), sample: examples.into() };
        Ok((!batch.indices.is_empty()).then(|| Box::new(batch) as _))
    }
}
