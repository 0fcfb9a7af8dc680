//! The Hogwild training driver, and the table that negative samples are drawn from.
//!
//! Training is stochastic gradient descent. In each epoch the examples are shuffled and split into
//! jobs. One [`Worker`] per thread takes jobs from a shared queue and updates the shared matrices
//! without locks, while the learning rate decays linearly to zero.
//!
//! A worker turns examples into steps (`worker/`), and every model uses the same step (`step.rs`).
//! The step is parameterized by a loss (`loss.rs`) and, for classifiers, an update rule (`rule.rs`).
//! `run.rs` assembles these and the initial weights (`init.rs`).

mod calibrate;
mod data;
mod embedding;
mod finish;
pub mod init;
pub mod loss;
mod matrices;
pub mod overrides;
mod parallel_config;
pub mod recipe;
mod replicas;
mod row_access;
mod rule;
pub mod run;
mod scope;
mod skill;
mod step;
#[cfg(feature = "test-hooks")]
pub mod traffic;
pub mod trainer;
pub mod validation;
mod worker;

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::corpus::example::Example;
use crate::corpus::examples::{Examples, Subset};
use crate::corpus::shuffle::{LoadedPartition, OrderedPartition};
use crate::error::Result;
use crate::kernel::{OverflowFlag, prefetch};
use crate::sys::Random;
use crate::sys::parallel::{self, CachePadded};

/// One thread's part of training. It turns a batch of examples into gradient steps. A batch only
/// groups their preparation: unlike in a minibatch, each step updates the weights.
pub trait Worker: Send {
    /// Prepares the steps of the examples at `indices`, and returns their number. All random choices
    /// are made here, so that the rows of later steps can be prefetched.
    fn prepare_batch(&mut self, partition: &ScheduledPartition, indices: Range<usize>) -> usize;
    /// Computes the gradient of a step. This only reads the weights.
    fn compute_gradient(&mut self, step: usize);
    /// Applies the gradient that was computed last.
    fn apply_gradient(&mut self, step: usize);
    /// Synchronizes the worker's private copies of frequently written rows; see `replicas.rs`.
    fn merge_replicas(&mut self);
    /// Returns the losses that the worker has measured.
    fn get_loss_sum(&self) -> LossSum;
}

/// Called periodically with the completed fraction of the run and the current epoch's mean loss.
pub type ProgressCallback<'a> = &'a mut dyn FnMut(f64, f64) -> Result<()>;

/// How examples are divided among threads.
#[derive(Clone, Copy)]
pub struct WorkSizes {
    pub threads: usize,
    /// The number of examples that a thread takes from the queue at a time.
    pub job_size: usize,
    /// The number of examples per call of [`Worker::prepare_batch`].
    pub batch_size: usize,
}

/// The order of the examples and the learning rate, over all epochs of a run.
///
/// A partition is a part of the examples that fits in memory; a small corpus has only one. An epoch
/// visits the partitions in random order, and shuffles each.
pub struct Schedule {
    /// Whether to visit the main examples or those that are held out for calibration.
    subset: Subset,
    initial_lr: f32,
    epoch_count: usize,
    /// Seeds the shuffles and the workers.
    rng: Random,
    /// The number of examples in completed partitions, over all epochs.
    completed_examples: usize,
    /// The indices of the partitions to load after `next_partition`.
    partition_queue: Vec<usize>,
    /// Loaded while the current partition is in use.
    next_partition: Option<LoadedPartition>,
    /// A paused partition, and the index of its next example.
    resume_point: Option<(OrderedPartition, usize)>,
    /// The number of partitions that the current epoch has yet to complete.
    remaining_partitions: usize,
    epoch_loss: LossSum,
}

impl Schedule {
    /// Creates a schedule whose learning rate decays from `initial_lr` to 0 in `epoch_count` epochs.
    pub fn new(subset: Subset, initial_lr: f32, epoch_count: usize, seed: u64) -> Self {
        Self {
            subset,
            initial_lr,
            epoch_count,
            rng: Random::seed_from_u64(seed),
            completed_examples: 0,
            partition_queue: Vec::new(),
            next_partition: None,
            resume_point: None,
            remaining_partitions: 0,
            epoch_loss: LossSum::default(),
        }
    }

