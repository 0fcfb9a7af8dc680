//! A classifier's weights, prepared for prediction.

use super::calibration::Calibration;
use super::index::LabelIndex;
use super::prepared_scope::PreparedScope;
use super::spread::SpreadScale;
use super::weights::Weights;
use super::word_cache::WordVectorCache;
use crate::error::{Error, Result};
use crate::features::Features;
use crate::kernel::matrix::Matrix;
use crate::kernel::{MAX_MAGNITUDE, Panels};
use crate::tree::Tree;

/// The matrices are folded if that shrinks the input matrix by at least this factor, so that the
/// copy takes little memory. Folding makes prediction on imdb 1.8 times as fast.
const MIN_FOLD_RATIO: usize = 16;
/// Up to this many weights, scoring all nodes of a tree with SIMD is faster than scoring them on
/// demand: 1.4 times for lid.176.ftz at k=5.
const MAX_DENSE_TREE_WEIGHTS: usize = 8192;
/// The error for a model whose weights contain NaN or infinity.
pub const NON_FINITE_WEIGHTS: Error = Error::NotFinite("The model's weights are not all finite.");

/// The data structures that prediction reads.
pub struct Scorer {
    pub input: Weights,
    pub word_cache: Option<WordVectorCache>,
    /// The output matrix, if every text is scored against all of its rows.
    pub panels: Option<Panels>,
    /// Set if there are very many labels and approximate scores are allowed.
    pub index: Option<LabelIndex>,
    /// For hierarchical softmax, the tree and the rows of its inner nodes.
    pub tree: Option<(Tree, Matrix)>,
    pub scope: Option<PreparedScope>,
    pub spread_scale: Option<SpreadScale>,
}

/// Whether prediction should use folded matrices, given the shape of `output`.
pub fn should_fold(output: &Weights) -> bool {
    output.shape().0 * MIN_FOLD_RATIO <= output.shape().1
}

impl Scorer {
    /// Prepares the matrices. A model without a `calibration` is from fastText or portable, and
    /// must be scored exactly, so it gets no index.
    pub fn new(
        features: Features,
        input: &Weights,
        output: &Weights,
        tree: Option<Tree>,
        calibration: Option<&Calibration>,
        threads: usize,
    ) -> Result<Self> {
        let (labels, output_rows) = (output.shape().0, output.to_matrix(threads)?);
        // Logits are linear in the input rows, so `input × outputᵀ` has them as its columns.
        let (input, output) = if should_fold(output) {
            (input.multiply_by_transpose(&output_rows, threads)?, Matrix::identity(labels)?)
        } else {
            (input.clone(), output_rows)
        };
        if !output.is_within(MAX_MAGNITUDE, threads)? {
            return Err(NON_FINITE_WEIGHTS);
        }
        let panels = (tree.is_none() || labels * output.shape().1 <= MAX_DENSE_TREE_WEIGHTS)
            .then(|| Panels::from_rows(&output, labels, threads))
            .transpose()?;
        let calibration = calibration.filter(|_| tree.is_none());
        let index = if calibration.is_some() { LabelIndex::new(&output, threads)? } else { None };
        let spread_exponent = calibration.and_then(|calibration| calibration.spread_exponent);
        Ok(Self {
            word_cache: WordVectorCache::new(features, &input)?,
            input,
            panels,
            index,
            spread_scale: spread_exponent.map(|exponent| SpreadScale::new(exponent, &output)),
            tree: tree.map(|tree| (tree, output)),
            scope: None,
        })
    }
}
