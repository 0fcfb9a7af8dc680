//! Product-quantized matrices: each subvector of a row is stored as the index of one of 256
//! centroids.

use std::ops::Range;

use crate::kernel::matrix::Matrix;
use crate::kernel::{SumMode, sum_rows};
use crate::sys::lazy::Lazy;

/// The number of centroids per subvector.
pub const CENTROID_COUNT: usize = 256;
/// A matrix of up to this many weights is decoded on first use. That makes prediction with
/// lid.176.ftz 2.4 times as fast.
const MAX_DECODED_WEIGHTS: usize = 16 << 20;

/// The centroids of every subvector.
pub struct Codebook {
    /// Columns in a row.
    pub dim: usize,
    /// Columns in a subvector. The last may have fewer.
    pub dsub: usize,
    /// `256 * dim` floats, ordered by subvector.
    pub centroids: Vec<f32>,
}

impl Codebook {
    /// Returns the column range of each subvector.
    pub fn subvectors(&self) -> impl ExactSizeIterator<Item = Range<usize>> + use<> {
        crate::sys::parallel::split_range(self.dim, self.dsub)
    }

    /// Returns the centroids of the subvector that covers `columns`.
    pub fn get_centroids(&self, columns: &Range<usize>) -> &[f32] {
        &self.centroids[CENTROID_COUNT * columns.start..CENTROID_COUNT * columns.end]
    }

    fn add_decoded(&self, codes: &[u8], scale: f32, out: &mut [f32]) {
        #[inline(always)]
        fn add(centroids: &[f32], dsub: usize, codes: &[u8], scale: f32, out: &mut [f32]) {
            for ((out, centroids), &code) in out
                .chunks_exact_mut(dsub)
                .zip(centroids.chunks_exact(CENTROID_COUNT * dsub))
                .zip(codes)
            {
                let centroid = &centroids[usize::from(code) * dsub..][..dsub];
                out.iter_mut().zip(centroid).for_each(|(out, value)| *out += scale * value);
            }
        }

        let (full_subvectors, last) = out[..self.dim].split_at_mut(self.dim - self.dim % self.dsub);
        // The default `dsub`, as a constant, lets the inner loop unroll.
        match self.dsub {
            2 => add(&self.centroids, 2, codes, scale, full_subvectors),
            dsub => add(&self.centroids, dsub, codes, scale, full_subvectors),
        }
        if !last.is_empty() {
            add(
                &self.centroids[CENTROID_COUNT * full_subvectors.len()..],
                last.len(),
                &codes[codes.len() - 1..],
                scale,
                last,
            );
        }
    }
}

/// A product-quantized matrix.
pub struct PqMatrix {
    /// The centroids that `codes` index.
    pub codebook: Codebook,
    /// One code per subvector of each row.
    pub codes: Vec<u8>,
}

/// A quantized matrix, whose row norms may be quantized separately.
pub struct QuantizedMatrix {
    /// The rows, scaled to unit length if there are `norms`.
    pub vectors: PqMatrix,
    /// The norm of each row, as a matrix of one column.
    pub norms: Option<PqMatrix>,
    decoded: Lazy<Option<Matrix>>,
}

impl QuantizedMatrix {
    /// Creates a matrix that is not decoded yet.
    pub fn new(vectors: PqMatrix, norms: Option<PqMatrix>) -> Self {
        Self { vectors, norms, decoded: Lazy::new() }
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        let PqMatrix { codebook, codes } = &self.vectors;
        (codes.len() / codebook.subvectors().len(), codebook.dim)
    }

    fn add_row(&self, row: usize, scale: f32, out: &mut [f32]) {
        let PqMatrix { codebook, codes } = &self.vectors;
        let norm = self
            .norms
            .as_ref()
            .map_or(1.0, |norms| norms.codebook.centroids[usize::from(norms.codes[row])]);
        let subvector_count = codebook.dim.div_ceil(codebook.dsub);
        codebook.add_decoded(&codes[row * subvector_count..][..subvector_count], scale * norm, out);
    }

    /// Decodes one row into `out`.
    pub fn copy_row(&self, row: usize, out: &mut [f32]) {
        out.fill(0.0);
        self.add_row(row, 1.0, out);
    }

    /// Sets the padded `out` to `scale` times the sum of these rows.
    #[inline]
    pub fn sum_rows(&self, rows: &[u32], scale: f32, out: &mut [f32]) {
        let decode = || {
            let (count, dim) = self.shape();
            let mut matrix =
                (count * dim <= MAX_DECODED_WEIGHTS).then(|| Matrix::zeros(count, dim).ok())??;
            (0..count).for_each(|row| self.add_row(row, 1.0, matrix.padded_row_mut(row)));
            Some(matrix)
        };
        if let Some(matrix) = self.decoded.get_or_init(decode) {
            return sum_rows(matrix.view(), rows, SumMode::PrefetchAhead(rows), scale, out);
        }
        out.fill(0.0);
        rows.iter().for_each(|&row| self.add_row(row as usize, scale, out));
    }
}
