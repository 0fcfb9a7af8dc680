//! SIMD dispatch, and helpers that several kernels use.
//!
//! CPU features are detected once. Each kernel processes a whole list of rows or scores, which
//! amortizes the dispatch.

use std::sync::LazyLock;

use fearless_simd::{Level, prelude::*, u32x16};

/// The number of floats in the widest vector. Kernel buffers are padded to a multiple of it.
pub const LANES: usize = 16;

/// `len` rounded up to whole vectors.
pub fn padded(len: usize) -> usize {
    len.next_multiple_of(LANES)
}

/// Writes the lanes selected by `mask` to the start of `out`, and returns their number. `out` must
/// have at least sixteen elements.
#[inline(always)]
pub(crate) fn compress_lanes<S: Simd>(
    simd: S,
    values: u32x16<S>,
    mask: u64,
    out: &mut [u32],
) -> usize {
    // One store per native vector is faster than concatenating the vectors first.
    let (out, lanes, mut kept) = (&mut out[..LANES], S::u32s::LEN, 0);
    for first in (0..LANES).step_by(lanes) {
        let part = S::u32s::from_slice(simd, &values.as_slice()[first..first + lanes]);
        let mask = mask >> first & ((1 << lanes) - 1);
        part.compress(SimdMask::from_bitmask(simd, mask)).store_slice(&mut out[kept..kept + lanes]);
        kept += mask.count_ones() as usize;
    }
    kept
}

/// Removes the values that are at least `limit`, without branching on each.
pub(crate) fn retain_below(values: &mut Vec<u32>, limit: u32) {
    let len = values.len();
    values.extend([limit; LANES]);
    let part = &mut values[..];
    let kept = vectorized!(simd => {
        let mut kept = 0;
        for first in (0..len).step_by(LANES) {
            let vector = u32x16::from_slice(simd, &part[first..first + LANES]);
            kept += compress_lanes(simd, vector, vector.simd_lt(limit).to_bitmask(), &mut part[kept..]);
        }
        kept
    });
    values.truncate(kept);
}

/// Appends `from[..len]`. Copying whole vectors and truncating is faster than a variable-length
/// copy.
#[inline(always)]
pub(crate) fn append_prefix<T: Copy>(to: &mut Vec<T>, from: &[T], len: usize) {
    let end = to.len() + len;
    match from.first_chunk::<{ 2 * LANES }>() {
        Some(&vectors) if len <= 2 * LANES => to.extend(vectors),
        _ => append_slice(to, &from[..len]),
    }
    to.truncate(end);
}

/// If this were inlined, the compiler would merge it with the fixed-length case.
#[inline(never)]
fn append_slice<T: Copy>(to: &mut Vec<T>, from: &[T]) {
    to.extend_from_slice(from);
}

/// Returns the instruction sets that the CPU supports, widest first, with their names.
pub(super) fn list_levels() -> Vec<(&'static str, Level)> {
    #[cfg_attr(target_arch = "wasm32", allow(unused))]
    let best = Level::new();
    let mut levels = Vec::new();
    #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
    {
        levels.extend(best.as_avx512().map(|simd| ("avx512", Level::Avx512(simd))));
        levels.extend(best.as_avx2().map(|simd| ("avx2", Level::Avx2(simd))));
        levels.extend(best.as_sse4_2().map(|simd| ("sse4.2", Level::Sse4_2(simd))));
    }
    #[cfg(target_arch = "aarch64")]
    levels.extend(best.as_neon().map(|simd| ("neon", Level::Neon(simd))));
    levels.push(("baseline", Level::baseline()));
    levels
}

#[cfg(test)]
thread_local! {
    /// Overrides the instruction set for the test on this thread.
    pub(super) static FORCED_LEVEL: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

static SELECTED_LEVEL: LazyLock<(&str, Level)> = LazyLock::new(|| {
    let (levels, requested) = (list_levels(), std::env::var("FTRS_SIMD").unwrap_or_default());
    *levels.iter().find(|(name, _)| *name == requested).unwrap_or(&levels[0])
});

/// The name of the instruction set in use: the best, unless `FTRS_SIMD` names another.
pub fn level_name() -> &'static str {
    SELECTED_LEVEL.0
}

#[inline(always)]
pub(crate) fn level() -> Level {
    #[cfg(test)]
    if let Some(level) = FORCED_LEVEL.get() {
        return level;
    }
    SELECTED_LEVEL.1
}

/// Compiles an expression for each instruction set. The functions that it calls must be inlined.
macro_rules! vectorized {
    ($simd:pat => $body:expr) => {
        fearless_simd::dispatch!($crate::kernel::simd::level(), $simd => $body)
    };
}
pub(crate) use vectorized;
