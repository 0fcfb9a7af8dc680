//! Converts the result of an evaluation to a dict.

use pyo3::prelude::*;

use super::arrays::copy_to_array;
use super::named::Serde;
use crate::model::metrics::{Detail, EvaluationCounts};

/// Returns `counts` as a dict, with a NumPy array for each long column that `detail` fills.
pub fn convert_counts<'py>(
    py: Python<'py>,
    counts: &EvaluationCounts,
    detail: Detail,
) -> PyResult<Bound<'py, PyAny>> {
    let result = Serde(counts).into_pyobject(py)?;
    // Counts alone must not import NumPy, which would delay `ftrs test`.
    if detail == Detail::Counts {
        return Ok(result);
    }
    let (scores, top) = (&counts.scores, &counts.top_predictions);
    result.set_item("example_indices", copy_to_array(py, &scores.example_indices)?)?;
    result.set_item("labels", copy_to_array(py, &scores.labels)?)?;
    result.set_item("probabilities", copy_to_array(py, &scores.probabilities)?)?;
    result.set_item("is_correct", copy_to_array(py, &scores.is_correct)?)?;
    result.set_item("top_probabilities", copy_to_array(py, &top.probabilities)?)?;
    result.set_item("is_top_correct", copy_to_array(py, &top.is_correct)?)?;
    result.set_item("expected", copy_to_array(py, &top.expected)?)?;
    result.set_item("actual", copy_to_array(py, &top.actual)?)?;
    let columns = counts.histogram.to_columns();
    let histogram = (
        copy_to_array(py, &columns.label_ids)?,
        copy_to_array(py, &columns.thresholds)?,
        copy_to_array(py, &columns.predicted_counts)?,
        copy_to_array(py, &columns.correct_counts)?,
    );
    result.set_item("histogram", histogram)?;
    Ok(result)
}
