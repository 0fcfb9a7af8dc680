//! A matrix layout for multiplying constant vectors by several queries at once.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use super::matrix::Matrix;
use super::simd::{padded, vectorized};
use crate::error::Result;
use crate::sys::memory::Buffer;
use crate::sys::parallel;

/// Vectors in a panel.
const PANEL_WIDTH: usize = 64;
/// Queries that share each load of a panel.
const QUERIES_PER_TILE: usize = 4;

/// Vectors stored column-major in panels of 64, so that scoring needs no horizontal sums.
///
/// A query's scores do not depend on the other queries in its batch.
pub struct Panels {
    floats: Buffer,
    len: usize,
    dim: usize,
}

impl Panels {
    /// Stores `len` vectors. `fetch` writes the vector with a given index into a padded buffer.
    pub fn new<Scratch: Default + Send>(
        len: usize,
        dim: usize,
        threads: usize,
        fetch: impl Fn(&mut Scratch, usize, &mut [f32]) + Sync,
    ) -> Result<Self> {
        const VECTORS_PER_JOB: usize = 16 * PANEL_WIDTH;
        let mut floats =
            Buffer::zeroed(len.next_multiple_of(PANEL_WIDTH) * dim * size_of::<f32>())?;
        let parts = cast_slice_mut::<u8, f32>(floats.as_mut()).chunks_mut(VECTORS_PER_JOB * dim);
        let jobs = parts.zip(parallel::split_range(len, VECTORS_PER_JOB));
        parallel::for_each(threads, jobs, |scratch, (part, ids)| {
            let mut vector = vec![0.0; padded(dim)];
            for (i, id) in ids.enumerate() {
                fetch(scratch, id, &mut vector);
                let column = part[i / PANEL_WIDTH * PANEL_WIDTH * dim + i % PANEL_WIDTH..]
                    .iter_mut()
                    .step_by(PANEL_WIDTH);
                column.zip(&vector[..dim]).for_each(|(to, &from)| *to = from);
            }
            Ok(())
        })?;
        Ok(Self { floats, len, dim })
    }

    /// Stores the first `len` rows of `matrix`.
    pub fn from_rows(matrix: &Matrix, len: usize, threads: usize) -> Result<Self> {
        Self::new(len, matrix.shape().1, threads, |(), row, out| matrix.copy_row(row, out))
    }

    /// The number of vectors.
    pub fn count(&self) -> usize {
        self.len
    }

    /// The padded length of one query's scores for `vectors` vectors.
    pub fn stride(vectors: usize) -> usize {
        vectors.next_multiple_of(PANEL_WIDTH)
    }

    /// Scores padded `queries` against the vectors in `range`, which starts at a multiple of 64.
    /// `out` gets one [stride](Self::stride) of scores for each query, with arbitrary padding.
    pub fn score(&self, range: Range<usize>, queries: &[f32], out: &mut Vec<f32>) {
        let (dim, stride) = (self.dim, Self::stride(range.len()));
        out.resize(queries.len() / padded(dim) * stride, 0.0);
        let floats: &[f32] = &cast_slice(self.floats.as_ref())[range.start * dim..][..stride * dim];
        vectorized!(simd => score_panels(simd, floats, dim, queries, out, range.len()));
    }
}

#[inline(always)]
fn score_panels<S: Simd>(
    simd: S,
    floats: &[f32],
    dim: usize,
    queries: &[f32],
    out: &mut [f32],
    vector_count: usize,
) {
    let (count, stride) = (queries.len() / padded(dim), Panels::stride(vector_count));
    for (panel_index, panel) in floats.chunks_exact(PANEL_WIDTH * dim).enumerate() {
        let panel = (panel, PANEL_WIDTH.min(vector_count - panel_index * PANEL_WIDTH));
        let mut done = 0;
        while done < count {
            let queries = &queries[done * padded(dim)..];
            let out = &mut out[done * stride + panel_index * PANEL_WIDTH..];
            done += if count - done < QUERIES_PER_TILE && S::f32s::LEN <= 8 && panel.1 > 32 {
                // Eight sums hide the latency of a multiply-add.
                score_tile::<S, 1, 8>(simd, panel, queries, out, stride)
            } else if count - done < QUERIES_PER_TILE {
                score_tile::<S, 1, 4>(simd, panel, queries, out, stride)
            } else if S::f32s::LEN == 16 {
                score_tile::<S, QUERIES_PER_TILE, 4>(simd, panel, queries, out, stride)
            } else {
                // Narrower instruction sets have fewer registers.
                score_tile::<S, QUERIES_PER_TILE, 2>(simd, panel, queries, out, stride)
            };
        }
    }
}

/// Scores `Q` queries against the first `width` vectors of a panel, with `N` SIMD accumulators per query. Returns `Q`.
#[inline(always)]
fn score_tile<S: Simd, const Q: usize, const N: usize>(
    simd: S,
    (panel, width): (&[f32], usize),
    queries: &[f32],
    out: &mut [f32],
    stride: usize,
) -> usize {
    let (lanes, components) = (S::f32s::LEN, panel.as_chunks::<PANEL_WIDTH>().0);
    let dim = components.len();
    let queries: [&[f32]; Q] = std::array::from_fn(|q| &queries[q * padded(dim)..][..dim]);
    for first in (0..width).step_by(N * lanes) {
        let mut sums = [[S::f32s::splat(simd, 0.0); N]; Q];
        for (k, component) in components.iter().enumerate() {
            for (sums, query) in sums.iter_mut().zip(queries) {
                let factor = S::f32s::splat(simd, query[k]);
                for (n, sum) in sums.iter_mut().enumerate() {
                    let part = S::f32s::from_slice(simd, &component[first + n * lanes..][..lanes]);
                    *sum = part.mul_add(factor, *sum);
                }
            }
        }
        for (q, sums) in sums.iter().enumerate() {
            for (n, sum) in sums.iter().enumerate() {
                sum.store_slice(&mut out[q * stride + first + n * lanes..][..lanes]);
            }
        }
    }
    Q
}
