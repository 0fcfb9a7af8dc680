//! The JSON form of a prediction, which the HTTP server and `ftrs predict --json` share.

use serde::Serialize;

use crate::error::Result;
use crate::kernel::top_k::Candidate;
use crate::model::predict::{PredictionScratch, Predictor, Query};
use crate::model::scored::ScoredText;

/// Appends `value` as JSON. A float that is not finite becomes `null`.
pub fn push_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value)
        .expect("the keys are strings, and writing to memory succeeds");
}

/// Appends `items` as a JSON array.
fn push_array(out: &mut Vec<u8>, items: impl Iterator<Item: Serialize>) {
    use serde::Serializer;
    serde_json::Serializer::new(out).collect_seq(items).expect("writing to memory succeeds");
}

/// Appends one JSON object for each of `texts`, followed by `terminator`. Calls `observe` with each
/// text's labels and its in-scope score.
pub fn push_predictions(
    out: &mut Vec<u8>,
    predictor: Predictor,
    texts: &[&[u8]],
    query: Query,
    terminator: u8,
    scratch: &mut PredictionScratch,
    mut observe: impl FnMut(&[Candidate], Option<f32>),
) -> Result<()> {
    let model = predictor.model;
    let mut label_values = model.options.regression.then(|| model.label_values()).flatten();
    if let (Some(values), Some(subset)) = (&mut label_values, predictor.only) {
        // The probabilities are then those of `subset.labels`, in that order.
        *values = subset.labels.iter().map(|&label_id| values[label_id as usize]).collect();
    }
    // An expected value needs the exact probability of every label.
    let exact_count = if label_values.is_some() { usize::MAX } else { query.k };
    let (mut candidates, mut result) = (Vec::new(), Ok(()));
    let push_prediction = |mut scored: ScoredText| {
        let score = label_values.as_ref().map(|values| scored.compute_expected_value(values));
        let in_scope = match scored.compute_in_scope().transpose() {
            Ok(in_scope) => in_scope,
            Err(error) => return result = Err(error),
        };
        candidates.clear();
        scored.append_top_labels(query, &mut candidates);
        out.extend_from_slice(b"{\"labels\":");
        push_array(out, candidates.iter().map(|label| model.decode_label(label.id as usize)));
        out.extend_from_slice(b",\"probabilities\":");
        push_array(out, candidates.iter().map(|label| label.score));
        if let Some(score) = score {
            out.extend_from_slice(b",\"score\":");
            push_json(out, &score);
        }
        if let Some(in_scope) = in_scope {
            out.extend_from_slice(b",\"in_scope\":");
            push_json(out, &in_scope);
        }
        out.extend_from_slice(&[b'}', terminator]);
        observe(&candidates, in_scope);
    };
    predictor.for_each_scored(
        texts.iter().copied().map(Some),
        exact_count,
        scratch,
        push_prediction,
    )?;
    result
}
