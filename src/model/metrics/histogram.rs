//! Counts each label's predictions by probability, for thresholds and reliability diagrams.

use std::sync::LazyLock;

use crate::kernel::top_k::Candidate;

/// The lower edge of each bin, in ascending order. The edges are short decimals, since they become
/// thresholds, and are denser near 0 and 1.
static BIN_EDGES: LazyLock<Vec<f64>> = LazyLock::new(|| {
    let is_edge = |numerator: &i32| match *numerator.min(&(10_000 - numerator)) {
        ..10 => true,
        distance @ ..100 => distance % 5 == 0,
        distance @ ..1000 => distance % 20 == 0,
        distance => distance % 100 == 0,
    };
    (1..10_000).filter(is_edge).map(|numerator| f64::from(numerator) / 1e4).collect()
});

/// One prediction, with the index of its probability's bin.
pub struct BinnedPrediction {
    label: u32,
    bin: u16,
    is_correct: bool,
}

impl BinnedPrediction {
    /// Returns `None` if the probability is below the lowest bin.
    pub fn new(Candidate { score, id }: Candidate, is_correct: bool) -> Option<Self> {
        let end = BIN_EDGES.partition_point(|&edge| edge as f32 <= score);
        Some(Self { label: id, bin: end.checked_sub(1)? as u16, is_correct })
    }
}

/// For each label and bin, the numbers of wrong and of correct predictions. Its size does not depend
/// on the number of examples.
#[derive(Default)]
pub struct Histogram(Vec<Vec<[u32; 2]>>);

/// The non-empty bins of a [`Histogram`], by label and then by descending threshold.
#[derive(Default)]
pub struct HistogramColumns {
    pub label_ids: Vec<u32>,
    /// The lower edge of each bin.
    pub thresholds: Vec<f64>,
    pub predicted_counts: Vec<i64>,
    pub correct_counts: Vec<i64>,
}

impl Histogram {
    pub fn add(&mut self, BinnedPrediction { label, bin, is_correct }: BinnedPrediction) {
        let (label, bin) = (label as usize, usize::from(bin));
        if self.0.len() <= label {
            self.0.resize_with(label + 1, Vec::new);
        }
        let bins = &mut self.0[label];
        if bins.len() <= bin {
            bins.resize(bin + 1, [0; 2]);
        }
        let count = &mut bins[bin][usize::from(is_correct)];
        *count = count.saturating_add(1);
    }

    pub fn to_columns(&self) -> HistogramColumns {
        let mut columns = HistogramColumns::default();
        for (label, bins) in self.0.iter().enumerate() {
            for (bin, counts) in bins.iter().enumerate().rev().filter(|(_, x)| **x != [0; 2]) {
                let [wrong_count, correct_count] = counts.map(i64::from);
                columns.label_ids.push(label as u32);
                columns.thresholds.push(BIN_EDGES[bin]);
                columns.predicted_counts.push(wrong_count + correct_count);
                columns.correct_counts.push(correct_count);
            }
        }
        columns
    }
}
