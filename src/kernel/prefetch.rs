//! Software prefetching. It does nothing on other architectures than x86-64 and AArch64.

#![cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(unused))]

use super::element::Element;
use super::matrix::MatrixView;

const CACHE_LINE_BYTES: usize = 64;
/// The prefetch distance. At 96, large models were 10% slower; 512 was no faster.
const PREFETCH_DISTANCE_LINES: usize = 256;

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // SAFETY: a prefetch never faults, and changes no register, flag or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Prefetches `element_count` elements from `start`.
#[inline(always)]
pub(super) fn prefetch_elements<C>(start: *const C, element_count: usize, to_write: bool) {
    let lines = (element_count * size_of::<C>()).div_ceil(CACHE_LINE_BYTES);
    if to_write {
        (0..lines).fold(start.cast(), |address, _| prefetch_to_write(address));
    } else {
        (0..lines).for_each(|line| prefetch(start.wrapping_byte_add(line * CACHE_LINE_BYTES)));
    }
}

/// Prefetches a cache line in exclusive state, which saves a coherence request before the write.
/// Returns the next line's address: the compiler would otherwise compute all of them first and
/// spill them.
#[inline(always)]
fn prefetch_to_write(mut address: *const u8) -> *const u8 {
    // SAFETY: a prefetch never faults, and changes no flag or memory. An x86-64 CPU without
    // PREFETCHW executes it as a no-op.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{0}]", "lea {0}, [{0} + 64]", inout(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{0}]", "add {0}, {0}, #64", inout(reg) address, options(nostack, readonly, preserves_flags));
    }
    address
}

/// Returns the number of rows of `bytes` bytes that span the prefetch distance.
#[inline]
pub(super) fn count_rows_in_flight(bytes: usize) -> usize {
    PREFETCH_DISTANCE_LINES.div_ceil(bytes.div_ceil(CACHE_LINE_BYTES))
}

/// Returns the prefetch distance for input rows in training, in rows. With 16-bit rows, doubling it
/// made training on langid 10% slower.
#[inline]
pub fn get_prefetch_distance(cols: usize) -> usize {
    2 * count_rows_in_flight(cols * size_of::<f32>())
}

/// Prefetches the rows with these `ids` for writing.
#[inline]
pub fn prefetch_rows<C: Element>(rows: MatrixView<C>, ids: &[u32]) {
    ids.iter().for_each(|&id| prefetch_elements(rows.prefetch_address(id), rows.cols(), true));
}
