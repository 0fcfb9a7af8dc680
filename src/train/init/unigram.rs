//! Samples texts of a model's labels from unigram models.
//!
//! The dictionary has the word counts, and the model's prediction for each word estimates how that
//! count divides among the labels.

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::{RngExt, SeedableRng};

use crate::error::Result;
use crate::model::Model;
use crate::model::predict::{Predictor, Query};
use crate::options::Options;
use crate::sys::Random;
use crate::text::token::EOS;

/// Only the most frequent words are sampled, each for its most probable labels.
const MAX_WORDS: usize = 30_000;
const LABELS_PER_WORD: usize = 8;
const MAX_EXAMPLE_LENGTH: usize = 100;
/// The fraction of words that are sampled independently of the label. Without them, frequent words
/// would come to predict the new labels.
const BACKGROUND_FRACTION: f64 = 0.5;
/// Candidates that the model assigns another label are rejected, so this many times more are sampled.
const OVERSAMPLING_FACTOR: usize = 4;

/// Words with their estimated counts.
#[derive(Clone, Default)]
struct UnigramModel<'a> {
    words: Vec<&'a [u8]>,
    counts: Vec<f64>,
}

impl<'a> UnigramModel<'a> {
    fn push(&mut self, word: &'a [u8], count: f64) {
        self.words.push(word);
        self.counts.push(count.max(0.0));
    }
}

/// Returns a unigram model for each label, and a background model of the remaining counts.
fn estimate_unigram_models<'m>(
    predictor: Predictor<'m>,
    threads: usize,
) -> Result<(Vec<UnigramModel<'m>>, UnigramModel<'m>)> {
    let dict = &predictor.model.dict;
    let entries = dict.vocabulary.entries().take(dict.word_count.min(MAX_WORDS));
    let entries: Vec<_> = entries.filter(|&(word, _)| word != EOS).collect();
    let texts: Vec<_> = entries.iter().map(|&(word, _)| Some(word)).collect();
    let predictions =
        predictor.predict_top_k(&texts, Query { k: LABELS_PER_WORD, threshold: 0.0 }, threads)?;
    let predictions = predictions.iter().flat_map(|chunk| chunk.iter_texts());
    let mut label_models = vec![UnigramModel::default(); dict.label_count()];
    let mut background = UnigramModel::default();
    for (&(word, count), labels) in entries.iter().zip(predictions) {
        let mut remainder = count as f64;
        for label in labels {
            let label_count = count as f64 * f64::from(label.score);
            label_models[label.id as usize].push(word, label_count);
            remainder -= label_count;
        }
        background.push(word, remainder);
    }
    Ok((label_models, background))
}

/// Samples up to `counts[label]` examples that `model` classifies as `label`.
pub fn sample_texts(
    model: &Model,
    counts: &[usize],
    options: &Options,
) -> Result<Vec<(Vec<u8>, u32)>> {
    let (mut predictor, dict) = (Predictor::new(model, options.thread)?, &model.dict);
    predictor.shrinks_out_of_scope = false;
    let model_example_count =
        dict.eos_id().map_or(dict.token_count / 20, |eos| dict.vocabulary.counts()[eos as usize]);
    // Two of an example's tokens are its label and `</s>`.
    let mean_token_count = (dict.token_count / model_example_count.max(1)) as usize;
    let length = mean_token_count.saturating_sub(2).clamp(2, MAX_EXAMPLE_LENGTH);
    let (mut rng, mut examples) = (Random::seed_from_u64(options.seed), Vec::new());
    let (label_models, background) = estimate_unigram_models(predictor, options.thread)?;
    let background_distribution = WeightedIndex::new(background.counts).ok();
    for (label, label_model) in label_models.into_iter().enumerate() {
        let Ok(label_distribution) = WeightedIndex::new(label_model.counts) else { continue };
        let mut sample_word = || match &background_distribution {
            Some(distribution) if rng.random_bool(BACKGROUND_FRACTION) => {
                background.words[distribution.sample(&mut rng)]
            }
            _ => label_model.words[label_distribution.sample(&mut rng)],
        };
        let candidates: Vec<_> = (0..OVERSAMPLING_FACTOR * counts[label])
            .map(|_| Vec::from_iter((0..length).map(|_| sample_word())).join(&b' '))
            .collect();
        let texts: Vec<_> = candidates.iter().map(|text| Some(text.as_slice())).collect();
        let predictions =
            predictor.predict_top_k(&texts, Query { k: 1, threshold: 0.0 }, options.thread)?;
        let accepted =
            (candidates.into_iter().zip(predictions.iter().flat_map(|chunk| chunk.iter_texts())))
                .filter(|(_, top)| top.iter().any(|predicted| predicted.id as usize == label));
        examples.extend(accepted.take(counts[label]).map(|(text, _)| (text, label as u32)));
    }
    Ok(examples)
}
