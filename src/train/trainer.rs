//! The epoch loop: from a corpus and a full set of options to a calibrated model.

use std::ops::ControlFlow;
use std::sync::Arc;

use serde::Serialize;

use super::ProgressCallback;
use super::calibrate::calibrator::Calibrator;
use super::init::pretrained::WordSelection;
use super::run::{Run, TrainingConfig};
use super::skill::compute_training_skill;
#[cfg(feature = "test-hooks")]
use super::traffic::CoherenceEstimate;
use super::validation::{Validation, ValidationScores};
use crate::corpus::read::Corpus;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::model::Model;
use crate::options::Recipe;

/// One entry of the training history.
#[derive(Clone, Copy, Serialize)]
pub struct EpochRecord {
    /// The 1-based epoch number.
    pub epoch: usize,
    /// The mean training loss.
    pub loss: f64,
    #[serde(flatten)]
    pub validation_scores: Option<ValidationScores>,
}

/// The results of a run.
pub struct TrainingResult {
    pub model: Model,
    pub history: Vec<EpochRecord>,
    /// The number of epochs that `model` has had. Early stopping discards the later ones.
    pub epoch_count: usize,
    /// See `skill.rs`. `None` if there are too few examples to tell.
    pub skill: Option<f64>,
}

/// The best model so far, for early stopping.
struct Checkpoint {
    epoch: usize,
    objective: f64,
    model: Model,
}

/// A model in training, with the calibrator that finishes it.
pub struct Trainer {
    run: Run,
    calibrator: Calibrator,
    epoch_count: usize,
    history: Vec<EpochRecord>,
}

impl Trainer {
    /// Encodes the corpus and initializes the weights.
    pub fn new(corpus: Arc<Corpus>, config: TrainingConfig) -> Result<Self> {
        config.options.validate()?;
        let calibrator = Calibrator::new(&corpus, config)?;
        let initializer = &config.initializer.prepare_vectors(
            &corpus.tokenized,
            config.options,
            WordSelection::CorpusScripts,
        )?;
        let run = Run::new(
            corpus,
            TrainingConfig { initializer, ..config },
            calibrator.get_holdout_max_hash(),
        )?;
        Ok(Self {
            run,
            calibrator,
            epoch_count: config.options.epoch as usize,
            history: Vec::new(),
        })
    }

    /// Returns the model's dictionary.
    pub fn dict(&self) -> &Dictionary {
        &self.run.context.data.dict
    }

    /// Returns the number of threads that training uses.
    pub fn thread_count(&self) -> usize {
        self.run.context.parallel_config.threads
    }

    /// Estimates the memory traffic between the workers.
    #[cfg(feature = "test-hooks")]
    pub fn estimate_traffic(&self) -> Result<CoherenceEstimate> {
        CoherenceEstimate::from_run(&self.run)
    }

    /// Runs the next epoch. `on_progress` periodically gets the completed fraction of all epochs and
    /// the mean loss, and aborts training by returning an error.
    pub fn run_epoch(&mut self, on_progress: ProgressCallback) -> Result<()> {
        let loss = self.run.run_epoch(on_progress)?;
        let epoch = self.history.len() + 1;
        self.history.push(EpochRecord { epoch, loss, validation_scores: None });
        on_progress(epoch as f64 / self.epoch_count as f64, loss)
    }

    /// Returns the model after the epochs so far. With `skip_cross_validation` that is faster for a
    /// small corpus, and the model is less well calibrated.
    pub fn snapshot(&mut self, skip_cross_validation: bool) -> Result<Model> {
        let (matrices, epochs) = (self.run.snapshot()?, self.history.len());
        self.calibrator.build_calibrated_model(
            &self.run.context,
            matrices,
            epochs,
            skip_cross_validation,
        )
    }

    /// Runs the remaining epochs, and returns the results. `on_epoch` gets each epoch's record,
    /// and may stop training early.
    pub fn fit(
        mut self,
        validation: Option<Validation>,
        on_progress: ProgressCallback,
        mut on_epoch: impl FnMut(&EpochRecord) -> Result<ControlFlow<()>>,
    ) -> Result<TrainingResult> {
        let mut best: Option<Checkpoint> = None;
        for epoch in self.history.len() + 1..=self.epoch_count {
            self.run_epoch(on_progress)?;
            let mut has_stalled = false;
            if let Some(Validation { open_sources, patience }) = validation {
                let model = self.snapshot(false)?;
                let scores =
                    ValidationScores::compute(&model, open_sources()?, self.thread_count())?;
                self.history[epoch - 1].validation_scores = Some(scores);
                if let Some(patience) = patience {
                    let objective = scores.objective();
                    best.take_if(|best| objective > best.objective);
                    let best = best.get_or_insert(Checkpoint { epoch, objective, model });
                    has_stalled = epoch - best.epoch >= patience;
                }
            }
            if on_epoch(&self.history[epoch - 1])?.is_break() || has_stalled {
                break;
            }
        }
        let Self { run, mut calibrator, history, .. } = self;
        let epoch_count = best.as_ref().map_or(history.len(), |checkpoint| checkpoint.epoch);
        let model = match best {
            Some(checkpoint) => checkpoint.model,
            None => calibrator.build_calibrated_model(
                &run.context,
                run.matrices,
                history.len(),
                false,
            )?,
        };
        // Calibration rescales the logits, so a calibrated model's training loss says little.
        let skill = match model.options.recipe {
            Recipe::Auto => calibrator.held_out_skill,
            Recipe::Fasttext => {
                history.last().and_then(|last| compute_training_skill(&run.context.data, last.loss))
            }
        };
        Ok(TrainingResult { model, history, epoch_count, skill })
    }

    /// Runs the remaining epochs without validation or callbacks, and returns the model.
    pub fn finish(self) -> Result<Model> {
        Ok(self.fit(None, &mut |_, _| Ok(()), |_| Ok(ControlFlow::Continue(())))?.model)
    }
}
