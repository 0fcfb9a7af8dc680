//! Parallel loops with per-thread state, and the division of work into jobs.

use std::ops::Range;

pub use super::interrupt::check_interrupt;
#[cfg(feature = "python")]
pub use super::interrupt::set_interrupt_check;
#[cfg(feature = "full")]
pub use super::pool::{run_jobs, thread_count};
#[cfg(not(feature = "full"))]
pub use super::serial::{run_jobs, thread_count};
use crate::error::Result;

/// Runs `work` on every item, with one thread per element of `states`.
pub fn for_each_with_state<S: Send, T: Send>(
    states: &mut [S],
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    run_jobs(states, items, work, || Ok(()), |_| Ok(()))
}

/// Creates one default state per thread.
pub fn create_states<S: Default>(threads: usize) -> Vec<CachePadded<S>> {
    (0..thread_count(threads)).map(|_| CachePadded::default()).collect()
}

/// Prevents false sharing between the states of different threads.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<S>(pub S);

/// Runs `work` on every item, with a default scratch value per thread.
pub fn for_each<S: Default + Send, T: Send>(
    threads: usize,
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
) -> Result<()> {
    for_each_with_state(&mut create_states(threads), items, |state, item| work(&mut state.0, item))
}

/// Like [`for_each`], and returns the results in the order of `items`.
pub fn map<S: Default + Send, T: Send, R: Send>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    map_with_task(threads, items, work, || Ok(()))
}

/// Like [`map`], but the calling thread runs `caller_task` before it processes items.
pub fn map_with_task<S: Default + Send, T: Send, R: Send>(
    threads: usize,
    items: impl ExactSizeIterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<R> + Sync,
    caller_task: impl FnOnce() -> Result<()>,
) -> Result<Vec<R>> {
    let mut results: Vec<Option<R>> = (0..items.len()).map(|_| None).collect();
    let store_result = |CachePadded(state): &mut _, (item, result): (T, &mut Option<R>)| {
        work(state, item).map(|output| *result = Some(output))
    };
    run_jobs(
        &mut create_states(threads),
        items.zip(&mut results),
        store_result,
        caller_task,
        |_| Ok(()),
    )?;
    Ok(results.into_iter().flatten().collect())
}

/// Like [`map`], but passes the outputs to `consume` in order, one batch behind, so that memory is
/// bounded. Outputs are reused without being cleared.
pub fn map_streaming<S: Default + Send, T: Send, O: Default + Send>(
    threads: usize,
    mut items: impl Iterator<Item = T> + Send,
    produce: impl Fn(&mut S, T, &mut O) + Sync,
    mut consume: impl FnMut(&O) -> Result<()>,
) -> Result<()> {
    let (mut ready, mut free_outputs) = (Vec::new(), Vec::new());
    loop {
        let batch = items.by_ref().take(8 * thread_count(threads));
        let jobs = Vec::from_iter(batch.map(|item| (item, free_outputs.pop().unwrap_or_default())));
        let fill = |state: &mut S, (item, mut output): (T, O)| {
            produce(state, item, &mut output);
            Ok(output)
        };
        let consume_ready = || ready.iter().try_for_each(&mut consume);
        let filled = map_with_task(threads, jobs.into_iter(), fill, consume_ready)?;
        if filled.is_empty() {
            return Ok(());
        }
        free_outputs = std::mem::replace(&mut ready, filled);
    }
}

/// Splits `0..len` into ranges of length `step`.
pub fn split_range(len: usize, step: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let step = step.max(1);
    (0..len).step_by(step).map(move |start| start..len.min(start + step))
}

/// Groups consecutive items into jobs of at least 0.1 ms. Each item takes its element of `costs`
/// plus `shared_cost`, in nanoseconds. A job is a multiple of `block_size` items unless its `costs`
/// exceed 1 ms.
pub fn partition_by_cost(
    costs: impl ExactSizeIterator<Item = usize>,
    shared_cost: usize,
    block_size: usize,
) -> Vec<Range<usize>> {
    const JOB_NANOSECONDS: usize = 100_000;
    let (mut job_ranges, mut start, mut sum, len) = (Vec::new(), 0, 0, costs.len());
    for (end, cost) in (1..).zip(costs) {
        sum += cost;
        let is_enough =
            sum + shared_cost * (end - start) >= JOB_NANOSECONDS && (end - start) % block_size == 0;
        if end == len || is_enough || sum >= 10 * JOB_NANOSECONDS {
            job_ranges.push(start..end);
            (start, sum) = (end, 0);
        }
    }
    job_ranges
}

/// Pairs each range of items with its rows of `out`, which have `width` elements each.
pub fn zip_with_output_rows<T>(
    job_ranges: Vec<Range<usize>>,
    mut out: &mut [T],
    width: usize,
) -> impl Iterator<Item = (Range<usize>, &mut [T])> {
    job_ranges.into_iter().map(move |range| {
        let rows = out.split_off_mut(..range.len() * width).expect("there is a row for each item");
        (range, rows)
    })
}

/// Runs `work` on the calling thread, and `background_task` on another if `threads` allows.
pub fn join<R>(
    threads: usize,
    background_task: impl FnOnce() + Send,
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    let mut output = None;
    // The `None` item makes two items, so that a second thread starts.
    let items = [Some(background_task), None].into_iter();
    map_with_task(
        threads,
        items,
        |(): &mut (), task| Ok(task.map(|task| task())),
        || work().map(|x| output = Some(x)),
    )?;
    Ok(output.expect("work returned Ok"))
}
