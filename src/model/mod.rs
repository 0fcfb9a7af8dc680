//! A trained model. It is immutable, so any number of threads may use it.

pub mod activation;
pub mod appendix;
pub mod calibration;
pub mod codebook;
pub mod hidden;
mod in_scope;
mod index;
pub mod label_subset;
#[cfg(feature = "full")]
pub mod metrics;
pub mod predict;
mod prepared_scope;
pub mod scope;
pub mod scored;
pub mod scorer;
pub mod spans;
pub mod spread;
#[cfg(feature = "full")]
pub mod surface_forms;
pub mod vectors;
mod viterbi;
pub mod weights;
mod word_cache;
mod word_table;

use std::sync::Arc;

use self::activation::Activation;
use self::appendix::Appendix;
use self::scorer::Scorer;
use self::weights::Weights;
use crate::dict::Dictionary;
use crate::error::{Result, ensure};
use crate::features::Features;
use crate::kernel::Panels;
use crate::options::{MAX_DIM, Options};
use crate::sys::lazy::Lazy;
use crate::tree::Tree;

/// Options, a dictionary and two matrices.
pub struct Model {
    /// The training options. Those that the file does not record have their default values.
    pub options: Options,
    pub(crate) dict: Arc<Dictionary>,
    /// A row for each word, then for each n-gram bucket. Both matrices have the values that the
    /// model's file has, so they include the bias; see `format/bias.rs`.
    pub(crate) input: Weights,
    /// A row for each target.
    pub(crate) output: Weights,
    pub(crate) appendix: Appendix,
    scorer: Lazy<Scorer>,
    /// The word vectors at unit length, for nearest-neighbor search.
    unit_vectors: Lazy<Panels>,
}

impl Model {
    /// Returns the numeric value of each label, or `None` if any label is not a number.
    pub fn label_values(&self) -> Option<Vec<f64>> {
        (0..self.dict.label_count())
            .map(|label| {
                crate::text::labels::parse_label_value(self.dict.label(label), &self.options.label)
            })
            .collect()
    }

    /// Assembles a model. The shapes of the parts must agree.
    pub(crate) fn new(
        options: Options,
        dict: Arc<Dictionary>,
        input: Weights,
        output: Weights,
        appendix: Appendix,
    ) -> Self {
        Self {
            options,
            dict,
            input,
            output,
            appendix,
            scorer: Lazy::new(),
            unit_vectors: Lazy::new(),
        }
    }

    /// Returns the model's feature extractor.
    #[inline]
    pub(crate) fn features(&self) -> Features<'_> {
        Features::new(&self.dict, &self.options)
    }

    /// Returns the number of training examples with `label`, which is 0 for an unknown label.
    #[cfg(feature = "full")]
    pub(crate) fn get_label_count(&self, label: &[u8]) -> i64 {
        let Some(id) = self.dict.label_id(label) else { return 0 };
        let count = self.appendix.label_counts.get(id as usize);
        count.map_or(self.dict.target_counts(true)[id as usize], |&count| count).max(0)
    }

    /// Builds the Huffman tree, if the classifier's activation uses one.
    pub(crate) fn build_label_tree(&self) -> Option<Tree> {
        let uses_tree = Activation::from_loss(self.options.loss).uses_tree();
        uses_tree.then(|| Tree::new(self.dict.target_counts(true)))
    }

    /// Returns a copy with other matrices, which may have another `dim`.
    pub(crate) fn with_matrices(&self, input: Weights, output: Weights) -> Result<Self> {
        let (shapes, dim) = ([input.shape(), output.shape()], input.shape().1);
        let expected_rows = [self.input.shape().0, self.output.shape().0];
        ensure!(
            shapes == expected_rows.map(|rows| (rows, dim)) && (1..=MAX_DIM).contains(&dim),
            Option,
            "the matrices must have {} and {} rows and the same number of columns, not the shapes {:?} and {:?}",
            expected_rows[0],
            expected_rows[1],
            shapes[0],
            shapes[1]
        );
        let mut appendix = self.appendix.clone();
        appendix.bias_offset.take_if(|row| row.len() != dim);
        Ok(Self::new(
            Options { dim, ..self.options.clone() },
            self.dict.clone(),
            input,
            output,
            appendix,
        ))
    }

    /// Fails unless the model is a classifier with at least one label.
    pub(crate) fn ensure_supervised(&self) -> Result<()> {
        ensure!(
            self.options.is_supervised(),
            Option,
            "Model needs to be supervised for prediction!"
        );
        ensure!(self.dict.label_count() > 0, Option, "the model has no labels to predict");
        Ok(())
    }
}
