//! Token counts of a corpus, partitioned by hash so that threads can work on separate partitions.

use std::sync::{Mutex, PoisonError};

use crate::dict::{TokenCount, Vocabulary, compare_by_frequency};
use crate::error::Result;
use crate::sys::lock;
use crate::sys::parallel;
use crate::text::token::Token;

/// Partitions for each thread after the first, which keeps lock contention low.
const PARTITIONS_PER_THREAD: usize = 32;
const MAX_PARTITIONS: usize = 256;
/// Rare tokens are evicted to keep the number of distinct tokens below this, as in fastText.
pub const MAX_DISTINCT_TOKENS: usize = if cfg!(test) { 20_000 } else { 22_500_000 };
/// A pass over fewer tokens takes less time than starting a thread.
const MIN_TOKENS_PER_THREAD: usize = 8192;

/// Uses the low bits of the hash, because a vocabulary's table uses the high bits.
fn get_partition_index(token: Token, partition_count: usize) -> usize {
    token.lookup_hash as usize & (partition_count - 1)
}

#[derive(Default)]
struct Partition {
    tokens: Vocabulary,
    /// The last eviction removed the tokens with at most this count.
    eviction_threshold: i64,
}

/// Token counts that threads add to concurrently.
pub struct ConcurrentCounter(Vec<Mutex<Partition>>);

impl ConcurrentCounter {
    /// Creates an empty counter for `thread_count` threads.
    pub fn new(thread_count: usize) -> Self {
        let partition_count =
            (PARTITIONS_PER_THREAD * (thread_count - 1)).next_power_of_two().min(MAX_PARTITIONS);
        Self((0..partition_count).map(|_| Mutex::default()).collect())
    }

    /// Adds the counts of one thread's vocabulary.
    pub fn add_counts(&self, vocabulary: &Vocabulary) {
        let partition_count = self.0.len();
        let capacity = vocabulary.entry_count() / partition_count * 9 / 8;
        let mut groups = Vec::from_iter((0..partition_count).map(|_| Vec::with_capacity(capacity)));
        for entry in vocabulary.tokens() {
            groups[get_partition_index(entry.0, partition_count)].push(entry);
        }
        // Threads start at different partitions, so that they do not all wait for the same lock.
        for index in (0..partition_count).map(|i| (i + vocabulary.entry_count()) % partition_count)
        {
            let mut partition = lock(&self.0[index]);
            partition.tokens.add_all(&groups[index]);
            while partition.tokens.entry_count() > MAX_DISTINCT_TOKENS / partition_count {
                partition.eviction_threshold += 1;
                let threshold = partition.eviction_threshold;
                let retained = partition.tokens.tokens().filter(|entry| entry.1 > threshold);
                partition.tokens = Vocabulary::from_entries(Vec::from_iter(retained).into_iter());
            }
        }
    }

    /// Returns the final counts. Passes over them use up to `threads` threads.
    pub fn finish(self, threads: usize) -> TokenCounts {
        let into_tokens = |partition: Mutex<Partition>| {
            partition.into_inner().unwrap_or_else(PoisonError::into_inner).tokens
        };
        let partitions: Vec<_> = self.0.into_iter().map(into_tokens).collect();
        let token_count: usize = partitions.iter().map(Vocabulary::entry_count).sum();
        let threads = parallel::thread_count(threads).min(token_count / MIN_TOKENS_PER_THREAD + 1);
        TokenCounts { partitions, threads }
    }
}

/// The final counts.
#[derive(Clone)]
pub struct TokenCounts {
    partitions: Vec<Vocabulary>,
    threads: usize,
}

impl TokenCounts {
    /// Returns the number of threads that a pass over the counts uses.
    pub fn thread_count(&self) -> usize {
        self.threads
    }

    /// Returns the count of `token`, or `None` if it does not occur.
    pub fn get(&self, token: Token) -> Option<i64> {
        self.partitions[get_partition_index(token, self.partitions.len())].find_count(token)
    }

    /// Adds the counts of `vocabulary`.
    pub fn add(&mut self, vocabulary: &Vocabulary) {
        for (token, count) in vocabulary.tokens() {
            let index = get_partition_index(token, self.partitions.len());
            self.partitions[index].add(token, count);
        }
    }

    /// Applies `function` to each partition in parallel.
    pub fn map_partitions<'c, R: Send>(
        &'c self,
        function: impl Fn(&'c Vocabulary) -> R + Sync,
    ) -> Result<Vec<R>> {
        parallel::map(self.threads, self.partitions.iter(), |(), partition| Ok(function(partition)))
    }

    /// Returns the tokens that `filter` accepts in descending order of count, as consecutive runs.
    pub fn sort_by_frequency(
        &self,
        filter: impl Fn(Token, i64) -> bool + Sync,
    ) -> Result<Vec<Vec<TokenCount<'_>>>> {
        if self.partitions.len() == 1 {
            return Ok(vec![self.partitions[0].sort_by_frequency(&filter)]);
        }
        // Sample sort: any partition is a uniform sample, so its quantiles serve as the pivots.
        let (first, run_count) = (&self.partitions[0], 4 * self.threads - 3);
        let sample_ids =
            (0..first.entry_count()).step_by(first.entry_count() / (256 * run_count) + 1);
        let mut sample = Vec::from_iter(
            first.select_entries(sample_ids).filter(|entry| filter(entry.0, entry.1)),
        );
        sample.sort_unstable_by(compare_by_frequency);
        let pivots = Vec::from_iter(sample.iter().step_by(sample.len() / run_count + 1).skip(1));
        let partition_runs = self.map_partitions(|partition| {
            let mut runs = vec![Vec::new(); pivots.len() + 1];
            for entry in partition.tokens().filter(|&(token, count)| filter(token, count)) {
                runs[pivots.partition_point(|pivot| compare_by_frequency(pivot, &entry).is_lt())]
                    .push(entry);
            }
            runs
        })?;
        parallel::map(self.threads, 0..pivots.len() + 1, |(), index| {
            let mut run =
                Vec::from_iter(partition_runs.iter().map(|runs| &runs[index][..])).concat();
            run.sort_unstable_by(compare_by_frequency);
            Ok(run)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitioned_counts_sort_like_a_single_vocabulary() {
        let (counter, mut reference) = (ConcurrentCounter::new(4), Vocabulary::default());
        for thread in 0..3 {
            let mut local = Vocabulary::default();
            for word in (0..9000).map(|i| format!("longword{}", i * i % (14_009 + 2 * thread))) {
                local.add(Token::new(word.as_bytes()), 1);
                reference.add(Token::new(word.as_bytes()), 1);
            }
            counter.add_counts(&local);
        }
        let filter = |token: Token, _| !token.bytes.ends_with(b"7");
        let counts = counter.finish(4);
        let (runs, expected) =
            (counts.sort_by_frequency(filter).unwrap(), reference.sort_by_frequency(filter));
        let merged = Vocabulary::from_partitions(&runs, &[], 4).unwrap();
        assert!(runs.len() > 1 && merged.tokens().eq(expected.iter().copied()));
        assert!(expected.iter().zip(0..).all(|(entry, id)| merged.find(entry.0) == id));
    }
}