    fn start_epoch(&mut self, examples: &Examples) {
        self.epoch_loss = LossSum::default();
        self.remaining_partitions = examples.get_partitions(self.subset).len();
    }

    /// Trains on the next partition, with one thread per worker. If a 16-bit weight sets
    /// `overflow_flag`, it returns early so that the caller can convert the matrix to floats. The
    /// next call resumes the partition.
    fn run_partition<W: Worker>(
        &mut self,
        examples: &Examples,
        WorkSizes { threads, job_size, batch_size }: WorkSizes,
        workers: impl Iterator<Item = W>,
        overflow_flag: Option<&OverflowFlag>,
        on_progress: ProgressCallback,
    ) -> Result<()> {
        let mut workers: Vec<_> = workers.map(CachePadded).collect();
        let (shuffled, start) = match self.resume_point.take() {
            Some(resume_point) => resume_point,
            None => (self.shuffle_next_partition(examples, threads)?, 0),
        };
        let example_count = shuffled.example_count();
        let total_examples = examples.count_examples(self.subset).saturating_mul(self.epoch_count);
        let partition = ScheduledPartition {
            examples: &shuffled,
            initial_lr: self.initial_lr,
            completed_examples: self.completed_examples,
            progress_per_example: 1.0 / total_examples as f64,
        };

        let (previous_loss, next_index) = (self.epoch_loss, AtomicUsize::new(start));
        let jobs = parallel::split_range(example_count, job_size)
            .skip(start.div_ceil(job_size))
            .take_while(|_| !overflow_flag.is_some_and(OverflowFlag::is_set))
            .inspect(|job| next_index.store(job.end, Relaxed));
        let run_job = |CachePadded(worker): &mut CachePadded<W>, job: Range<usize>| {
            for first in job.clone().step_by(batch_size) {
                let batch = first..job.end.min(first + batch_size);
                for step in 0..worker.prepare_batch(&partition, batch) {
                    worker.compute_gradient(step);
                    worker.apply_gradient(step);
                }
            }
            Ok(())
        };
        let preload_partition = || {
            let is_last = self.completed_examples + example_count >= total_examples;
            if self.next_partition.is_none() && !is_last {
                self.next_partition = Some(self.load_partition(examples)?);
            }
            Ok(())
        };
        let report_progress = |CachePadded(worker): &mut CachePadded<W>| {
            let loss: LossSum = [previous_loss, worker.get_loss_sum()].into_iter().sum();
            on_progress(partition.get_progress(next_index.load(Relaxed)), loss.mean())
        };

        // The first merge initializes the workers' replicas.
        merge_replicas(&mut workers, threads)?;
        parallel::run_jobs(&mut workers, jobs, run_job, preload_partition, report_progress)?;
        merge_replicas(&mut workers, threads)?;

        let worker_losses = workers.iter().map(|CachePadded(worker)| worker.get_loss_sum());
        self.epoch_loss = worker_losses.chain([previous_loss]).sum();
        let next_index = next_index.into_inner();
        if next_index < example_count {
            self.resume_point = Some((shuffled, next_index));
        } else {
            self.completed_examples += example_count;
            self.remaining_partitions -= 1;
        }
        parallel::check_interrupt()
    }

    fn shuffle_next_partition(
        &mut self,
        examples: &Examples,
        threads: usize,
    ) -> Result<OrderedPartition> {
        let loaded =
            self.next_partition.take().map_or_else(|| self.load_partition(examples), Ok)?;
        loaded.into_shuffled(self.rng.next_u64(), threads)
    }

    fn load_partition(&mut self, examples: &Examples) -> Result<LoadedPartition> {
        let partitions = examples.get_partitions(self.subset);
        if self.partition_queue.is_empty() {
            self.partition_queue.extend(0..partitions.len());
            self.partition_queue.shuffle(&mut self.rng);
        }
        let index = self.partition_queue.pop().expect("there is at least one partition");
        examples.load_partition(&partitions[index])
    }
}

fn merge_replicas(workers: &mut [CachePadded<impl Worker>], threads: usize) -> Result<()> {
    parallel::for_each(threads, workers.iter_mut(), |(), CachePadded(worker)| {
        worker.merge_replicas();
        Ok(())
    })
}

