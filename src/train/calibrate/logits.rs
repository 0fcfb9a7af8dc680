//! Scores held-out examples and random crops of them, and keeps the logits that the fit needs.

use rand::{RngExt, SeedableRng};

use super::config::{CalibrationConfig, MAX_RANK_COUNT};
use super::teacher::Teacher;
use crate::corpus::sample::SampledExample;
use crate::dict::{Dictionary, hash};
use crate::error::Result;
use crate::kernel::matrix::Matrix;
use crate::kernel::top_k::TopK;
use crate::kernel::{Panels, add_scaled, dot_rows, padded, sigmoid, sum};
use crate::model::activation::Activation;
use crate::model::hidden::HiddenScratch;
use crate::model::weights::Weights;
use crate::sys::{Random, parallel};
use crate::text::token::is_separator;
use crate::train::data::{GroundTruth, TrainingData};
use crate::tree::{Paths, Tree};

/// In the softmax denominator, a histogram with this many bins replaces the other labels.
const BIN_COUNT: usize = 28;
/// The maximum length of `HeldOutText::terms`, except under hierarchical softmax.
pub const MAX_TERM_COUNT: usize = MAX_RANK_COUNT + BIN_COUNT;
/// A crop is extended to the next space if that is within this many bytes.
const MAX_WORD_BYTES: usize = 20;
/// The number of examples that share one pass over the output rows.
const BLOCK_SIZE: usize = 8;

/// The logit of one output row, or the mean logit of a histogram bin.
pub struct LogitTerm {
    /// The logit without the bias, multiplied by the base scale.
    pub raw_logit: f32,
    pub bias: f32,
    /// The logarithm of the number of rows that the term represents.
    pub log_count: f32,
}

/// The logits and targets of one held-out example or crop.
pub struct HeldOutText {
    pub text: Vec<u8>,
    /// The hash of the whole example.
    pub example_hash: u32,
    /// The FNV-1a hash of the top label, whose id differs between folds.
    pub top_label_hash: u32,
    pub feature_count: usize,
    pub is_crop: bool,
    pub weight: f32,
    /// The true probabilities of the top labels, in rank order. There is at least one.
    pub targets: Vec<f32>,
    /// The logits of those labels, followed by the histogram if softmax applies. Under hierarchical
    /// softmax, the logits of the branches on the path to the top label.
    pub terms: Vec<LogitTerm>,
    /// The mean logit of all labels, with the bias. It is 0 under hierarchical softmax.
    pub mean_logit: f32,
}

/// Returns a substring of `text` whose length is log-uniform. It is a prefix if `is_prefix` is set.
fn crop_randomly<'t>(text: &'t [u8], is_prefix: bool, rng: &mut Random) -> &'t [u8] {
    // Returns the next word boundary, or the next character boundary in unsegmented text.
    let find_boundary = |offset: usize| {
        let rest = text.get(offset..).unwrap_or_default();
        let space = rest.iter().take(MAX_WORD_BYTES).position(|&byte| is_separator(byte));
        let text_end = (rest.len() <= MAX_WORD_BYTES).then_some(rest.len());
        let character_start = rest.iter().position(|byte| byte & 0xc0 != 0x80);
        (offset + space.or(text_end).or(character_start).unwrap_or(0)).min(text.len())
    };
    let len = (text.len().max(3) as f32 / 2.0).powf(rng.random()) as usize * 2;
    let max_start = text.len().saturating_sub(len + 4);
    let start = if is_prefix { 0 } else { find_boundary(rng.random_range(0..=max_start)) };
    &text[start..find_boundary(start + len)]
}

/// Summarizes the finite `logits`, which include `biases`, by the means of equally wide bins.
fn build_histogram(logits: &[f32], biases: &[f32], max: f32) -> impl Iterator<Item = LogitTerm> {
    let pairs = logits.iter().zip(biases).filter(|(logit, _)| logit.is_finite());
    let min = pairs.clone().fold(max, |min, (&logit, _)| if logit < min { logit } else { min });
    let (bins_per_logit, mut bins) = (BIN_COUNT as f32 / (max - min), [[0.0; 3]; BIN_COUNT]);
    for (&logit, &bias) in pairs {
        let [count, logit_sum, bias_sum] =
            &mut bins[(((max - logit) * bins_per_logit) as usize).min(BIN_COUNT - 1)];
        (*count, *logit_sum, *bias_sum) = (*count + 1.0, *logit_sum + logit, *bias_sum + bias);
    }
    bins.into_iter().filter(|bin| bin[0] > 0.0).map(|[count, logit_sum, bias_sum]| LogitTerm {
        raw_logit: (logit_sum - bias_sum) / count,
        bias: bias_sum / count,
        log_count: count.ln(),
    })
}

