//! Builds a classifier's scope models; see `model/scope.rs`.
//!
//! There is one for each filter size. A smaller filter holds fewer examples, so that compression can
//! discard the larger ones. Every example may be in a filter, and its coverage is therefore measured
//! by leave-one-out.

mod examples;
mod filter;
mod reference;

use self::examples::ExampleNgrams;
use self::filter::{FilterBuilder, NGRAMS_PER_BYTE};
use super::calibrate::logits::HeldOutText;
use crate::corpus::read::Corpus;
use crate::error::Result;
use crate::features::Features;
use crate::model::Model;
use crate::model::scope::ScopeModel;
use crate::model::scope::filter::{MAX_BYTE_COUNT, MIN_BYTE_COUNT, SIZE_RATIO};
use crate::model::scope::ngrams::sample_text;
use crate::options::{LossKind, Options};
use crate::sys::parallel;

/// The filters of a run, before their reference distributions are fitted.
#[derive(Default)]
pub struct ScopeTrainer {
    /// In descending order of size.
    filters: Vec<FilterBuilder>,
    /// Whether every example has a label. If not, a text's top label says little about it.
    uses_top_label: bool,
}

impl ScopeTrainer {
    /// Fills the filters from `corpus`, on top of those of `initial_model`.
    pub fn new(corpus: &Corpus, options: &Options, initial_model: Option<&Model>) -> Result<Self> {
        let inherited = initial_model.map_or(&[][..], |model| &model.appendix.scope_models);
        // Filters of the new corpus alone would reject what the initial model was trained on.
        if corpus.sample.is_empty() || initial_model.is_some() && inherited.is_empty() {
            return Ok(Self::default());
        }
        let size = corpus.tokenized.size;
        let uses_top_label = options.loss != LossKind::Ova || size.unlabeled_count == 0;
        let max_ngram_count = NGRAMS_PER_BYTE * MAX_BYTE_COUNT;
        let examples = ExampleNgrams::collect(corpus, max_ngram_count, options.thread)?;
        let needed_byte_count = (examples.ngram_count() / NGRAMS_PER_BYTE)
            .max(inherited.first().map_or(0, |model| model.filter.byte_count))
            .min(MAX_BYTE_COUNT);
        let byte_counts = std::iter::successors(Some(MIN_BYTE_COUNT), |&count| {
            (count < needed_byte_count).then_some(count * SIZE_RATIO)
        });
        let byte_counts = Vec::from_iter(byte_counts).into_iter().rev();
        let filters = parallel::map(options.thread, byte_counts, |(), byte_count| {
            let parent = inherited.iter().find(|model| model.filter.byte_count <= byte_count);
            if parent.is_none() && initial_model.is_some() {
                return Ok(None);
            }
            // A label that the initial model has in the shared group stays there.
            let may_have_group = |label: &[u8]| {
                uses_top_label && initial_model.is_none_or(|x| x.dict.label_id(label).is_none())
            };
            let example_count = size.example_count as f32;
            Ok(Some(FilterBuilder::new(
                byte_count,
                parent,
                &examples,
                example_count,
                may_have_group,
            )))
        })?;
        Ok(Self { filters: filters.into_iter().flatten().collect(), uses_top_label })
    }

    /// Returns the scope models, given held-out `texts` and their calibrated `top_probabilities`.
    pub fn build_models(
        &self,
        features: Features,
        texts: &[HeldOutText],
        top_probabilities: &[f32],
        threads: usize,
    ) -> Result<Vec<ScopeModel>> {
        if self.filters.is_empty() {
            return Ok(Vec::new());
        }
        let ngram_lists = parallel::map(threads, texts.chunks(256), |splitter, texts| {
            let sample = |held_out: &HeldOutText| {
                let mut ngrams = Vec::new();
                sample_text(features, &held_out.text, splitter, &mut ngrams).map(|()| ngrams)
            };
            texts.iter().map(sample).collect::<Result<Vec<_>>>()
        })?;
        let models = parallel::map(threads, self.filters.iter(), |(), filter| {
            let inputs = texts.iter().zip(ngram_lists.iter().flatten()).zip(top_probabilities);
            let measurements = inputs.filter_map(|((text, ngrams), &probability)| {
                filter.measure_held_out(text, ngrams, probability)
            });
            Ok(reference::fit_reference(filter, measurements.collect(), self.uses_top_label))
        })?;
        Ok(models.into_iter().flatten().collect())
    }
}
