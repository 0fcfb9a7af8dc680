//! What training starts from: random weights, word vectors, or an existing model (a warm start).

pub mod dictionary;
pub mod pretrained;
pub mod random;
pub mod replay;
mod tree_distillation;
mod tree_extension;
mod unigram;
pub mod warm_start;
pub mod weights;

use std::sync::Arc;

use self::pretrained::{PretrainedVectors, WordSelection};
use super::rule::factory::create_update_rule;
use crate::corpus::read::TokenizedCorpus;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::format::vecfile::WordVectors;
use crate::model::Model;
use crate::options::Options;
use crate::text::token::{EOS, Token};

/// The source of a run's initial weights.
#[derive(Clone)]
pub enum Initializer {
    /// Random weights.
    Random,
    /// Random weights, except that these vectors are the input rows of their words.
    Vectors(Arc<WordVectors>),
    /// Random weights, with these vectors as additional features.
    Pretrained(Arc<PretrainedVectors>),
    /// The weights of a model. Unless it is pruned, the corpus's new words and labels are added.
    Model(Arc<Model>),
}

impl Initializer {
    /// Returns the initial model of a warm start.
    pub(super) fn model(&self) -> Option<&Model> {
        match self {
            Self::Model(model) => Some(model),
            Self::Random | Self::Vectors(_) | Self::Pretrained(_) => None,
        }
    }

    /// Converts word vectors to features if the update rule uses them so.
    pub(super) fn prepare_vectors(
        &self,
        corpus: &TokenizedCorpus,
        options: &Options,
        selection: WordSelection,
    ) -> Result<Self> {
        let as_features = create_update_rule(options.recipe).setup().projects_pretrained_vectors;
        Ok(match self {
            Self::Vectors(vectors) if as_features => Self::Pretrained(Arc::new(
                PretrainedVectors::new(vectors, corpus, options, selection)?,
            )),
            _ => self.clone(),
        })
    }

    /// Returns `weight_sums` plus the initial model's count of each label, and of all examples.
    pub(super) fn add_inherited_label_counts(
        &self,
        dict: &Dictionary,
        weight_sums: &[f64],
    ) -> Vec<f64> {
        let Some(model) = self.model() else { return weight_sums.to_vec() };
        // Every example has one `</s>`.
        let example_count = model.dict.vocabulary.find_count(Token::new(EOS)).unwrap_or(0).max(0);
        let counts = (0..dict.label_count()).map(|label| model.get_label_count(dict.label(label)));
        counts
            .chain([example_count])
            .zip(weight_sums)
            .map(|(count, sum)| sum + count as f64)
            .collect()
    }
}
