//! Weights the logits of the lexical features and of the embedding head, on held-out examples.

use rmpfit::{MPConfig, MPFitter, MPPar, MPResult};

use super::head::train_head;
use crate::corpus::examples::Subset;
use crate::corpus::sample::SampledExample;
use crate::error::{Error, Result};
use crate::kernel::matrix::Matrix;
use crate::kernel::top_k::TopK;
use crate::kernel::{add_scaled, apply_sigmoid, dot, padded, softmax};
use crate::model::hidden::HiddenScratch;
use crate::sys::parallel;
use crate::train::data::GroundTruth;
use crate::train::finish::HoldoutResults;
use crate::train::matrices::Matrices;
use crate::train::run::TrainingContext;

/// The medians of the log-normal priors, which decide the weights when there are few examples.
/// They were chosen on splits of nine data sets with ten examples per label.
const PRIOR_WEIGHTS: MixtureWeights = MixtureWeights { lexical: 0.15, embedding: 1.0 };
/// The priors' standard deviations for the logarithms of the two weights and of the inverse
/// temperature. Calibration fits the temperature again, so it is discarded. Without it, the weights
/// would correct overconfidence by shrinking relative to the bias, which lost 0.02 of P@1 on wordnet.
const PRIOR_LOG_STDS: [f64; 3] = [1.0, 1.0, 0.5];
/// The standard deviation of a 0/1 target is at most this.
const RESIDUAL_STD: f32 = 0.5;
/// The number of each classifier's top labels that the fit scores, in addition to the true labels.
const CANDIDATE_COUNT: usize = 24;

/// The factors on the logits of the two classifiers.
#[derive(Clone, Copy)]
pub struct MixtureWeights {
    lexical: f32,
    embedding: f32,
}

/// A run's weights, with examples that they have not been trained on.
pub struct HeldOutRun<'a> {
    pub context: &'a TrainingContext,
    pub matrices: &'a mut Matrices,
    pub examples: &'a [SampledExample],
}

/// One output row's part in the loss of a held-out example.
struct Term {
    lexical_logit: f32,
    embedding_logit: f32,
    bias: f32,
    target: f32,
}

/// A held-out example's terms, and its weight.
struct ScoredExample {
    terms: Vec<Term>,
    weight: f32,
    applies_softmax: bool,
}

/// Returns the hidden vector of each example, scaled as in calibration.
fn compute_hidden_vectors(
    context: &TrainingContext,
    matrices: &mut Matrices,
    examples: &[SampledExample],
) -> Result<Vec<Vec<f32>>> {
    let threads = context.parallel_config.threads;
    context.with_logit_collector(matrices, |collector| {
        parallel::map(threads, examples.iter(), |scratch: &mut HiddenScratch, example| {
            let (features, input) = (context.data.features(), collector.input);
            let mut hidden = vec![0.0; padded(input.shape().1)];
            let count =
                scratch.compute_hidden(features, input, &example.text, true, &mut hidden)?;
            let factor = collector.config.base_scale.get_factor(count);
            hidden.iter_mut().for_each(|value| *value *= factor);
            Ok(hidden)
        })
    })
}

