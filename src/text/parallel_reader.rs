//! Reads several sources and processes their records in parallel, with double buffering.
//!
//! In each round, threads process the current batch of every open source and read the next one.

use super::input_stats::InputStats;
use super::source::{Batch, Chunk, ChunkOptions, Record, Source};
use crate::error::Result;
use crate::sys::parallel::{CachePadded, run_jobs};

/// Chunks per round for each of up to 64 threads.
const CHUNKS_PER_THREAD: usize = 16;
/// Decompression is over four times as fast as counting, so this many files saturate 64 threads.
const MAX_OPEN_SOURCES: usize = 16;

/// Identifies the source of some records.
#[derive(Clone, Copy)]
pub struct SourceInfo<'a> {
    /// The index of the source.
    pub index: usize,
    pub name: &'a str,
}

/// A source that has not reached its end.
struct OpenSource {
    index: usize,
    source: Source,
    stats: InputStats,
    /// The batch that this round processes. `next` is the one that it reads.
    batch: Option<Box<dyn Batch>>,
    next: Option<Box<dyn Batch>>,
}

impl OpenSource {
    /// Whether to read in this round. An interactive source is read only after its last batch is
    /// processed.
    fn needs_read(&self) -> bool {
        !self.source.is_interactive || self.batch.is_none()
    }
}

/// The result of processing one chunk.
struct ChunkResult<R> {
    stats: InputStats,
    result: Result<R>,
}

enum Job<'a, R> {
    Read(Box<dyn FnOnce() -> Result<()> + Send + 'a>),
    Work(SourceInfo<'a>, Chunk<'a>, &'a mut Option<ChunkResult<R>>),
}

/// Reads `Sources` round by round.
pub struct ParallelReader<'w, Sources> {
    sources: std::iter::Fuse<Sources>,
    chunk_options: ChunkOptions,
    /// Empty, or one weight per record of all sources, which are then read sequentially.
    weights: &'w [f32],
    open: Vec<OpenSource>,
    /// The number of records in each source. It is set when the source ends.
    pub record_counts: Vec<u64>,
}

impl<'w, Sources: Iterator<Item = Result<Source>>> ParallelReader<'w, Sources> {
    /// Creates a reader. No source is opened until the first round.
    pub fn new(sources: Sources, chunk_options: ChunkOptions, weights: &'w [f32]) -> Self {
        Self {
            sources: sources.fuse(),
            chunk_options,
            weights,
            open: Vec::new(),
            record_counts: Vec::new(),
        }
    }

    fn open_sources(&mut self, threads: usize) -> Result<()> {
        let max_open = if self.weights.is_empty() { threads.min(MAX_OPEN_SOURCES) } else { 1 };
        while self.open.len() < max_open
            && self.open.iter().all(|open| open.source.allows_concurrent_read)
        {
            let Some(source) = self.sources.next().transpose()? else { break };
            let (index, stats) = (self.record_counts.len(), InputStats::default());
            self.open.push(OpenSource { index, source, stats, batch: None, next: None });
            self.record_counts.push(0);
        }
        Ok(())
    }

    /// Runs `work` on the chunks of one round, with one thread per element of `states`. `consume`
    /// receives each source's index and its results, in order. Returns false if all sources had
    /// ended.
    pub fn process_round<S: Send, R: Send>(
        &mut self,
        states: &mut [CachePadded<S>],
        work: impl Fn(&mut S, SourceInfo, &[Record]) -> Result<R> + Sync,
        mut consume: impl FnMut(usize, R) -> Result<()>,
    ) -> Result<bool> {
        self.open_sources(states.len())?;
        if self.open.is_empty() {
            return Ok(false);
        }
        let chunk_results = self.process_chunks(states, work)?;
        for (mut open, chunk_results) in
            std::mem::take(&mut self.open).into_iter().zip(chunk_results)
        {
            let (has_ended, mut results) = (open.needs_read() && open.next.is_none(), Vec::new());
            for ChunkResult { stats, result } in chunk_results.into_iter().flatten() {
                open.stats.merge(stats);
                results.push(result);
            }
            // The validator runs first, because its error may explain an error from `work`.
            if open.stats.lines.count > 0 && (has_ended || !results.is_empty()) {
                (open.source.validator)(&open.stats, has_ended)?;
            }
            results.into_iter().try_for_each(|result| consume(open.index, result?))?;
            open.batch = open.next.take();
            if has_ended {
                self.record_counts[open.index] = open.stats.lines.count;
            } else {
                self.open.push(open);
            }
        }
        Ok(true)
    }

    /// Returns the result of each chunk, grouped by open source.
    fn process_chunks<S: Send, R: Send>(
        &mut self,
        states: &mut [CachePadded<S>],
        work: impl Fn(&mut S, SourceInfo, &[Record]) -> Result<R> + Sync,
    ) -> Result<Vec<Vec<Option<ChunkResult<R>>>>> {
        let chunk_count = CHUNKS_PER_THREAD * states.len().min(64) / self.open.len();
        let size =
            ChunkOptions { bytes: chunk_count * self.chunk_options.bytes, ..self.chunk_options };
        let preceding_records =
            if self.weights.is_empty() { 0 } else { self.record_counts.iter().sum() };
        let weights = self.weights.get(preceding_records as usize..).unwrap_or_default();
        let mut chunk_results = Vec::from_iter(self.open.iter().map(|_| Vec::new()));
        let (mut reads, mut jobs) = (Vec::new(), Vec::new());
        for (open, chunk_results) in self.open.iter_mut().zip(&mut chunk_results) {
            let needs_read = open.needs_read();
            let OpenSource { index, source: Source { name, reader, .. }, batch, next, .. } = open;
            if needs_read {
                reads.push(move || reader.read(size).map(|batch| *next = batch));
            }
            let chunks =
                batch.as_ref().map_or(Ok(Vec::new()), |x| x.split_chunks(self.chunk_options))?;
            let source_info = SourceInfo { index: *index, name };
            chunk_results.resize_with(chunks.len(), || None);
            jobs.extend(
                chunks.into_iter().zip(chunk_results).map(|x| Job::Work(source_info, x.0, x.1)),
            );
        }
        // The calling thread does one read, because a single source may be a pipe or a Python
        // iterator.
        let caller_read = reads.pop();
        run_jobs(
            states,
            reads.into_iter().map(|read| Job::Read(Box::new(read))).chain(jobs),
            |CachePadded(state), job| match job {
                Job::Read(read) => read(),
                Job::Work(source_info, chunk, chunk_result) => {
                    let (mut records, mut stats) = (chunk()?, InputStats::default());
                    for record in &mut records {
                        record.weight *= weights.get(record.number as usize - 1).unwrap_or(&1.0);
                        stats.record(record.number, record.text);
                    }
                    *chunk_result =
                        Some(ChunkResult { stats, result: work(state, source_info, &records) });
                    Ok(())
                }
            },
            || caller_read.map_or(Ok(()), |mut read| read()),
            |_| Ok(()),
        )?;
        Ok(chunk_results)
    }
}

impl Source {
    /// Runs `work` on every chunk of this source, and passes the results to `consume` in order.
    pub(crate) fn process<S: Send, R: Send>(
        self,
        chunk_options: ChunkOptions,
        states: &mut [CachePadded<S>],
        work: impl Fn(&mut S, &[Record]) -> Result<R> + Sync,
        mut consume: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let mut reader = ParallelReader::new([Ok(self)].into_iter(), chunk_options, &[]);
        while reader.process_round(
            states,
            |state, _, records| work(state, records),
            |_, x| consume(x),
        )? {}
        Ok(())
    }
}
