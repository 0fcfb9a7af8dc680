//! Attributes a label's logit to the features of a text.

pub mod words;

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::features::FeatureKind;
use crate::format::bias::DecodedModel;
use crate::kernel::{add_scaled, dot};
use crate::model::Model;
use crate::model::calibration::TextScale;
use crate::model::label_subset::LabelSubset;
use crate::model::predict::{PredictionScratch, Predictor};
use crate::model::scored::ScoreKind;

/// The contribution of one occurrence of a feature to a logit.
#[derive(Serialize)]
pub struct Contribution {
    /// The feature's text.
    pub feature: String,
    pub kind: FeatureKind,
    /// The feature's byte range in the text, which is empty for `</s>`.
    pub start: usize,
    pub end: usize,
    /// The amount added to the logit.
    pub value: f32,
}

/// Returns the vector whose dot product with the hidden vector is the logit of the only label in
/// `subset`. Under hierarchical softmax, that is the sum of the branch logits on the label's path.
fn compute_label_vector(model: &Model, subset: &LabelSubset) -> Vec<f32> {
    let (label, mut label_vector) = (subset.labels[0], vec![0.0; model.options.dim]);
    let Some(paths) = &subset.paths else {
        model.output.copy_row(label as usize, &mut label_vector);
        return label_vector;
    };
    let ((nodes, branches), mut row) = (paths.get_path(label), vec![0.0; model.options.dim]);
    for (&node, branch) in nodes.iter().zip(branches) {
        model.output.copy_row(node as usize, &mut row);
        add_scaled(&mut label_vector, 2.0 * branch - 1.0, &row);
    }
    label_vector
}

/// Returns one contribution for each feature of `text`. They sum to the logit of `label`, and that
/// of `</s>` includes the bias.
pub fn explain_label(model: &Model, text: &[u8], label: u32) -> Result<Vec<Contribution>> {
    model.ensure_supervised()?;
    let label_count = model.dict.label_count();
    ensure!(
        (label as usize) < label_count,
        Option,
        "label id {label} is out of range: the model has {label_count} labels"
    );
    let (features, subset) =
        (model.features().list_named_features(text)?, LabelSubset::new(model, vec![label])?);
    let (appendix, label_vector) = (&model.appendix, compute_label_vector(model, &subset));
    let mut text_scale = appendix.get_text_scale(features.len());
    let (predictor, mut weight, mut calibrated_logit) = (Predictor::new(model, 1)?, 1.0, 0.0);
    let texts = [Some(text)].into_iter();
    predictor.for_each_scored(texts, usize::MAX, &mut PredictionScratch::default(), |scored| {
        (weight, text_scale) = (scored.logit_weight, scored.scale);
        calibrated_logit = scored.compute_score(&ScoreKind::Logit(&subset)) as f32;
    })?;
    let decoded = DecodedModel::new(model);
    let feature_ids = Vec::from_iter(features.iter().map(|feature| feature.id));
    let eos_ids = Vec::from_iter(model.dict.eos_id());
    let prior = appendix.get_text_scale(1).factor * decoded.compute_bias(&label_vector, &eos_ids);
    let TextScale { feature_count, factor, offset } = text_scale;
    let (scale, constant) = (weight * factor, weight * offset + (1.0 - weight) * prior);
    let bias = scale * decoded.compute_bias(&label_vector, &feature_ids) + constant;
    let mut row = vec![0.0; model.options.dim];
    let contributions = features.into_iter().map(|feature| {
        decoded.copy_input_row(feature.id, &mut row);
        Contribution {
            feature: String::from_utf8_lossy(&feature.name).into(),
            kind: feature.kind,
            start: feature.span.start,
            end: feature.span.end,
            value: scale / feature_count * dot(&row, &label_vector),
        }
    });
    let mut contributions: Vec<Contribution> = contributions.collect();
    let eos_index = feature_ids.iter().position(|&id| Some(id) == model.dict.eos_id());
    eos_index.inspect(|&index| contributions[index].value += bias);
    let Some(calibration) = appendix.calibration.as_ref().filter(|x| !x.links.is_empty()) else {
        return Ok(contributions);
    };

    // The link is nonlinear. The contributions are multiplied by its secant slope between the bias
    // and the logit, and `</s>` takes the remainder.
    let logit: f32 = contributions.iter().map(|contribution| contribution.value).sum();
    let mut link = calibration.get_link(feature_count);
    link.shrinkage = 1.0 - weight;
    let calibrated_bias = link.apply(bias);
    let slope = if (logit - bias).abs() > 1e-4 {
        (calibrated_logit - calibrated_bias) / (logit - bias)
    } else {
        1.0
    };
    contributions.iter_mut().for_each(|contribution| contribution.value *= slope);
    eos_index.inspect(|&index| contributions[index].value += calibrated_logit - slope * logit);
    Ok(contributions)
}
