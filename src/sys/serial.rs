//! The interface of `pool.rs` for the inference-only build, which runs on the calling thread.

use crate::error::Result;

/// Returns 1, whatever is requested.
pub fn thread_count(_requested: usize) -> usize {
    1
}

/// Runs `caller_task`, then `work` on every item with the first of `states`.
pub fn run_jobs<S, T>(
    states: &mut [S],
    mut items: impl Iterator<Item = T>,
    work: impl Fn(&mut S, T) -> Result<()>,
    caller_task: impl FnOnce() -> Result<()>,
    _on_progress: impl FnMut(&mut S) -> Result<()>,
) -> Result<()> {
    caller_task()?;
    items.try_for_each(|item| work(&mut states[0], item))
}
