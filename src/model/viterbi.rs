//! Chooses one label for each segment of a document, with a penalty for each change of label.
//!
//! A segment's evidence for a label is the log of the label's probability, weighted by the
//! segment's length. A short or ambiguous segment's evidence is less than the penalty, so it gets
//! the label of its neighbors.
//!
//! The constants come from a grid search on documents joined from the first half of each language's
//! lines in langid's test set, with a default model and with lid.176.ftz. `benchmarks/spans.py`
//! reports the results on the second half.

use crate::kernel::top_k::Candidate;

/// The number of top labels that a segment provides. At 4, accuracy is up to 0.03 lower.
pub const CANDIDATE_COUNT: i64 = 8;
/// A segment of `n` bytes has the weight `ln(1 + n / LENGTH_SCALE)`. Bytes, unlike characters, carry
/// about as much information in Chinese as in English.
const LENGTH_SCALE: f32 = 20.0;
/// At 4, over 2% of single-language documents get a second language. A higher penalty loses more
/// short foreign lines.
const SWITCH_PENALTY: f64 = 6.0;
/// Probabilities below fastText's offset are not distinguished.
const MIN_PROBABILITY: f32 = 1e-5;

/// Consecutive segments with one label, at the end of a path.
#[derive(Clone, Copy)]
pub struct Run {
    pub label: u32,
    pub first_segment: usize,
    /// The index of the preceding run in `Viterbi::runs`.
    previous: Option<usize>,
}

/// The score of a sequence of labels, and the index of its last run.
#[derive(Clone, Copy, Default)]
struct Path {
    score: f64,
    last_run: Option<usize>,
}

/// Reusable buffers for the Viterbi algorithm.
#[derive(Default)]
pub struct Viterbi {
    /// The best path that ends in each label.
    paths: Vec<Path>,
    runs: Vec<Run>,
}

impl Viterbi {
    /// Returns the runs of the best path, last first. Each segment is its length in bytes, and its
    /// top labels in descending order.
    ///
    /// Evidence is relative to a segment's last candidate, and 0 for labels below that. Only the
    /// candidates' paths change, so the time does not depend on the number of labels.
    pub fn decode<'a>(
        &mut self,
        label_count: usize,
        segments: impl Iterator<Item = (usize, &'a [Candidate])>,
    ) -> impl Iterator<Item = Run> {
        let Self { paths, runs } = self;
        runs.drain(..).for_each(|run| paths[run.label as usize] = Path::default());
        paths.resize(label_count, Path::default());
        let mut best = Path::default();
        for (index, (len, candidates)) in segments.enumerate() {
            let Some(last) = candidates.last() else { continue };
            let (weight, previous_best) = ((1.0 + len as f32 / LENGTH_SCALE).ln(), best);
            for &Candidate { id: label, score: probability } in candidates {
                let path = &mut paths[label as usize];
                if previous_best.score - SWITCH_PENALTY > path.score {
                    let score = previous_best.score - SWITCH_PENALTY;
                    *path = Path { score, last_run: Some(runs.len()) };
                    runs.push(Run {
                        label,
                        first_segment: index,
                        previous: previous_best.last_run,
                    });
                } else if path.last_run.is_none() {
                    path.last_run = Some(runs.len());
                    runs.push(Run { label, first_segment: 0, previous: None });
                }
                let ratio = probability.max(MIN_PROBABILITY) / last.score.max(MIN_PROBABILITY);
                path.score += f64::from(weight * ratio.ln());
                if path.score > best.score || best.last_run.is_none() {
                    best = *path;
                }
            }
        }
        std::iter::successors(best.last_run, |&run| runs[run].previous).map(|run| runs[run])
    }
}
