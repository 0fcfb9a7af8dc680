//! One-vs-all: an independent binary classifier for each target.

use super::label_prior::LabelPrior;
use super::{Loss, OutputBatch, Scoring, StepOutputs, StepTargets};
use crate::kernel::apply_sigmoid;
use crate::sys::Random;

/// The binary cross-entropy of every output row's sigmoid.
pub struct OneVsAll {
    target_count: usize,
}

impl OneVsAll {
    pub fn new(target_count: usize) -> Self {
        Self { target_count }
    }
}

impl Loss for OneVsAll {
    fn select_outputs(&self, step: StepTargets, _: &mut Random, batch: &mut OutputBatch) {
        batch.push_positives(step);
    }

    fn compute_logit_gradients(&self, outputs: StepOutputs, logits: &mut [f32], len: usize) {
        apply_sigmoid(logits, len);
        outputs.subtract_from_dense(logits);
    }

    fn compute_bias(&self, prior: &LabelPrior) -> Vec<f32> {
        prior.compute_log_odds()
    }

    fn scoring(&self) -> Scoring {
        Scoring::Dense
    }

    fn estimate_scored_rows(&self) -> usize {
        self.target_count
    }

    fn is_multilabel(&self) -> bool {
        true
    }
}
