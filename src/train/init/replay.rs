//! Generative replay, which keeps a warm start from forgetting labels that the new corpus lacks.
//!
//! The initial model's corpus is unavailable, so synthetic examples replace it. Some are texts from
//! `unigram.rs`, which have realistic feature frequencies but only the dictionary's words. The others
//! are lists of features, which cover hashed n-grams and unsegmented text too. Each of those mixes
//! the features that predict one old label with part of a new example, whose features are the ones
//! that training changes. The initial model labels the mixture.

use rand::distr::{Distribution, weighted::WeightedIndex};
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::unigram::sample_texts;
use super::warm_start::{WarmStart, convert_row_index};
use crate::corpus::encode::SyntheticExample;
use crate::corpus::sample::SampledExample;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::features::FeatureScratch;
use crate::kernel::top_k::TopK;
use crate::kernel::{Panels, padded, sigmoid};
use crate::model::Model;
use crate::model::surface_forms::find_surface_forms;
use crate::options::Options;
use crate::sys::{Random, parallel};
use crate::tree::Tree;

/// The fraction of synthetic examples that are texts, in an update with only new labels. At 0, a new
/// label costs ag's old labels 0.2 to 0.6 of P@1, and at 1 it costs zh_news's 0.24.
const TEXT_FRACTION: f32 = 0.3;
/// The fraction of a synthetic example's features that come from a new example. A higher one favours
/// the old labels, and a lower one the new labels. It was tuned with [`EXAMPLE_WEIGHT`] on banking77,
/// zh_news and ag, where 0.62 gains up to 0.04 on the old labels and loses up to 0.08 on the new.
const BACKGROUND_FRACTION: f32 = 0.55;
/// A synthetic example has more informative features than a real one, so it needs a wider margin.
const EXAMPLE_WEIGHT: f32 = 2.0;
/// The features of the old labels are sampled from this many rows, those with the largest norms.
const MAX_ROW_COUNT: usize = 50_000;
/// The number of examples that share one pass over the output rows.
const BLOCK_SIZE: usize = 64;

/// Predicts the initial model's top label for lists of its input rows.
struct RowClassifier<'m> {
    model: &'m Model,
    panels: Panels,
    tree: Option<Tree>,
    /// The calibration's factor on the hidden vector of a typical text.
    scale: f32,
}

impl RowClassifier<'_> {
    fn predict_labels(&self, examples: &[Vec<u32>], threads: usize) -> Result<Vec<u32>> {
        let (label_count, width) = (self.model.dict.label_count(), padded(self.model.options.dim));
        let predict_block = |(logits, top_k): &mut (Vec<f32>, TopK), block: &[Vec<u32>]| {
            let mut hidden = vec![0.0; block.len() * width];
            for (rows, hidden) in block.iter().zip(hidden.chunks_exact_mut(width)) {
                let scale = self.scale / rows.len() as f32;
                self.model.input.sum_rows(&mut rows.clone(), scale, hidden);
            }
            self.panels.score(0..label_count, &hidden, logits);
            let labels = logits.chunks_exact(Panels::stride(label_count)).map(|logits| {
                top_k.reset(1);
                if let Some(tree) = &self.tree {
                    let score =
                        |node| (logits[node as usize], sigmoid(-logits[node as usize].abs()));
                    tree.search(score, 0.0, 0.0, &mut Vec::new(), top_k);
                } else {
                    top_k.push_all(&logits[..label_count], 0);
                }
                top_k.iter_sorted().next().map_or(0, |top| top.id)
            });
            Ok(Vec::from_iter(labels.take(block.len())))
        };
        Ok(parallel::map(threads, examples.chunks(BLOCK_SIZE), predict_block)?.concat())
    }
}

/// The inputs of replay.
pub struct Replay<'a> {
    pub model: &'a Model,
    /// The norm of each input row of `model`, without the bias.
    pub row_norms: &'a [f32],
    pub warm_start: &'a WarmStart,
    /// The dictionary of the updated model.
    pub dict: &'a Dictionary,
    pub options: &'a Options,
}