/// Scores held-out examples with the weights of a run.
pub struct LogitCollector<'a> {
    pub data: &'a TrainingData,
    pub config: CalibrationConfig,
    pub input: &'a Weights,
    pub output: &'a Matrix,
    /// The bias of each output row.
    pub biases: &'a [f32],
    /// Whether each example is also scored in two random crops.
    pub uses_crops: bool,
    pub teacher: Option<&'a Teacher>,
}

/// The output rows, in the form that the activation needs.
enum OutputLayer {
    Tree(Tree, Paths),
    Dense(Panels),
}

/// An example or crop whose hidden vector has been computed.
struct EmbeddedText {
    text: Vec<u8>,
    example_hash: u32,
    ground_truth: GroundTruth,
    feature_count: usize,
    is_crop: bool,
}

impl EmbeddedText {
    fn into_held_out_text(
        self,
        dict: &Dictionary,
        top_labels: &[u32],
        terms: Vec<LogitTerm>,
        mean_logit: f32,
    ) -> HeldOutText {
        let Self { text, example_hash, ground_truth, feature_count, is_crop } = self;
        let GroundTruth { labels, probabilities, weight } = ground_truth;
        let get_target = |label| labels.binary_search(label).map_or(0.0, |i| probabilities[i]);
        let targets = top_labels.iter().map(get_target).collect();
        let top_label_hash = hash(dict.label(top_labels[0] as usize));
        HeldOutText {
            text,
            example_hash,
            top_label_hash,
            feature_count,
            is_crop,
            weight,
            targets,
            terms,
            mean_logit,
        }
    }
}

#[derive(Default)]
struct Scratch {
    hidden_scratch: HiddenScratch,
    hidden: Vec<f32>,
    logits: Vec<f32>,
    top_k: TopK,
}

