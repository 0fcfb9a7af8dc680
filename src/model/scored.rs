//! Converts the logits of one text to its top labels, all its probabilities, or a scalar score.

use super::Model;
use super::activation::Activation;
use super::calibration::{TextLink, TextScale, logit};
use super::label_subset::LabelSubset;
use super::scope::ngrams::ScopeScratch;
use super::scorer::Scorer;
use crate::kernel::matrix::Matrix;
use crate::kernel::top_k::{Candidate, TopK};
use crate::kernel::{apply_sigmoid, dot_rows, find_max, padded, sigmoid, softmax};
use crate::tree::Tree;

/// fastText adds this to each probability that `predict` returns.
const PROBABILITY_OFFSET: f32 = 1e-5;

/// Which labels a prediction returns.
#[derive(Clone, Copy)]
pub struct Query {
    /// The maximum number of labels, at least 1.
    pub k: usize,
    /// The minimum probability.
    pub threshold: f32,
}

/// A scalar to compute for each text.
pub enum ScoreKind<'a> {
    /// The sum of the probabilities of these labels.
    Probability(&'a LabelSubset),
    /// The logit of that sum.
    Logit(&'a LabelSubset),
    /// The expected value, given the numeric value of each label.
    ExpectedValue(Vec<f64>),
}

/// Reusable per-thread buffers of [`ScoredText`].
#[derive(Default)]
pub(super) struct ScoreScratch {
    search_stack: Vec<(u32, f32)>,
    /// 0, 1, 2, ...: the output rows of all inner nodes.
    node_ids: Vec<u32>,
    node_logits: Vec<f32>,
    /// One value for each label of a [`LabelSubset`].
    subset_values: Vec<f64>,
    logits_copy: Vec<f32>,
    pub(super) scope: ScopeScratch,
    probabilities: Vec<f32>,
}

/// One text with its hidden vector and logits.
pub struct ScoredText<'a> {
    /// Whether the text has a feature. If not, no label is predicted.
    pub has_features: bool,
    /// The factor on the logits, relative to the base rates. It is below 1 for out-of-scope text.
    pub logit_weight: f32,
    /// The text, until its n-grams have been sampled into `scratch.scope`.
    pub(super) unsampled_text: Option<&'a [u8]>,
    pub scale: TextScale,
    pub(super) model: &'a Model,
    pub(super) scorer: &'a Scorer,
    /// If set, prediction is restricted to these labels.
    pub(super) label_subset: Option<&'a LabelSubset>,
    /// If set, the minimum probability of each label, in addition to that of the query.
    pub(super) label_thresholds: Option<&'a [f32]>,
    pub(super) hidden: &'a mut [f32],
    /// The padded logits of the output rows. Empty if a large tree is scored node by node.
    pub(super) logits: &'a mut [f32],
    pub(super) top_k: &'a mut TopK,
    pub(super) scratch: &'a mut ScoreScratch,
}

/// The sigmoid as fastText's lookup table computes it. Users' thresholds are tuned to its steps.
fn lookup_sigmoid(logit: f32) -> f32 {
    match logit {
        ..-8.0 => 0.0,
        ..=8.0 => sigmoid(((logit + 8.0) * 32.0) as u32 as f32 / 32.0 - 8.0),
        _ => 1.0,
    }
}

/// Returns `ln sigmoid(logit)` without overflow or cancellation.
fn log_sigmoid(logit: f64) -> f64 {
    logit.min(0.0) - (-logit.abs()).exp().ln_1p()
}

fn log_sum_exp(values: &[f64]) -> f64 {
    if let [value] = values {
        return *value;
    }
    let max = values.iter().copied().fold(f64::MIN, f64::max);
    max + values.iter().map(|value| (value - max).exp()).sum::<f64>().ln()
}

/// Converts a log-probability to a logit, which is finite even for a probability of 1 or more.
fn convert_to_logit(log_probability: f64) -> f64 {
    let log_probability = log_probability.min(-f64::MIN_POSITIVE);
    log_probability - (-log_probability.exp_m1()).ln()
}

