//! The last stages of a run: scoring the held-out examples, training on them, and building the model.

use super::Schedule;
use super::calibrate::config::{BaseScale, CalibrationConfig, get_base_multiplier};
use super::calibrate::fit::CalibrationFit;
use super::calibrate::inherited::CalibrationPrior;
use super::calibrate::logits::{HeldOutText, LogitCollector};
use super::calibrate::teacher::Teacher;
use super::data::TrainingData;
use super::matrices::Matrices;
use super::run::TrainingContext;
use crate::compress::prune::collect_row_keys;
use crate::compress::prune::scale::{PruningStats, measure_stats};
use crate::corpus::examples::Subset;
use crate::corpus::sample::SampledExample;
use crate::error::Result;
use crate::format::bias::encode_bias;
use crate::kernel::matrix::Matrix;
use crate::model::Model;
use crate::model::activation::Activation;
use crate::model::appendix::{Appendix, PruningScale};
use crate::model::scope::{ScopeModel, limit_total_size};
use crate::model::surface_forms;
use crate::model::weights::{Storage, Weights};
use crate::options::Options;

/// The maximum number of epochs on the hold-out set. More would change the weights little, and early
/// stopping repeats them after every epoch of the main run.
const MAX_HOLDOUT_EPOCHS: usize = 20;

/// The measurements on a set of held-out examples.
pub struct HoldoutResults {
    pub texts: Vec<HeldOutText>,
    pub pruning_stats: Vec<PruningStats>,
}

/// Wraps the stored input rows so that feature ids index them.
fn wrap_input_storage(
    TrainingData { options, dict, examples, .. }: &TrainingData,
    storage: Storage,
) -> Weights {
    Weights::sparse(storage, examples.stored_rows.clone(), dict.input_row_count(options.bucket))
}

impl TrainingContext {
    /// Returns the form of this run's calibration.
    pub fn get_calibration_config(&self) -> CalibrationConfig {
        let TrainingData { options, examples, warm_start, .. } = &self.data;
        let mean_feature_count = self.rule.mean_feature_count().max(1.0);
        let (multiplier, prior) = match (self.initializer.model(), warm_start) {
            (Some(model), Some(warm_start)) => {
                let prior = CalibrationPrior::inherit(
                    model,
                    options.portable,
                    self.data.loss.predicts_with_softmax(),
                    mean_feature_count,
                    warm_start.example_fraction,
                );
                (warm_start.logit_divisor / prior.values[0].exp(), prior)
            }
            // The output rows of an initial model have been scaled already.
            (Some(_), None) => (1.0, CalibrationPrior::IDENTITY),
            (None, _) => (get_base_multiplier(examples.count as f32), CalibrationPrior::IDENTITY),
        };
        let base_scale = BaseScale {
            multiplier,
            mean_feature_count,
            // This value approximates the square-root pooling of training. It is an integer so that
            // the encoded bias sums exactly, in any order.
            pseudo_count: if options.portable { 0.0 } else { mean_feature_count.round() },
        };
        CalibrationConfig {
            activation: Activation::from_loss(options.loss),
            applies_softmax: self.data.loss.predicts_with_softmax(),
            portable: options.portable,
            label_count: self.data.target_count(),
            base_scale,
            prior,
        }
    }

    /// Calls `callback` with a collector that scores texts with `matrices`.
    pub fn with_logit_collector<R>(
        &self,
        matrices: &mut Matrices,
        callback: impl FnOnce(LogitCollector) -> Result<R>,
    ) -> Result<R> {
        let (data, input_matrix) =
            (&self.data, matrices.input.convert_to_float(self.parallel_config.threads)?);
        // `Weights` owns its storage, so the matrix is moved there and back.
        let storage = Storage::Padded(std::mem::replace(input_matrix, Matrix::zeros(0, 1)?));
        let (input, zeros) = (wrap_input_storage(data, storage), vec![0.0; data.target_count()]);
        let result = callback(LogitCollector {
            data,
            config: self.get_calibration_config(),
            input: &input,
            output: &matrices.output,
            biases: data.bias.as_ref().unwrap_or(&zeros),
            // No parameter of a portable model depends on the length.
            uses_crops: !data.options.portable,
            teacher: None,
        });
        *input_matrix = input.into_matrix().expect("the storage is not shared");
        result
    }

