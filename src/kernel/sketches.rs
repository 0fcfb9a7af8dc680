//! Vectors quantized to two bits per component, for fast approximate dot products with a query.

use fearless_simd::prelude::*;
use fearless_simd::u8x16;

use super::math::ROUNDING_BIAS;
use super::simd::vectorized;
use super::{dot, squared_norm};
use crate::error::Result;
use crate::sys::parallel;

/// Vectors in a panel.
const PANEL_WIDTH: usize = 64;
/// The values of the four codes, in units of the vector's root mean square.
const LEVELS: [f32; 4] = [-1.5, -0.5, 0.5, 1.5];
/// The largest table entry, chosen so that the sum of four fits in a byte.
const MAX_TABLE_ENTRY: f32 = 63.0;
/// The number of components whose table entries are summed in 8 bits before widening.
const COMPONENTS_PER_BYTE_SUM: usize = 8;

/// The codes of 64 vectors.
struct Panel {
    /// For every four components, a byte for each vector.
    codes: Vec<[u8; PANEL_WIDTH]>,
    /// The scale of each vector's levels.
    scales: [f32; PANEL_WIDTH],
    /// The standard error of each vector's dot product with a unit query.
    errors: [f32; PANEL_WIDTH],
}

/// The quantized vectors. They take a sixteenth of the memory of floats.
pub struct Sketches(Vec<Panel>);

/// For each pair of query components, its dot products with the 16 code pairs, quantized to bytes.
#[derive(Default)]
pub struct LookupTables(Vec<[u8; 16]>);

impl Panel {
    fn set(&mut self, lane: usize, vector: &[f32], levels: &mut Vec<f32>) {
        let norm_squared = squared_norm(vector);
        let unit = (norm_squared / vector.len() as f32).sqrt();
        let code = |x: f32| u8::from(x > -unit) + u8::from(x > 0.0) + u8::from(x > unit);
        for (codes, components) in self.codes.iter_mut().zip(vector.chunks(4)) {
            codes[lane] = components.iter().rev().fold(0, |byte, &x| byte << 2 | code(x));
        }
        levels.clear();
        levels.extend(vector.iter().map(|&x| LEVELS[0] + f32::from(code(x))));
        // With this scale the error is orthogonal to the vector, so large dot products are not
        // shrunk.
        let scale = norm_squared / dot(levels, vector).max(f32::MIN_POSITIVE);
        let error = (scale * scale * squared_norm(levels) - norm_squared).max(0.0);
        (self.scales[lane], self.errors[lane]) = (scale, (error / vector.len() as f32).sqrt());
    }

    /// Returns the sum of each vector's table entries.
    #[inline(always)]
    fn look_up<S: Simd>(&self, simd: S, tables: &[[u8; 16]]) -> [u16; PANEL_WIDTH] {
        let (mut sums, lanes) = ([0; PANEL_WIDTH], S::u8s::LEN);
        for (first, sums) in (0..).step_by(lanes).zip(sums.chunks_exact_mut(lanes)) {
            let (mut low, mut high) = S::u8s::splat(simd, 0).widen();
            let groups = self.codes.as_chunks::<{ COMPONENTS_PER_BYTE_SUM / 4 }>().0.iter();
            for (codes, tables) in
                groups.zip(tables.as_chunks::<{ COMPONENTS_PER_BYTE_SUM / 2 }>().0)
            {
                let mut byte_sums = S::u8s::splat(simd, 0);
                for (i, table) in tables.iter().enumerate() {
                    let codes = S::u8s::from_slice(simd, &codes[i / 2][first..first + lanes]);
                    let pairs = if i % 2 == 0 { codes & 15 } else { codes >> 4 };
                    let table = S::u8s::block_splat(u8x16::load_array_ref(simd, table));
                    byte_sums += table.swizzle_dyn_within_blocks(pairs);
                }
                let wide = byte_sums.widen();
                (low, high) = (low + wide.0, high + wide.1);
            }
            low.store_slice(&mut sums[..lanes / 2]);
            high.store_slice(&mut sums[lanes / 2..]);
        }
        sums
    }
}

impl Sketches {
    /// The largest dimension whose table entries sum within 16 bits.
    pub const MAX_DIM: usize = 2048;

    /// Quantizes `len` vectors of `dim` components.
    pub fn new<'v>(
        len: usize,
        dim: usize,
        threads: usize,
        vector: impl Fn(usize) -> &'v [f32] + Sync,
    ) -> Result<Self> {
        let panels =
            parallel::map(threads, parallel::split_range(len, PANEL_WIDTH), |levels, ids| {
                let codes =
                    vec![[0; PANEL_WIDTH]; dim.next_multiple_of(COMPONENTS_PER_BYTE_SUM) / 4];
                let mut panel =
                    Panel { codes, scales: [0.0; PANEL_WIDTH], errors: [0.0; PANEL_WIDTH] };
                ids.enumerate().for_each(|(lane, id)| panel.set(lane, vector(id), levels));
                Ok(panel)
            });
        panels.map(Self)
    }

    /// Estimates the dot product of `query` with each vector, and its standard error. Both outputs
    /// must be padded to a multiple of 64.
    pub fn estimate(
        &self,
        query: &[f32],
        LookupTables(tables): &mut LookupTables,
        products: &mut [f32],
        errors: &mut [f32],
    ) {
        let pairs = query.chunks(2).map(|pair| [pair[0], *pair.get(1).unwrap_or(&0.0)]);
        let max_product =
            pairs.clone().map(|[a, b]| LEVELS[3] * (a.abs() + b.abs())).fold(1e-30, f32::max);
        let (step, length) = (2.0 * max_product / MAX_TABLE_ENTRY, squared_norm(query).sqrt());
        let offset = max_product * query.len().div_ceil(2) as f32;
        tables.clear();
        tables.resize(query.len().next_multiple_of(COMPONENTS_PER_BYTE_SUM) / 2, [0; 16]);
        vectorized!(simd => {
            for (table, [a, b]) in tables.iter_mut().zip(pairs) {
                for (codes, entry) in table.iter_mut().enumerate() {
                    let product = a * LEVELS[codes % 4] + b * LEVELS[codes / 4];
                    *entry = ((product + max_product) / step + ROUNDING_BIAS).to_bits() as u8;
                }
            }
            let outputs = products.as_chunks_mut::<PANEL_WIDTH>().0.iter_mut();
            let outputs = outputs.zip(errors.as_chunks_mut::<PANEL_WIDTH>().0);
            for (panel, (products, errors)) in self.0.iter().zip(outputs) {
                let sums = panel.look_up(simd, tables);
                for i in 0..PANEL_WIDTH {
                    products[i] = (f32::from(sums[i]) * step - offset) * panel.scales[i];
                    errors[i] = length * panel.errors[i];
                }
            }
        });
    }
}
