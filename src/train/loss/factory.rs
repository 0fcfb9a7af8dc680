//! Chooses the loss.

use super::Loss;
use super::hierarchical_softmax::HierarchicalSoftmax;
use super::negative_sampling::NegativeSampling;
use super::one_vs_all::OneVsAll;
use super::sampled_softmax::{MAX_DENSE_LABELS, SampledSoftmax};
use super::softmax::Softmax;
use crate::error::Result;
use crate::options::{LossKind, Options};

/// Creates the loss that `options.loss` names, for targets with these `counts`. If `allows_sampling`,
/// sampled softmax replaces softmax and one-vs-all when the targets are numerous.
pub fn create_loss(
    options: &Options,
    counts: &[i64],
    allows_sampling: bool,
) -> Result<Box<dyn Loss>> {
    let is_sampled = allows_sampling && counts.len() > MAX_DENSE_LABELS;
    let label_noise = options.label_noise as f32;
    Ok(match options.loss {
        LossKind::Softmax if is_sampled => {
            Box::new(SampledSoftmax::multiclass(counts, label_noise))
        }
        LossKind::Ova if is_sampled => {
            Box::new(SampledSoftmax::multilabel(counts, options.portable))
        }
        LossKind::Softmax => Box::new(Softmax::new(counts, label_noise)),
        LossKind::Ova => Box::new(OneVsAll::new(counts.len())),
        LossKind::Hs => Box::new(HierarchicalSoftmax::new(counts)),
        LossKind::Ns => Box::new(NegativeSampling::new(counts, options.neg as usize)?),
    })
}

/// Whether the meaning of the output rows depends on the targets' counts, through a Huffman tree.
/// The dictionary needs this before the loss can be created from it.
pub fn uses_huffman_tree(options: &Options) -> bool {
    options.loss == LossKind::Hs
}
