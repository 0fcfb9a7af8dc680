//! The parts of a scope model that depend on the classifier's labels and weights.

use super::appendix::Appendix;
use super::hidden::HiddenScratch;
use super::scope::{LabelGroup, ScopeModel};
use super::weights::Weights;
use crate::dict::hash;
use crate::error::Result;
use crate::features::Features;
use crate::kernel::{Panels, padded};

/// A scope model, prepared for prediction.
pub struct PreparedScope {
    pub model: ScopeModel,
    /// Indexed by label id.
    pub groups: Vec<LabelGroup>,
    /// The hidden vector and the logits of an empty text, which predicts the base rates.
    pub prior_hidden: Vec<f32>,
    pub prior_logits: Vec<f32>,
}

impl PreparedScope {
    /// Prepares the largest scope model of `appendix`, if it has any.
    pub fn new(
        appendix: &Appendix,
        features: Features,
        input: &Weights,
        output: Option<&Panels>,
    ) -> Result<Option<Self>> {
        let Some(model) = appendix.scope_models.first().cloned() else { return Ok(None) };
        let mut prior_hidden = vec![0.0; padded(input.shape().1)];
        let feature_count = HiddenScratch::default().compute_hidden(
            features,
            input,
            b"",
            true,
            &mut prior_hidden,
        )?;
        let factor = appendix.get_text_scale(feature_count).factor;
        prior_hidden.iter_mut().for_each(|value| *value *= factor);
        let (label_ids, mut prior_logits) = (0..features.dict.label_count(), Vec::new());
        output.inspect(|panels| panels.score(label_ids.clone(), &prior_hidden, &mut prior_logits));
        let groups = label_ids.map(|id| model.find_group(hash(features.dict.label(id)))).collect();
        Ok(Some(Self { model, groups, prior_hidden, prior_logits }))
    }
}
