//! Chooses the held-out examples of a run, and calibrates the run's model on them.

use std::collections::HashMap;
use std::sync::Arc;

use super::fold::{Fold, read_training_examples, split_validation_ranges};
use crate::compress::prune::scale::compute_scales;
use crate::corpus::read::Corpus;
use crate::corpus::sample::{MAX_SAMPLE_SIZE, SampledExample};
use crate::error::Result;
use crate::model::Model;
use crate::sys::parallel;
use crate::train::embedding::mixture::{HeldOutRun, evaluate_runs};
use crate::train::init::Initializer;
use crate::train::init::pretrained::WordSelection;
use crate::train::matrices::Matrices;
use crate::train::run::{TrainingConfig, TrainingContext};
use crate::train::scope::ScopeTrainer;
use crate::train::skill::compute_held_out_skill;

/// With this many held-out examples, the standard error of the accuracy is below 0.02.
const MIN_HOLDOUT_SIZE: usize = 800;
/// One example in this many is held out at a time. A larger fraction would weaken the scored model.
const FOLD_COUNT: usize = 10;

/// A large corpus has a hold-out set, which the model is trained on after it has been scored.
/// A corpus that fits in the sample is cross-validated.
pub struct Calibrator {
    sample: Arc<[SampledExample]>,
    /// The main run holds out `sample[..holdout_size]`.
    holdout_size: usize,
    /// The initializer of the folds, until they are created on first use.
    fold_initializer: Option<Initializer>,
    label_weights: Option<HashMap<Vec<u8>, f32>>,
    folds: Vec<Fold>,
    scope_trainer: ScopeTrainer,
    /// That of the last calibrated model; see `train/skill.rs`.
    pub held_out_skill: Option<f64>,
}

impl Calibrator {
    /// Chooses between a hold-out set and cross-validation.
    pub fn new(corpus: &Corpus, config: TrainingConfig) -> Result<Self> {
        let sample = corpus.sample.clone();
        let (mut fold_initializer, mut holdout_size) = (None, 0);
        // A warm start is not cross-validated, since each fold would copy the initial weights.
        if (1..MAX_SAMPLE_SIZE).contains(&sample.len()) && config.initializer.model().is_none() {
            fold_initializer = Some(config.initializer.prepare_vectors(
                &corpus.tokenized,
                config.options,
                WordSelection::Corpus,
            )?);
        } else if !sample.is_empty() {
            let occurrence_count: usize =
                sample.iter().map(|example| example.occurrence_count).sum();
            let distinct_count =
                corpus.tokenized.size.example_count as usize * sample.len() / occurrence_count;
            let size = (distinct_count / FOLD_COUNT).min(2 * MIN_HOLDOUT_SIZE);
            // Splitting by hash keeps duplicates on the same side.
            let max_hash = sample[size.min(sample.len() - 1)].hash;
            holdout_size = sample.partition_point(|example| example.hash < max_hash);
        }
        let label_weights = config.label_weights.cloned();
        let scope_trainer = ScopeTrainer::new(corpus, config.options, config.initializer.model())?;
        Ok(Self {
            sample,
            holdout_size,
            fold_initializer,
            label_weights,
            folds: Vec::new(),
            scope_trainer,
            held_out_skill: None,
        })
    }

    /// Returns the hash below which the main run must hold examples out.
    pub fn get_holdout_max_hash(&self) -> u32 {
        if self.holdout_size > 0 { self.sample[self.holdout_size].hash } else { 0 }
    }

    /// Trains each fold for `epoch_count` epochs.
    fn train_folds(&mut self, context: &TrainingContext, epoch_count: usize) -> Result<()> {
        let (options, sample) = (&context.data.options, &self.sample);
        if let Some(initializer) = &self.fold_initializer.take() {
            let label_weights = self.label_weights.as_ref();
            let config =
                TrainingConfig { initializer, label_weights, ..TrainingConfig::new(options) };
            let ranges = split_validation_ranges(sample, FOLD_COUNT, MIN_HOLDOUT_SIZE);
            let folds = parallel::map(options.thread, ranges.into_iter(), |(), range| {
                Fold::new(read_training_examples(sample, &range, options)?, sample, range, config)
            })?;
            self.folds = folds.into_iter().flatten().collect();
        }
        // Interrupts are checked between jobs, so each job is a single epoch.
        for epoch in 1..=epoch_count {
            parallel::for_each(options.thread, self.folds.iter_mut(), |(), fold| {
                fold.train_until(epoch)
            })?;
        }
        Ok(())
    }

    /// Builds the calibrated model from `matrices`, which have been trained for `epoch_count` epochs.
    /// `skip_cross_validation` saves time, and leaves a small corpus's logits at the base scale.
    pub fn build_calibrated_model(
        &mut self,
        context: &TrainingContext,
        mut matrices: Matrices,
        epoch_count: usize,
        skip_cross_validation: bool,
    ) -> Result<Model> {
        // fastText's recipe has neither a sample nor a bias, and is not calibrated.
        if self.sample.is_empty() && context.data.bias.is_none() {
            return context.build_model(matrices, None, Vec::new(), Vec::new());
        }
        let mut runs = Vec::new();
        if !skip_cross_validation {
            self.train_folds(context, epoch_count)?;
            runs.extend(self.folds.iter_mut().map(|fold| HeldOutRun {
                context: &fold.run.context,
                matrices: &mut fold.run.matrices,
                examples: &self.sample[fold.validation_range.clone()],
            }));
        }
        if self.holdout_size > 0 {
            let examples = &self.sample[..self.holdout_size];
            runs.push(HeldOutRun { context, matrices: &mut matrices, examples });
        }
        let (results, mixture_weights) = evaluate_runs(runs, context.data.options.thread)?;
        context.train_on_holdout(&mut matrices, epoch_count)?;
        let matrices = mixture_weights.add_head(context, matrices)?;
        let (mut texts, mut pruning_stats) = (Vec::new(), Vec::new());
        for result in results {
            texts.extend(result.texts);
            pruning_stats.extend(result.pruning_stats);
        }
        let config = context.get_calibration_config();
        let (fit, top_probabilities) = config.fit(&texts)?;
        self.held_out_skill = compute_held_out_skill(&config, &texts, &top_probabilities);
        let pruning_scales =
            compute_scales(&pruning_stats, fit.calibration.as_ref(), fit.output_scale);
        let (features, threads) = (context.data.features(), context.parallel_config.threads);
        let scope_models =
            self.scope_trainer.build_models(features, &texts, &top_probabilities, threads)?;
        context.build_model(matrices, Some(fit), pruning_scales, scope_models)
    }
}