impl LogitCollector<'_> {
    /// Scores those `examples` whose labels the model can predict.
    pub fn collect_logits(
        &self,
        examples: &[SampledExample],
        threads: usize,
    ) -> Result<Vec<HeldOutText>> {
        let (label_count, width) = (self.data.target_count(), padded(self.output.shape().1));
        let output_layer = if self.config.activation == Activation::HierarchicalSoftmax {
            let tree = Tree::new(self.data.dict.target_counts(true));
            let paths = tree.compute_paths();
            OutputLayer::Tree(tree, paths)
        } else {
            OutputLayer::Dense(Panels::from_rows(self.output, label_count, threads)?)
        };
        let score_block = |scratch: &mut Scratch, block: &[SampledExample]| {
            let texts = self.embed_examples(block, scratch)?.into_iter();
            let Scratch { hidden, logits, top_k, .. } = scratch;
            let texts: Vec<_> = match &output_layer {
                OutputLayer::Tree(tree, paths) => texts
                    .zip(hidden.chunks_exact(width))
                    .filter_map(|(text, hidden)| {
                        self.select_top_path(text, hidden, tree, paths, top_k)
                    })
                    .collect(),
                OutputLayer::Dense(panels) => {
                    panels.score(0..label_count, hidden, logits);
                    texts
                        .zip(logits.chunks_exact_mut(Panels::stride(label_count)))
                        .filter_map(|(text, row)| {
                            self.select_top_labels(text, &mut row[..label_count], top_k)
                        })
                        .collect()
                }
            };
            Ok(texts)
        };
        let blocks = parallel::map(threads, examples.chunks(BLOCK_SIZE), score_block)?;
        Ok(blocks.into_iter().flatten().collect())
    }

    /// Returns the examples and their crops, and writes their scaled hidden vectors to `scratch`.
    fn embed_examples(
        &self,
        examples: &[SampledExample],
        Scratch { hidden_scratch, hidden, .. }: &mut Scratch,
    ) -> Result<Vec<EmbeddedText>> {
        let (data, mut texts) = (self.data, Vec::new());
        hidden.clear();
        for example in examples {
            let Some(ground_truth) = data.get_ground_truth(example) else { continue };
            let teacher = self.teacher.filter(|teacher| teacher.has_labels(example));
            let mut rng = Random::seed_from_u64(example.hash.into());
            let crops = [true, false].into_iter().filter(|_| self.uses_crops);
            let crops =
                crops.map(|is_prefix| (crop_randomly(&example.text, is_prefix, &mut rng), true));
            for (text, is_crop) in [(&*example.text, false)].into_iter().chain(crops) {
                // The two crops together have the example's weight.
                let weight = if is_crop { ground_truth.weight / 2.0 } else { ground_truth.weight };
                let ground_truth = match teacher {
                    Some(teacher) => teacher.predict_targets(text, &data.dict, weight)?,
                    None => GroundTruth { weight, ..ground_truth.clone() },
                };
                let start = hidden.len();
                hidden.resize(start + padded(self.output.shape().1), 0.0);
                let hidden = &mut hidden[start..];
                let feature_count = hidden_scratch.compute_hidden(
                    data.features(),
                    self.input,
                    text,
                    true,
                    hidden,
                )?;
                let factor = self.config.base_scale.get_factor(feature_count);
                hidden.iter_mut().for_each(|value| *value *= factor);
                let (text, example_hash) = (text.to_vec(), example.hash);
                texts.push(EmbeddedText {
                    text,
                    example_hash,
                    ground_truth,
                    feature_count,
                    is_crop,
                });
            }
        }
        Ok(texts)
    }

    /// Keeps the branch logits of the most probable leaf. Returns `None` if the logits are NaN.
    fn select_top_path(
        &self,
        text: EmbeddedText,
        hidden: &[f32],
        tree: &Tree,
        paths: &Paths,
        top_k: &mut TopK,
    ) -> Option<HeldOutText> {
        let compute_raw_logit = |node: u32| {
            let mut logit = [0.0; 4];
            dot_rows(self.output.view(), &[node], hidden, &mut logit);
            logit[0]
        };
        let score_node = |node: u32| {
            let logit = compute_raw_logit(node) + self.biases[node as usize];
            (logit, sigmoid(-logit.abs()))
        };
        top_k.reset(1);
        tree.search(score_node, 0.0, 0.0, &mut Vec::new(), top_k);
        let label = top_k.iter_sorted().next()?.id;
        let (nodes, branches) = paths.get_path(label);
        let terms = nodes.iter().zip(branches).map(|(&node, branch)| {
            let sign = 2.0 * branch - 1.0;
            LogitTerm {
                raw_logit: sign * compute_raw_logit(node),
                bias: sign * self.biases[node as usize],
                log_count: 0.0,
            }
        });
        Some(text.into_held_out_text(&self.data.dict, &[label], terms.collect(), 0.0))
    }

    /// Keeps the top labels' logits, given all raw `logits`. Returns `None` if those are NaN.
    fn select_top_labels(
        &self,
        text: EmbeddedText,
        logits: &mut [f32],
        top_k: &mut TopK,
    ) -> Option<HeldOutText> {
        add_scaled(logits, 1.0, self.biases);
        let mean_logit = sum(logits) / logits.len() as f32;
        top_k.reset(self.config.get_rank_count());
        top_k.push_all(logits, 0);
        let (top_labels, mut terms, mut last_logit) =
            (Vec::from_iter(top_k.iter_sorted().map(|x| x.id)), Vec::new(), None);
        for &label in &top_labels {
            // Negative infinity excludes the label from the histogram.
            let logit = std::mem::replace(&mut logits[label as usize], f32::NEG_INFINITY);
            let bias = self.biases[label as usize];
            terms.push(LogitTerm { raw_logit: logit - bias, bias, log_count: 0.0 });
            last_logit = Some(logit);
        }
        let last_logit = last_logit?;
        if self.config.applies_softmax {
            terms.extend(build_histogram(logits, self.biases, last_logit));
        }
        Some(text.into_held_out_text(&self.data.dict, &top_labels, terms, mean_logit))
    }
}
