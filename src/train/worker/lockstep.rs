//! Simulates many cores on one thread: in each step, all workers read before any of them writes.

use std::ops::Range;

use crate::sys::parallel::split_range;
use crate::train::{LossSum, ScheduledPartition, Worker};

/// A group of workers, each with the number of steps in its current batch.
pub struct Lockstep<W>(Vec<(W, usize)>);

impl<W> Lockstep<W> {
    pub fn new(workers: impl Iterator<Item = W>) -> Self {
        Self(workers.map(|worker| (worker, 0)).collect())
    }

    /// Iterates over the workers whose batch includes `step`.
    fn iter_active(&mut self, step: usize) -> impl Iterator<Item = &mut W> {
        self.0
            .iter_mut()
            .filter(move |(_, step_count)| step < *step_count)
            .map(|(worker, _)| worker)
    }
}

impl<W: Worker> Worker for Lockstep<W> {
    fn prepare_batch(&mut self, partition: &ScheduledPartition, indices: Range<usize>) -> usize {
        let mut batches = split_range(indices.len(), indices.len().div_ceil(self.0.len()));
        for (worker, step_count) in &mut self.0 {
            let Range { start, end } = batches.next().unwrap_or_default();
            *step_count =
                worker.prepare_batch(partition, indices.start + start..indices.start + end);
        }
        self.0.iter().map(|(_, step_count)| *step_count).max().unwrap_or(0)
    }

    fn compute_gradient(&mut self, step: usize) {
        self.iter_active(step).for_each(|worker| worker.compute_gradient(step));
    }

    fn apply_gradient(&mut self, step: usize) {
        self.iter_active(step).for_each(|worker| worker.apply_gradient(step));
    }

    fn merge_replicas(&mut self) {
        self.0.iter_mut().for_each(|(worker, _)| worker.merge_replicas());
    }

    fn get_loss_sum(&self) -> LossSum {
        self.0.iter().map(|(worker, _)| worker.get_loss_sum()).sum()
    }
}
