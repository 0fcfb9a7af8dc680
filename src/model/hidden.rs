//! Computes a text's hidden vector: the mean of its features' input rows.

use super::weights::Weights;
use crate::error::Result;
use crate::features::{FeatureScratch, Features};
use crate::kernel::add_scaled;
use crate::text::words::Words;

/// Reusable buffers for computing hidden vectors.
#[derive(Default)]
pub struct HiddenScratch {
    pub features: FeatureScratch,
    pub partial_sum: Vec<f32>,
}

impl HiddenScratch {
    /// Sets the padded `hidden` to the hidden vector of `text`, and returns the number of features.
    #[inline]
    pub fn compute_hidden(
        &mut self,
        features: Features,
        input: &Weights,
        text: &[u8],
        appends_eos: bool,
        hidden: &mut [f32],
    ) -> Result<usize> {
        self.compute_hidden_with((features, input), text, appends_eos, |_| (), hidden)
    }

    /// Like [`Self::compute_hidden`], and passes the text's words to `on_window`.
    #[inline]
    pub fn compute_hidden_with(
        &mut self,
        (features, input): (Features, &Weights),
        text: &[u8],
        appends_eos: bool,
        on_window: impl FnMut(Words),
        hidden: &mut [f32],
    ) -> Result<usize> {
        let mut count = 0;
        features.extract_from_text(
            text,
            appends_eos,
            &mut self.features,
            on_window,
            |feature_ids| {
                let is_first = count == 0;
                count += feature_ids.len();
                if is_first {
                    return input.sum_rows(feature_ids, 1.0, hidden);
                }
                self.partial_sum.clear();
                self.partial_sum.resize(hidden.len(), 0.0);
                input.sum_rows(feature_ids, 1.0, &mut self.partial_sum);
                add_scaled(hidden, 1.0, &self.partial_sum);
            },
        )?;
        Ok(divide_by_count(hidden, count))
    }
}

/// Divides `sum` by `count`, unless that is 0, and returns `count`.
#[inline]
pub(super) fn divide_by_count(sum: &mut [f32], count: usize) -> usize {
    let reciprocal = 1.0 / count.max(1) as f32;
    sum.iter_mut().for_each(|value| *value *= reciprocal);
    count
}