    /// Scores `examples`, which `matrices` must not have been trained on.
    pub fn evaluate_holdout(
        &self,
        matrices: &mut Matrices,
        examples: &[SampledExample],
    ) -> Result<HoldoutResults> {
        let (data, threads) = (&self.data, self.parallel_config.threads);
        let teacher = match self.initializer.model() {
            Some(initial_model) => Teacher::detect(initial_model, examples, threads)?,
            None => None,
        };
        let surface_forms = surface_forms::find_surface_forms(&data.options, &data.dict, threads)?;
        let texts: Vec<&[u8]> = examples.iter().map(|example| &*example.text).collect();
        self.with_logit_collector(
            matrices,
            |collector @ LogitCollector { input, output, biases, .. }| {
                let mut keys =
                    collect_row_keys(input.compute_norms(threads)?, &data.dict, &surface_forms);
                let pruning_stats = measure_stats(
                    data.features(),
                    input,
                    (output, biases),
                    &mut keys,
                    &texts,
                    threads,
                )?;
                let collector = LogitCollector { teacher: teacher.as_ref(), ..collector };
                Ok(HoldoutResults {
                    texts: collector.collect_logits(examples, threads)?,
                    pruning_stats,
                })
            },
        )
    }

    /// Trains on the hold-out set, after the other examples have had `epoch_count` epochs.
    pub fn train_on_holdout(&self, matrices: &mut Matrices, epoch_count: usize) -> Result<()> {
        let TrainingData { options, examples, .. } = &self.data;
        if examples.held_out.count == 0 {
            return Ok(());
        }
        let epoch_count = epoch_count.min(MAX_HOLDOUT_EPOCHS);
        let mut schedule =
            Schedule::new(Subset::HeldOut, options.lr as f32, epoch_count, !options.seed);
        for _ in 0..epoch_count {
            self.run_epoch(matrices, &mut schedule, &mut |_, _| Ok(()))?;
        }
        Ok(())
    }

    /// Builds the model, with the scales of `fit` applied to its output rows and its bias.
    pub fn build_model(
        &self,
        Matrices { input, output }: Matrices,
        fit: Option<CalibrationFit>,
        pruning_scales: Vec<PruningScale>,
        mut scope_models: Vec<ScopeModel>,
    ) -> Result<Model> {
        let (TrainingData { options, dict, examples, bias, .. }, threads) =
            (&self.data, self.parallel_config.threads);
        let input = input.into_storage(examples.stored_rows.size(), threads)?;
        let mut input = wrap_input_storage(&self.data, input);
        let mut output = output.truncated(self.data.target_count());
        if options.normalize {
            surface_forms::fill_surface_form_rows(&mut input, options, dict, threads)?;
        }
        let input_bytes = dict.input_row_count(options.bucket) * options.dim * size_of::<f32>();
        limit_total_size(&mut scope_models, input_bytes);
        let mut appendix = Appendix {
            scope_models,
            trained_by: Some(env!("CARGO_PKG_VERSION").into()),
            pruning_scales,
            is_class_weighted: self
                .data
                .label_weights
                .iter()
                .any(|x| x.iter().any(|&weight| weight != x[0]))
                || self.initializer.model().is_some_and(|model| model.appendix.is_class_weighted),
            metadata: self.initializer.model().and_then(|model| model.appendix.metadata.clone()),
            ..Appendix::default()
        };
        if self.data.label_counts() != dict.target_counts(true) {
            appendix.label_counts = self.data.label_counts().to_vec();
        } else if let Some(initial_model) = self.initializer.model()
            && initial_model.dict.target_counts(true) == dict.target_counts(true)
        {
            appendix.label_counts.clone_from(&initial_model.appendix.label_counts);
        }
        let mut bias = bias.clone();
        if let Some(CalibrationFit { output_scale, bias_scale, calibration }) = fit {
            appendix.calibration = calibration;
            for index in 0..self.data.target_count() {
                output.padded_row_mut(index).iter_mut().for_each(|value| *value *= output_scale);
            }
            bias.iter_mut().flatten().for_each(|value| *value *= bias_scale);
        }
        let input = input.with_basis(self.basis.clone());
        let output = Weights::from(output).with_basis(self.basis.clone());
        let mut options = Options { thread: threads, ..options.clone() };
        if let Some(initial_model) = self.initializer.model().filter(|_| dict.pruned.is_some()) {
            // A pruned model keeps the record of its original training through fine-tuning.
            options = Options { epoch: options.epoch, ..initial_model.options.clone() };
            appendix.trained_by = initial_model.appendix.trained_by.clone();
            appendix.report = initial_model.appendix.report.clone();
            appendix.pruning_scales.clear();
            appendix.scope_models = initial_model.appendix.scope_models.clone();
        }
        let model = Model::new(options, dict.clone(), input, output, appendix);
        Ok(match bias {
            Some(bias) => encode_bias(model, &bias),
            None => model,
        })
    }
}
