//! Applies a classifier's scope model to a scored text.

use super::prepared_scope::PreparedScope;
use super::scope::filter::count_hits;
use super::scope::ngrams::{ScopeScratch, sample_text};
use super::scope::reference::compute_confidence;
use super::scope::{LabelGroup, ScopeModel};
use super::scored::{Query, ScoredText};
use crate::error::Result;
use crate::kernel::top_k::Candidate;

/// Every prediction screens its text at this many offsets.
pub const SCREENING_OFFSET_COUNT: usize = 8;
/// A text's coverage is measured in full only if screening finds less than this fraction of the
/// expected hits. It is one standard error above the highest shrinkage threshold.
const SCREENING_THRESHOLD: f32 = 0.6;

impl ScoredText<'_> {
    /// Returns the text's coverage in `group`, and the number of n-grams that it is based on.
    fn measure_coverage(&mut self, scope: &ScopeModel, group: LabelGroup) -> Result<(f32, usize)> {
        let ScopeScratch { splitter, ngrams } = &mut self.scratch.scope;
        if let Some(text) = self.unsampled_text.take() {
            sample_text(self.model.features(), text, splitter, ngrams)?;
        }
        let hit_count = count_hits(&scope.filter.bytes, group.key, ngrams);
        Ok((scope.compute_coverage(group, hit_count, ngrams.len()), ngrams.len()))
    }

    /// Moves the logits toward those of the base rates, if the text is far out of scope.
    #[inline]
    pub(super) fn shrink_logits(&mut self, scope: &PreparedScope, sample: &[u32]) -> Result<()> {
        let Some(label) = self.find_top_label() else { return Ok(()) };
        let (group, filter) = (scope.groups[label as usize], &scope.model.filter);
        let hit_count = count_hits(&filter.bytes, group.key, sample);
        let min_count = SCREENING_THRESHOLD * group.hit_rate * sample.len() as f32;
        if filter.subtract_false_positives(hit_count, sample.len()) >= min_count {
            return Ok(());
        }
        let weight =
            scope.model.compute_logit_weight(self.measure_coverage(&scope.model, group)?.0);
        if weight < 1.0 {
            let hidden = self.hidden.iter_mut().zip(&scope.prior_hidden);
            for (value, prior) in hidden.chain(self.logits.iter_mut().zip(&scope.prior_logits)) {
                *value = weight * *value + (1.0 - weight) * prior;
            }
            self.logit_weight = weight;
        }
        Ok(())
    }

    /// Returns the text's in-scope score, if the model has one. The logits are not modified.
    pub fn compute_in_scope(&mut self) -> Option<Result<f32>> {
        let scope = self.scorer.scope.as_ref()?;
        Some(self.with_copy(|copy| {
            ScoredText { label_subset: None, label_thresholds: None, ..copy }
                .compute_scope_quantile(scope)
        }))
    }

    /// Returns the fraction of held-out examples that are less typical, or 0 for an empty text.
    fn compute_scope_quantile(mut self, scope: &PreparedScope) -> Result<f32> {
        let Some(label) = self.find_top_label() else { return Ok(0.0) };
        let (coverage, ngram_count) =
            self.measure_coverage(&scope.model, scope.groups[label as usize])?;
        let (reference, mut top) = (&scope.model.reference, Vec::with_capacity(1));
        self.append_top_labels(Query { k: 1, threshold: 0.0 }, &mut top);
        let [Candidate { score, .. }] = top[..] else { return Ok(0.0) };
        let statistic = reference.compute_statistic(coverage, compute_confidence(score));
        Ok(if ngram_count == 0 { 0.0 } else { reference.compute_quantile(statistic, ngram_count) })
    }
}
