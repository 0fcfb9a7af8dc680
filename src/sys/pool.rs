//! Runs jobs on the calling thread and on a rayon pool that belongs to the call.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};

use super::interrupt::check_interrupt;
use crate::error::Result;
use crate::sys::lock;

const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// The most recently used pool and the id of the process that created it. Threads do not survive
/// `fork`.
static CACHED_POOL: Mutex<Option<(u32, ThreadPool)>> = Mutex::new(None);

/// Returns `requested`, or the number of available cores if it is 0.
pub fn thread_count(requested: usize) -> usize {
    // Counting cores reads several files, so it is cached. It expires because CPU affinity can
    // change.
    thread_local!(static CORE_COUNT: Cell<Option<(Instant, usize)>> = Cell::default());
    if requested > 0 {
        return requested;
    }
    let unexpired = CORE_COUNT.get().filter(|cached| cached.0.elapsed() < CHECK_INTERVAL);
    let cached = unexpired.unwrap_or_else(|| {
        (Instant::now(), std::thread::available_parallelism().map_or(1, usize::from))
    });
    CORE_COUNT.set(Some(cached));
    cached.1
}

/// Returns an exclusive pool of at least `threads` threads, or `None` if they cannot be started.
fn take_pool(threads: usize) -> Option<ThreadPool> {
    // Never block on the lock: after `fork`, its holder may not exist.
    let cached_pool = CACHED_POOL.try_lock().ok().and_then(|mut cached_pool| cached_pool.take());
    let reusable = cached_pool.and_then(|(owner_pid, pool)| {
        if owner_pid == std::process::id() {
            return Some(pool).filter(|pool| pool.current_num_threads() >= threads);
        }
        std::mem::forget(pool);
        None
    });
    reusable.or_else(|| ThreadPoolBuilder::new().num_threads(threads).build().ok())
}

/// Runs `work` on every item, with one thread per element of `states`.
///
/// The calling thread runs `caller_task`, then processes items with the first state and calls
/// `on_progress` periodically. Items must be short, because an error or an interrupt waits for
/// those in progress.
pub fn run_jobs<S: Send, T: Send>(
    states: &mut [S],
    items: impl Iterator<Item = T> + Send,
    work: impl Fn(&mut S, T) -> Result<()> + Sync,
    caller_task: impl FnOnce() -> Result<()>,
    mut on_progress: impl FnMut(&mut S) -> Result<()>,
) -> Result<()> {
    let worker_count =
        items.size_hint().1.map_or(states.len(), |item_count| item_count.clamp(1, states.len()));
    let (caller_state, pool_states) =
        states[..worker_count].split_first_mut().expect("there is at least one thread");
    let (items, failed, failure) = (Mutex::new(items), AtomicBool::new(false), OnceLock::new());
    let next = || {
        let item = lock(&items).next();
        item.filter(|_| !failed.load(Relaxed))
    };
    let record_error = |result: Result<()>| {
        if let Err(error) = result {
            failure.get_or_init(|| error);
            failed.store(true, Relaxed);
        }
    };
    let run_on_caller = || {
        caller_task()?;
        let mut last_check = Instant::now();
        while let Some(item) = next() {
            work(caller_state, item)?;
            if last_check.elapsed() > CHECK_INTERVAL {
                check_interrupt()?;
                on_progress(caller_state)?;
                last_check = Instant::now();
            }
        }
        Ok(())
    };
    // If no thread can be started, the calling thread does all the work, so that a save still
    // succeeds.
    let Some(pool) = (!pool_states.is_empty()).then(|| take_pool(pool_states.len())).flatten()
    else {
        return run_on_caller();
    };
    pool.in_place_scope(|scope| {
        for state in pool_states {
            scope.spawn(|_| {
                record_error(std::iter::from_fn(&next).try_for_each(|x| work(state, x)))
            });
        }
        record_error(run_on_caller());
    });
    if let Ok(mut cached_pool) = CACHED_POOL.try_lock() {
        *cached_pool = Some((std::process::id(), pool));
    }
    failure.into_inner().map_or(Ok(()), Err)
}