/// Returns the calibrated logit for an element of the array that `prepare_link` has processed.
#[inline]
fn calibrate_logit(link: TextLink, value: f32) -> f32 {
    link.apply(if link.applies_softmax { logit(value) } else { value })
}

impl<'a> ScoredText<'a> {
    #[inline]
    fn get_activation(&self) -> Activation {
        Activation::from_loss(self.model.options.loss)
    }

    #[inline]
    fn get_tree(&self) -> &'a (Tree, Matrix) {
        self.scorer.tree.as_ref().expect("a scorer for hierarchical softmax has a tree")
    }

    /// Returns the text's link, and replaces the logits by their softmax if the link requires it.
    #[inline]
    fn prepare_link(&mut self) -> TextLink<'a> {
        let calibration = self.model.appendix.calibration.as_ref();
        let link = calibration.map(|calibration| calibration.get_link(self.scale.feature_count));
        let mut link = link.unwrap_or_default();
        link.shrinkage = 1.0 - self.logit_weight;
        if link.applies_softmax {
            softmax(self.logits, self.model.dict.label_count());
        }
        link
    }

    /// Appends the top labels to `output`, with their probabilities as fastText reports them.
    #[inline]
    pub fn append_top_labels(self, query: Query, output: &mut Vec<Candidate>) {
        let (start, label_thresholds) = (output.len(), self.label_thresholds);
        self.append_labels_for_query(query, output);
        if let Some(thresholds) = label_thresholds {
            let is_rejected = |label: &mut Candidate| label.score < thresholds[label.id as usize];
            output.extract_if(start.., is_rejected).for_each(drop);
        }
    }

    #[inline]
    fn append_labels_for_query(
        mut self,
        Query { k, threshold }: Query,
        output: &mut Vec<Candidate>,
    ) {
        if !self.has_features {
            return;
        }
        if let Some(subset) = self.label_subset {
            self.compute_conditional_probabilities(subset);
            self.top_k.reset(k);
            for (&probability, &label) in self.scratch.subset_values.iter().zip(&subset.labels) {
                self.top_k.push(probability as f32, label);
            }
            return output
                .extend(self.top_k.iter_sorted().filter(|label| label.score >= threshold));
        }
        match self.get_activation() {
            Activation::HierarchicalSoftmax => {
                let threshold = if threshold > 0.0 { threshold + PROBABILITY_OFFSET } else { 0.0 };
                self.search_tree(k, PROBABILITY_OFFSET, threshold);
                let clamp = |leaf: Candidate| Candidate { score: leaf.score.min(1.0), ..leaf };
                output.extend(self.top_k.iter_sorted().map(clamp));
            }
            Activation::Softmax => {
                self.select_top_logits(k);
                softmax(self.logits, self.model.dict.label_count());
                self.append_selected(threshold, output, |probability| probability);
            }
            Activation::Sigmoid if self.model.appendix.calibration.is_none() => {
                self.select_top_logits(k);
                self.append_selected(threshold, output, lookup_sigmoid);
            }
            Activation::Sigmoid => {
                self.select_top_logits(k);
                let link = self.prepare_link();
                self.append_selected(threshold, output, |x| sigmoid(calibrate_logit(link, x)));
            }
        }
    }

    /// Selects the `k` labels with the largest logits.
    #[inline]
    fn select_top_logits(&mut self, k: usize) {
        self.top_k.reset(k);
        self.top_k.push_all(&self.logits[..self.model.dict.label_count()], 0);
    }

    /// Appends the selected labels whose probability reaches `threshold`, in descending order.
    #[inline]
    fn append_selected(
        self,
        threshold: f32,
        output: &mut Vec<Candidate>,
        to_probability: impl Fn(f32) -> f32,
    ) {
        for Candidate { id, .. } in self.top_k.iter_sorted() {
            let probability = to_probability(self.logits[id as usize]);
            if probability < threshold {
                break;
            }
            output.push(Candidate { score: (probability + PROBABILITY_OFFSET).min(1.0), id });
        }
    }

    /// Sets `subset_values` to the labels' log-probabilities. Under softmax they are unnormalized.
    fn compute_log_probabilities(&mut self, LabelSubset { labels, paths }: &LabelSubset) {
        self.scratch.subset_values.clear();
        match self.get_activation() {
            Activation::HierarchicalSoftmax => {
                let (_, output) = self.get_tree();
                let paths = paths.as_ref().expect("a subset of a tree's labels has their paths");
                let ScoreScratch { node_logits, subset_values, .. } = &mut *self.scratch;
                for (nodes, branches) in labels.iter().map(|&label| paths.get_path(label)) {
                    node_logits.resize(padded(nodes.len() + 1), 0.0);
                    dot_rows(output.view(), nodes, self.hidden, node_logits);
                    let terms = node_logits
                        .iter()
                        .zip(branches)
                        .map(|(logit, branch)| log_sigmoid((logit * (2.0 * branch - 1.0)).into()));
                    subset_values.push(terms.sum());
                }
            }
            Activation::Softmax => {
                let logits = labels.iter().map(|&label| f64::from(self.logits[label as usize]));
                self.scratch.subset_values.extend(logits);
            }
            Activation::Sigmoid => {
                let link = self.prepare_link();
                let logits = labels.iter().map(|&x| calibrate_logit(link, self.logits[x as usize]));
                self.scratch.subset_values.extend(logits.map(|logit| log_sigmoid(logit.into())));
            }
        }
    }

    /// Sets `subset_values` to the labels' probabilities, normalized to sum to 1.
    fn compute_conditional_probabilities(&mut self, subset: &LabelSubset) {
        self.compute_log_probabilities(subset);
        let log_total = log_sum_exp(&self.scratch.subset_values);
        self.scratch.subset_values.iter_mut().for_each(|value| *value = (*value - log_total).exp());
    }

    /// Returns the scalar of this `kind`, or NaN if the text has no features.
    pub fn compute_score(mut self, kind: &ScoreKind) -> f64 {
        match kind {
            ScoreKind::Probability(subset) => log_sigmoid(self.compute_subset_logit(subset)).exp(),
            ScoreKind::Logit(subset) => self.compute_subset_logit(subset),
            ScoreKind::ExpectedValue(label_values) => self.compute_expected_value(label_values),
        }
    }

    /// Returns the logit of the sum of the probabilities of the labels in `subset`.
    fn compute_subset_logit(mut self, subset: &LabelSubset) -> f64 {
        if !self.has_features {
            return f64::NAN;
        }
        self.compute_log_probabilities(subset);
        let log_total = log_sum_exp(&self.scratch.subset_values);
        let label_count = self.model.dict.label_count();
        if self.get_activation() != Activation::Softmax {
            return convert_to_logit(log_total);
        }
        if subset.labels.len() == label_count {
            return convert_to_logit(0.0);
        }
        // Summing the complement separately avoids cancellation when the probability is near 1.
        subset.labels.iter().for_each(|&label| self.logits[label as usize] = f32::MIN);
        log_total - f64::from(softmax(self.logits, label_count))
    }

    /// Calls `read` with a copy of this text, so that the logits are not modified.
    pub(super) fn with_copy<T>(&mut self, read: impl FnOnce(ScoredText) -> T) -> T {
        let mut logits = std::mem::take(&mut self.scratch.logits_copy);
        logits.clear();
        logits.extend_from_slice(self.logits);
        let (hidden, top_k, scratch) = (&mut *self.hidden, &mut *self.top_k, &mut *self.scratch);
        let result = read(ScoredText { logits: &mut logits, hidden, top_k, scratch, ..*self });
        self.scratch.logits_copy = logits;
        result
    }

    /// Returns the probability-weighted mean of `label_values`. The logits are not modified.
    pub fn compute_expected_value(&mut self, label_values: &[f64]) -> f64 {
        let mut probabilities = std::mem::take(&mut self.scratch.probabilities);
        probabilities.clear();
        probabilities.resize(label_values.len(), 0.0);
        self.with_copy(|copy| copy.fill_probabilities(&mut probabilities));
        let weights = probabilities.iter().copied().map(f64::from);
        let weighted_sum: f64 = weights.clone().zip(label_values).map(|(p, value)| p * value).sum();
        let mean = weighted_sum / weights.sum::<f64>();
        self.scratch.probabilities = probabilities;
        mean
    }

    /// Returns the id of the most probable label, unless the text has no features.
    #[inline]
    pub(super) fn find_top_label(&mut self) -> Option<u32> {
        if !self.has_features || self.get_activation().uses_tree() {
            return self.rank_labels(1).next();
        }
        Some(find_max(&self.logits[..self.model.dict.label_count()]).0 as u32)
    }

    /// Returns the ids of the top `k` labels, in rank order. The logits are not modified.
    pub fn rank_labels(&mut self, k: usize) -> impl Iterator<Item = u32> {
        match self.get_activation() {
            _ if !self.has_features => self.top_k.reset(k),
            Activation::HierarchicalSoftmax => self.search_tree(k, PROBABILITY_OFFSET, 0.0),
            Activation::Softmax | Activation::Sigmoid => self.select_top_logits(k),
        }
        self.top_k.iter_sorted().map(|label| label.id)
    }

    /// Appends the top `k` labels, regardless of any threshold. The logits are not modified.
    pub fn append_ranked_labels(&mut self, k: usize, output: &mut Vec<Candidate>) {
        self.with_copy(|copy| copy.append_labels_for_query(Query { k, threshold: 0.0 }, output));
    }

    /// Selects the `k` most probable leaves. `offset` is added to each branch's probability.
    #[inline]
    fn search_tree(&mut self, k: usize, offset: f32, threshold: f32) {
        let (tree, output) = self.get_tree();
        let ScoreScratch { search_stack, node_ids, node_logits, .. } = &mut *self.scratch;
        let (node_count, has_all_logits) = (tree.children().len(), self.scorer.panels.is_some());
        self.top_k.reset(k);
        if !has_all_logits && k <= node_count / 8 {
            let score_node = |node: u32| {
                let mut logit = [0.0; 4];
                dot_rows(output.view(), &[node], self.hidden, &mut logit);
                (logit[0], sigmoid(-logit[0].abs()))
            };
            return tree.search(score_node, offset, threshold, search_stack, self.top_k);
        }
        node_logits.resize(2 * padded(node_count), 0.0);
        // `min_probabilities` holds the probability of each node's less probable branch.
        let (mut logits, min_probabilities) = node_logits.split_at_mut(padded(node_count));
        if has_all_logits {
            logits = self.logits;
        } else {
            // The search will visit most nodes, so scoring all of them with SIMD is faster.
            node_ids.extend(node_ids.len() as u32..node_count as u32);
            dot_rows(output.view(), &node_ids[..node_count], self.hidden, logits);
        }
        min_probabilities.iter_mut().zip(&*logits).for_each(|(value, logit)| *value = -logit.abs());
        apply_sigmoid(min_probabilities, node_count);
        let score_node = |node: u32| (logits[node as usize], min_probabilities[node as usize]);
        tree.search(score_node, offset, threshold, search_stack, self.top_k);
    }

    /// Fills `output` with the exact probabilities, or with NaN if the text has no features.
    pub fn fill_probabilities(mut self, output: &mut [f32]) {
        if !self.has_features {
            return output.fill(f32::NAN);
        }
        if let Some(subset) = self.label_subset {
            self.compute_conditional_probabilities(subset);
            let pairs = output.iter_mut().zip(&self.scratch.subset_values);
            return pairs.for_each(|(probability, &value)| *probability = value as f32);
        }
        let label_count = output.len();
        match self.get_activation() {
            Activation::HierarchicalSoftmax => {
                self.search_tree(usize::MAX, 0.0, 0.0);
                return self
                    .top_k
                    .iter_unsorted()
                    .for_each(|leaf| output[leaf.id as usize] = leaf.score);
            }
            Activation::Softmax => _ = softmax(self.logits, label_count),
            Activation::Sigmoid => {
                let link = self.prepare_link();
                self.logits[..label_count].iter_mut().for_each(|x| *x = calibrate_logit(link, *x));
                apply_sigmoid(self.logits, label_count);
            }
        }
        output.copy_from_slice(&self.logits[..label_count]);
    }
}
