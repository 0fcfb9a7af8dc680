//! Queries and hints to the operating system about memory.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

use crate::error::{Error, Result};

/// The size of a transparent huge page.
pub const HUGE_PAGE: usize = 2 << 20;
/// Querying the system costs more than an allocation below this size.
const MIN_CHECKED_BYTES: usize = 64 << 20;

/// Returns the error for a failed allocation of `bytes` bytes. `advice` ends the message.
pub fn create_memory_error(bytes: usize, advice: &str) -> Error {
    let (required_mb, available_mb) = (bytes >> 20, available_bytes() >> 20);
    Error::Memory(format!(
        "{required_mb} MB of memory is needed at once, and {available_mb} MB is available. {advice}"
    ))
}

/// Fails unless `bytes` more bytes can be allocated. `advice` ends the error message.
pub fn ensure_available(bytes: usize, advice: &str) -> Result<()> {
    if bytes >= MIN_CHECKED_BYTES && bytes > available_bytes() {
        return Err(create_memory_error(bytes, advice));
    }
    Ok(())
}

/// Returns freed heap memory to the system before a large allocation of `len` bytes. glibc would
/// otherwise retain the memory that reading the corpus used.
pub fn trim_heap(len: usize) {
    if len >= MIN_CHECKED_BYTES {
        // SAFETY: it has no preconditions, and touches only memory that is free.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

/// Returns the free bytes of the machine or the cgroup, and the process's virtual memory size.
fn query_system() -> Option<(u64, u64)> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().with_memory(),
    );
    let process = system.process(pid);
    let cgroup = process.and_then(Process::cgroup_limits);
    let in_cgroup =
        cgroup.map_or(u64::MAX, |cgroup| cgroup.total_memory.saturating_sub(cgroup.rss));
    let free_bytes = in_cgroup.min(system.available_memory() + system.free_swap());
    (system.total_memory() > 0).then_some((free_bytes, process.map_or(0, Process::virtual_memory)))
}

/// Returns the bytes that this process can still allocate, within its cgroup and resource limits.
#[cfg_attr(not(unix), allow(unused_mut, unused_variables))]
pub fn available_bytes() -> usize {
    let (mut free_bytes, virtual_bytes) = query_system().unwrap_or((u64::MAX, 0));
    #[cfg(unix)]
    {
        use rustix::process::{Resource, getrlimit};
        let get_limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
        let address_space = get_limit(Resource::As).saturating_sub(virtual_bytes);
        free_bytes = free_bytes.min(address_space).min(get_limit(Resource::Data));
    }
    usize::try_from(free_bytes).unwrap_or(usize::MAX)
}

/// Requests huge pages for a new `slice` that will be accessed randomly, to reduce TLB misses.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn prefer_huge_pages<T>(slice: &[T]) {
    #[cfg(target_os = "linux")]
    {
        let range = slice.as_ptr_range();
        let (start, end) = (range.start.addr().next_multiple_of(HUGE_PAGE), range.end.addr());
        if start + HUGE_PAGE <= end {
            let (first, len) =
                (range.start.with_addr(start), (end - start) / HUGE_PAGE * HUGE_PAGE);
            // SAFETY: the pages lie within `slice`, and the advice does not change their contents.
            unsafe { libc::madvise(first.cast_mut().cast(), len, libc::MADV_HUGEPAGE) };
        }
    }
}
