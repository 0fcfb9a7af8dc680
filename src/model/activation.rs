//! The part of a loss that prediction depends on.

use crate::options::LossKind;

/// The function that maps a classifier's logits to probabilities.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activation {
    /// The softmax over all labels.
    Softmax,
    /// The product of the sigmoids on a label's path in the Huffman tree.
    HierarchicalSoftmax,
    /// An independent sigmoid for each label, after the calibration's link.
    Sigmoid,
}

impl Activation {
    /// Returns the activation of a model that was trained with `loss`.
    #[inline]
    pub fn from_loss(loss: LossKind) -> Self {
        match loss {
            LossKind::Softmax => Self::Softmax,
            LossKind::Hs => Self::HierarchicalSoftmax,
            LossKind::Ova | LossKind::Ns => Self::Sigmoid,
        }
    }

    /// Whether the output rows belong to the inner nodes of a Huffman tree, instead of the labels.
    pub fn uses_tree(self) -> bool {
        self == Self::HierarchicalSoftmax
    }
}