impl Replay<'_> {
    /// Returns the synthetic examples to train on along with a corpus that includes `new_examples`.
    pub fn generate_examples(
        &self,
        new_examples: &[SampledExample],
    ) -> Result<Vec<SyntheticExample>> {
        let (counts, threads) = (&self.warm_start.replay_counts, self.options.thread);
        if new_examples.is_empty() || counts.iter().all(|&count| count == 0) {
            return Ok(Vec::new());
        }
        let split_count = |&count: &usize| {
            let text_count =
                (TEXT_FRACTION * self.warm_start.label_fraction * count as f32) as usize;
            (text_count, count - text_count)
        };
        let (text_counts, mixture_counts): (Vec<_>, Vec<_>) =
            counts.iter().map(split_count).unzip();
        let texts = sample_texts(self.model, &text_counts, self.options)?;
        let mut examples = parallel::map(threads, texts.iter(), |scratch, (text, label)| {
            Ok((self.extract_rows(text, scratch)?, *label))
        })?;
        examples.extend(self.sample_mixtures(new_examples, &mixture_counts)?);
        let examples = examples.into_iter();
        parallel::map(threads, examples, |(), (rows, label)| Ok(self.convert_ids(rows, label)))
    }

    /// Returns `counts[label]` lists of rows for each old label, with the initial model's predictions.
    fn sample_mixtures(
        &self,
        new_examples: &[SampledExample],
        counts: &[usize],
    ) -> Result<Vec<(Vec<u32>, u32)>> {
        let Self { model, warm_start, options, .. } = *self;
        let (threads, eos_id) = (options.thread, model.dict.eos_id());
        let backgrounds = parallel::map(threads, new_examples.iter(), |scratch, example| {
            let mut rows = self.extract_rows(&example.text, scratch)?;
            rows.retain(|&row| self.row_norms[row as usize] > 0.0 && Some(row) != eos_id);
            Ok(rows)
        })?;
        let mean_length = backgrounds.iter().map(Vec::len).sum::<usize>() / backgrounds.len();
        let length = warm_start.initial_feature_count.map_or(mean_length, |count| count as usize);
        let classifier = RowClassifier {
            model,
            panels: Panels::from_rows(&model.output.to_matrix(threads)?, counts.len(), threads)?,
            tree: model.build_label_tree(),
            scale: model.appendix.get_text_scale(length).factor,
        };
        let label_row_count =
            ((1.0 - BACKGROUND_FRACTION) * length.min(MAX_ROW_COUNT) as f32).max(1.0) as usize;
        // A feature that occurs in every new example is probably as frequent in the old ones.
        let mut keep_probabilities = vec![BACKGROUND_FRACTION; self.row_norms.len()];
        let increment = (1.0 - BACKGROUND_FRACTION) / backgrounds.len() as f32;
        backgrounds.iter().flatten().for_each(|&row| keep_probabilities[row as usize] += increment);
        let jobs = self.group_rows_by_label(&classifier)?.into_iter().zip(counts).enumerate();
        let sample_label = |(): &mut (), (label, (rows, &count)): (usize, (Vec<u32>, &usize))| {
            let norms = rows.iter().map(|&row| self.row_norms[row as usize]);
            let Ok(distribution) = WeightedIndex::new(norms) else { return Ok(Vec::new()) };
            let mut rng = Random::seed_from_u64(options.seed ^ (label as u64 + 1) << 32);
            let sample_example = |_| {
                let mut example = backgrounds.choose(&mut rng).cloned().unwrap_or_default();
                example.retain(|&row| rng.random::<f32>() < keep_probabilities[row as usize]);
                example.extend((0..label_row_count).map(|_| rows[distribution.sample(&mut rng)]));
                example.extend(eos_id);
                example
            };
            Ok(Vec::from_iter((0..count).map(sample_example)))
        };
        let examples =
            Vec::from_iter(parallel::map(threads, jobs, sample_label)?.into_iter().flatten());
        let labels = classifier.predict_labels(&examples, threads)?;
        Ok(examples.into_iter().zip(labels).collect())
    }

    /// Returns the initial model's rows for `text`.
    fn extract_rows(&self, text: &[u8], scratch: &mut FeatureScratch) -> Result<Vec<u32>> {
        let mut rows = Vec::new();
        self.model.features().extract_from_text(
            text,
            true,
            scratch,
            |_| (),
            |ids| rows.append(ids),
        )?;
        Ok(rows)
    }

    /// Returns for each old label the rows that predict it by themselves.
    fn group_rows_by_label(&self, classifier: &RowClassifier) -> Result<Vec<Vec<u32>>> {
        let (model, threads) = (self.model, self.options.thread);
        let mut norms = self.row_norms.to_vec();
        let surface_forms = find_surface_forms(&model.options, &model.dict, threads)?;
        for row in surface_forms.into_iter().chain(model.dict.eos_id()) {
            norms[row as usize] = 0.0;
        }
        let mut rows =
            Vec::from_iter((0..norms.len() as u32).filter(|&row| norms[row as usize] > 0.0));
        if rows.len() > MAX_ROW_COUNT {
            rows.select_nth_unstable_by(MAX_ROW_COUNT, |&a, &b| {
                norms[b as usize].total_cmp(&norms[a as usize])
            });
            rows.truncate(MAX_ROW_COUNT);
        }
        let examples = Vec::from_iter(rows.iter().map(|&row| vec![row]));
        let mut groups = vec![Vec::new(); model.dict.label_count()];
        for (row, label) in rows.into_iter().zip(classifier.predict_labels(&examples, threads)?) {
            groups[label as usize].push(row);
        }
        Ok(groups)
    }

    /// Converts rows and a label of the initial model to those of the updated model.
    fn convert_ids(&self, mut rows: Vec<u32>, label: u32) -> SyntheticExample {
        let (old_dict, dict) = (&self.model.dict, self.dict);
        rows.iter_mut().for_each(|row| *row = convert_row_index(*row as usize, old_dict, dict));
        let label =
            dict.label_id(old_dict.label(label as usize)).expect("every label is inherited");
        SyntheticExample { rows, label, weight: EXAMPLE_WEIGHT }
    }
}