/// Scores the output rows that matter to one example: the paths of its labels under hierarchical
/// softmax, and otherwise its labels and the top candidates.
fn score_example(
    context: &TrainingContext,
    output: &Matrix,
    GroundTruth { labels, probabilities, weight }: GroundTruth,
    [lexical, embedding]: [&[f32]; 2],
    top_k: &mut TopK,
) -> ScoredExample {
    let (data, applies_softmax) = (&context.data, context.data.loss.predicts_with_softmax());
    let get_bias = |row: u32| data.bias.as_ref().map_or(0.0, |bias| bias[row as usize]);
    let (mut rows, mut targets) = (Vec::new(), Vec::new());
    if let Some(paths) = data.loss.get_tree_paths() {
        labels.iter().for_each(|&label| paths.append_path(label, &mut rows, &mut targets));
    } else {
        rows.extend(&labels);
        for hidden in [lexical, embedding] {
            top_k.reset(CANDIDATE_COUNT);
            for row in 0..data.target_count() as u32 {
                top_k.push(dot(output.row(row as usize), hidden) + get_bias(row), row);
            }
            for candidate in top_k.iter_sorted() {
                if !rows.contains(&candidate.id) {
                    rows.push(candidate.id);
                }
            }
        }
        let total = if applies_softmax { probabilities.iter().sum() } else { 1.0 };
        targets.extend(probabilities.iter().map(|probability| probability / total));
        targets.resize(rows.len(), 0.0);
    }
    let terms = rows.iter().zip(targets).map(|(&row, target)| Term {
        lexical_logit: dot(output.row(row as usize), lexical),
        embedding_logit: dot(output.row(row as usize), embedding),
        bias: get_bias(row),
        target,
    });
    // A softmax is undefined for an example with no label.
    let weight = if applies_softmax && labels.is_empty() { 0.0 } else { weight };
    ScoredExample { terms: terms.collect(), weight, applies_softmax }
}

impl HeldOutRun<'_> {
    /// Trains a head on the run's examples. Returns it, and the held-out examples' logits.
    fn train_and_score_head(&mut self) -> Result<(Matrices, Vec<ScoredExample>)> {
        let Self { context, matrices, examples } = self;
        let vectors = context.data.vectors.as_ref().expect("all runs have the same initializer");
        let threads = context.parallel_config.threads;
        let mut head = train_head(context, vectors, &matrices.output, &[Subset::Main])?;
        let lexical = compute_hidden_vectors(context, matrices, examples)?;
        let embedding = compute_hidden_vectors(context, &mut head, examples)?;
        let scored = parallel::map(threads, 0..examples.len(), |top_k, index| {
            let hidden = [&*lexical[index], &*embedding[index]];
            let ground_truth = context.data.get_ground_truth(&examples[index]);
            Ok(ground_truth.map(|truth| score_example(context, &head.output, truth, hidden, top_k)))
        })?;
        Ok((head, scored.into_iter().flatten().collect()))
    }
}

/// Evaluates each run on its held-out examples. With pretrained vectors it first fits the returned
/// weights, and evaluates the mixtures. The runs' matrices are not modified.
pub fn evaluate_runs(
    mut runs: Vec<HeldOutRun>,
    threads: usize,
) -> Result<(Vec<HoldoutResults>, MixtureWeights)> {
    // A single run uses the threads itself.
    let threads = if runs.len() > 1 { threads } else { 1 };
    if runs.iter().all(|run| run.context.data.vectors.is_none()) {
        let results = parallel::map(threads, runs.into_iter(), |(), run| {
            run.context.evaluate_holdout(run.matrices, run.examples)
        })?;
        return Ok((results, PRIOR_WEIGHTS));
    }
    let heads = parallel::map(threads, runs.iter_mut(), |(), run| run.train_and_score_head())?;
    let (heads, scored): (Vec<_>, Vec<_>) = heads.into_iter().unzip();
    let weights = MixtureWeights::fit(&Vec::from_iter(scored.into_iter().flatten()))?;
    let results = parallel::map(threads, runs.into_iter().zip(heads), |(), (run, mut head)| {
        weights.mix(&mut head, run.matrices, run.context.parallel_config.threads)?;
        run.context.evaluate_holdout(&mut head, run.examples)
    })?;
    Ok((results, weights))
}

impl MixtureWeights {
    /// Returns the weights and the inverse temperature, given their log ratios to the priors.
    fn from_log_ratios(values: &[f64]) -> (Self, f32) {
        let [lexical, embedding, scale] =
            [0, 1, 2].map(|i| values[i].clamp(-8.0, 8.0).exp() as f32);
        let (lexical, embedding) =
            (PRIOR_WEIGHTS.lexical * lexical, PRIOR_WEIGHTS.embedding * embedding);
        (Self { lexical, embedding }, scale)
    }