/// A shuffled partition, with its position in the learning-rate schedule.
pub struct ScheduledPartition<'a> {
    examples: &'a OrderedPartition,
    initial_lr: f32,
    /// The number of examples before this partition, over all epochs.
    completed_examples: usize,
    progress_per_example: f64,
}

impl ScheduledPartition<'_> {
    /// Returns the fraction of the run that is complete at the example at `index`.
    fn get_progress(&self, index: usize) -> f64 {
        (self.completed_examples + index) as f64 * self.progress_per_example
    }

    /// Returns the learning rate of the example at `index`.
    #[inline]
    fn get_lr(&self, index: usize) -> f32 {
        self.initial_lr * (1.0 - self.get_progress(index)) as f32
    }

    /// Iterates over the examples at `indices`, each with its learning rate.
    #[inline]
    fn iter_examples(&self, indices: Range<usize>) -> impl Iterator<Item = (Example<'_>, f32)> {
        self.examples.iter_examples(indices.clone()).zip(indices.map(|index| self.get_lr(index)))
    }
}

/// The summed loss of `step_count` steps.
#[derive(Clone, Copy, Default)]
pub struct LossSum {
    sum: f64,
    step_count: usize,
}

impl LossSum {
    fn mean(self) -> f64 {
        self.sum / self.step_count.max(1) as f64
    }
}

impl std::iter::Sum for LossSum {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), |a, b| Self {
            sum: a.sum + b.sum,
            step_count: a.step_count + b.step_count,
        })
    }
}

/// Samples targets from the unigram distribution raised to the power 0.5.
///
/// fastText fills an array of ten million ids for this. Walker's alias method samples the same
/// distribution from eight bytes per target, which stay in cache.
pub struct NegativeTable(Vec<AliasEntry>);

/// Entry `i` yields target `i` with probability `threshold / 2^32`, and otherwise `alias`.
#[derive(Clone, Copy)]
struct AliasEntry {
    threshold: u32,
    alias: u32,
}

impl NegativeTable {
    /// Returns the unnormalized sampling weight of a target that occurs `count` times.
    pub fn compute_weight(count: i64) -> f64 {
        (count.max(1) as f64).sqrt()
    }

    /// Builds the table from the count of each target.
    pub fn new(counts: &[i64]) -> Self {
        let mut weights: Vec<_> = counts.iter().copied().map(Self::compute_weight).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        weights.iter_mut().for_each(|weight| *weight /= mean);
        let ids = 0..weights.len() as u32;
        let mut entries: Vec<_> =
            ids.clone().map(|alias| AliasEntry { threshold: 0, alias }).collect();
        // Each entry holds a weight of 1. A target with less is padded from a target with more.
        let (mut underfull, mut overfull): (Vec<_>, Vec<_>) =
            ids.partition(|&id| weights[id as usize] < 1.0);
        while let (Some(id), Some(&alias)) = (underfull.pop(), overfull.last()) {
            let threshold = (weights[id as usize] * f64::from(u32::MAX)) as u32;
            entries[id as usize] = AliasEntry { threshold, alias };
            weights[alias as usize] -= 1.0 - weights[id as usize];
            if weights[alias as usize] < 1.0 {
                underfull.extend(overfull.pop());
            }
        }
        Self(entries)
    }

    /// Returns the target that `random_bits` select. The high half selects an entry, and the low
    /// half is compared with its threshold.
    #[inline(always)]
    pub fn sample(&self, random_bits: u64) -> u32 {
        let index = self.get_index(random_bits);
        let AliasEntry { threshold, alias } = self.0[index];
        std::hint::select_unpredictable((random_bits as u32) < threshold, index as u32, alias)
    }

    /// Prefetches the entry that `sample(random_bits)` reads.
    #[inline(always)]
    fn prefetch(&self, random_bits: u64) {
        prefetch(&raw const self.0[self.get_index(random_bits)]);
    }

    #[inline(always)]
    fn get_index(&self, random_bits: u64) -> usize {
        (((random_bits >> 32) * self.0.len() as u64) >> 32) as usize
    }
}
