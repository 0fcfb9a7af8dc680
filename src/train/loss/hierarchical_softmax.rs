//! Hierarchical softmax: a binary classifier at each inner node of a Huffman tree.

use super::label_prior::LabelPrior;
use super::{Loss, OutputBatch, Scoring, StepTargets};
use crate::sys::Random;
use crate::tree::{Paths, Tree};

/// The binary cross-entropy of each branch on the path from the root to the target.
pub struct HierarchicalSoftmax {
    paths: Paths,
}

impl HierarchicalSoftmax {
    pub fn new(counts: &[i64]) -> Self {
        Self { paths: Tree::new(counts).compute_paths() }
    }
}

impl Loss for HierarchicalSoftmax {
    fn select_outputs(&self, step: StepTargets, _: &mut Random, batch: &mut OutputBatch) {
        for &id in step.ids {
            self.paths.append_path(id, &mut batch.rows, &mut batch.targets);
        }
    }

    /// An inner node's bias is the log-odds of its right subtree.
    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32> {
        let (mut node_weights, mut logits) = (prior.label_weights.to_vec(), Vec::new());
        for children in Tree::new(prior.counts).children() {
            let [left, right] = children.map(|child| node_weights[child as usize]);
            node_weights.push(left + right);
            logits.push(prior.compute_smoothed_log(right) - prior.compute_smoothed_log(left));
        }
        // The output matrix has one row more than the tree has inner nodes.
        logits.push(0.0);
        logits
    }

    fn scoring(&self) -> Scoring {
        Scoring::PerTarget
    }

    fn estimate_scored_rows(&self) -> usize {
        10
    }

    fn get_tree_paths(&self) -> Option<&Paths> {
        Some(&self.paths)
    }
}