    /// Minimizes the Brier score of `examples`, plus the priors' penalty.
    fn fit(examples: &[ScoredExample]) -> Result<Self> {
        // The score is flat where a wrong label's probability is 1, so the solver can stall at the
        // priors. The second start is nearly the lexical model.
        let starts = [[0.0; 3], [2.0, -4.0, 0.0]];
        let mut objective = Objective {
            examples,
            // The step of the finite differences is large, because the residuals are computed in f32.
            solver_parameters: starts[0].map(|_| MPPar { step: 1e-3, ..MPPar::new() }),
            solver_config: MPConfig { ftol: 1e-4, max_iter: 20, ..MPConfig::new() },
        };
        let mut best = (f64::INFINITY, starts[0]);
        for mut log_ratios in starts {
            let status = objective.mpfit(&mut log_ratios).map_err(|_| {
                Error::NotFinite("The pretrained vectors' logits are not all finite.")
            })?;
            if status.best_norm < best.0 {
                best = (status.best_norm, log_ratios);
            }
        }
        Ok(Self::from_log_ratios(&best.1).0)
    }

    /// Replaces the input rows of `head` by their weighted sum with those of `lexical`.
    fn mix(self, head: &mut Matrices, lexical: &mut Matrices, threads: usize) -> Result<()> {
        let (head, lexical) =
            (head.input.convert_to_float(threads)?, &*lexical.input.convert_to_float(threads)?);
        let mix_row = |_: &mut (), index, row: &mut [f32]| {
            row.iter_mut().for_each(|value| *value *= self.embedding);
            add_scaled(row, self.lexical, lexical.row(index));
        };
        head.fill(head.shape().0, threads, |_| (), mix_row)
    }

    /// Returns the mixture of `matrices` and a head that is trained on all examples. Without
    /// pretrained vectors, returns `matrices`.
    pub fn add_head(self, context: &TrainingContext, mut matrices: Matrices) -> Result<Matrices> {
        let Some(vectors) = &context.data.vectors else { return Ok(matrices) };
        let threads = context.parallel_config.threads;
        let mut head =
            train_head(context, vectors, &matrices.output, &[Subset::HeldOut, Subset::Main])?;
        self.mix(&mut head, &mut matrices, threads)?;
        Ok(head)
    }
}

/// The least-squares problem. It has a residual for each term, and one for each prior.
struct Objective<'a> {
    examples: &'a [ScoredExample],
    solver_parameters: [MPPar; 3],
    solver_config: MPConfig,
}

impl MPFitter for Objective<'_> {
    fn eval(&mut self, log_ratios: &[f64], residuals: &mut [f64]) -> MPResult<()> {
        let (MixtureWeights { lexical, embedding }, scale) =
            MixtureWeights::from_log_ratios(log_ratios);
        let (mut values, mut probabilities) = (Vec::new(), Vec::new());
        for ScoredExample { terms, weight, applies_softmax } in self.examples {
            probabilities.clear();
            probabilities.extend(terms.iter().map(|term| {
                scale
                    * (lexical * term.lexical_logit + embedding * term.embedding_logit + term.bias)
            }));
            probabilities.resize(padded(terms.len()), 0.0);
            if *applies_softmax {
                softmax(&mut probabilities, terms.len());
            } else {
                apply_sigmoid(&mut probabilities, terms.len());
            }
            let errors = terms.iter().zip(&probabilities).map(|(term, x)| x - term.target);
            values.extend(errors.map(|error| f64::from(error * weight.sqrt() / RESIDUAL_STD)));
        }
        values.extend(log_ratios.iter().zip(PRIOR_LOG_STDS).map(|(value, std)| value / std));
        residuals.copy_from_slice(&values);
        Ok(())
    }

    fn number_of_points(&self) -> usize {
        let term_count: usize = self.examples.iter().map(|example| example.terms.len()).sum();
        term_count + self.solver_parameters.len()
    }

    fn config(&self) -> &MPConfig {
        &self.solver_config
    }

    fn parameters(&self) -> &[MPPar] {
        &self.solver_parameters
    }
}
