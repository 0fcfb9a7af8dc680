//! The method of `Model` that labels the parts of documents.

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arrays::copy_to_array;
use super::column::Column;
use super::model::Model;
use super::predict::LabelSubset;
use crate::error::{Error, Result};
use crate::model::spans::compute_fractions;
use crate::text::segments::Segment;

fn parse_segment(name: &str) -> Result<Segment> {
    match name {
        "line" => Ok(Segment::Line),
        "paragraph" => Ok(Segment::Paragraph),
        _ => Err(Error::Option(format!("segment must be 'line' or 'paragraph', not {name:?}"))),
    }
}

/// Returns the offset of each list in their concatenation, followed by its length.
fn create_offset_array<'py, T>(py: Python<'py>, lists: &[Vec<T>]) -> PyResult<Bound<'py, PyAny>> {
    let mut offsets = vec![0];
    lists.iter().for_each(|list| offsets.push(offsets[offsets.len() - 1] + list.len() as i64));
    Ok(copy_to_array(py, &offsets)?.into_any())
}

/// Returns one field of every item in `lists`.
fn create_field_array<'py, T, Field: numpy::Element>(
    py: Python<'py>,
    lists: &[Vec<T>],
    get_field: impl Fn(&T) -> Field,
) -> PyResult<Bound<'py, PyAny>> {
    Ok(copy_to_array(py, &Vec::from_iter(lists.iter().flatten().map(get_field)))?.into_any())
}

#[pymethods]
impl Model {
    /// Returns the fields of `ftrs.spans._SpanArrays`.
    fn predict_spans<'py>(
        &self,
        py: Python<'py>,
        column: &Column,
        segment: &str,
        only: Option<&LabelSubset>,
        threads: usize,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let (segment, texts) = (parse_segment(segment)?, column.all()?);
        let predictor = self.get_predictor(py, only, threads)?;
        let (spans, fractions) = py.detach(|| -> Result<_> {
            let spans = predictor.predict_spans(&texts, segment, threads)?;
            let fractions = Vec::from_iter(spans.iter().map(|spans| compute_fractions(spans)));
            Ok((spans, fractions))
        })?;
        let arrays = [
            create_offset_array(py, &spans)?,
            create_field_array(py, &spans, |span| span.characters.start as i64)?,
            create_field_array(py, &spans, |span| span.characters.end as i64)?,
            create_field_array(py, &spans, |span| span.label_id as i32)?,
            create_field_array(py, &spans, |span| span.probability)?,
            create_offset_array(py, &fractions)?,
            create_field_array(py, &fractions, |label| label.label_id as i32)?,
            create_field_array(py, &fractions, |label| label.fraction)?,
            create_field_array(py, &fractions, |label| label.probability)?,
        ];
        PyTuple::new(py, arrays)
    }
}
