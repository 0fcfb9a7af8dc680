//! A subset of a model's labels, to sum their probabilities or to restrict prediction to them.

use super::Model;
use crate::error::{Result, ensure};
use crate::tree::Paths;

/// Distinct labels of one model.
pub struct LabelSubset {
    /// The label ids.
    pub labels: Vec<u32>,
    /// Under hierarchical softmax, the root path of each of the model's labels.
    pub paths: Option<Paths>,
}

impl LabelSubset {
    /// Fails if `labels` is empty or has an id that is out of range.
    pub fn new(model: &Model, labels: Vec<u32>) -> Result<Self> {
        let are_in_range = labels.iter().all(|&label| (label as usize) < model.dict.label_count());
        ensure!(
            are_in_range && !labels.is_empty(),
            Option,
            "specify at least one of the model's labels"
        );
        let paths = model.build_label_tree().map(|tree| tree.compute_paths());
        Ok(Self { labels, paths })
    }
}
