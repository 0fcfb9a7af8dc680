//! Assembles a training run from a corpus and options, and runs its epochs.

use std::collections::HashMap;
use std::sync::Arc;

use rand::SeedableRng;

use super::data::TrainingData;
use super::init::Initializer;
use super::init::dictionary::build_dictionary;
use super::init::pretrained::VectorFeatures;
use super::init::replay::Replay;
use super::init::warm_start::WarmStart;
use super::init::weights::WeightInitializer;
use super::loss::factory::create_loss;
use super::loss::label_prior::LabelPrior;
use super::matrices::{DIVERGENCE_ERROR, DIVERGENCE_LIMIT, InputMatrix, Matrices};
use super::overrides::{TestOverrides, override_or};
use super::parallel_config::ParallelConfig;
use super::replicas::RowReplicas;
use super::rule::factory::create_update_rule;
use super::rule::{RuleSetup, UpdateRule};
use super::step::{RelativeRates, Step};
use super::worker::classifier::ClassifierWorker;
#[cfg(feature = "test-hooks")]
use super::worker::lockstep::Lockstep;
use super::worker::window::WindowWorker;
use super::{ProgressCallback, Schedule, Worker};
use crate::corpus::encode::Encoder;
use crate::corpus::examples::Subset;
use crate::corpus::read::Corpus;
use crate::error::Result;
use crate::kernel::matrix::{Matrix, SharedMatrixView};
use crate::kernel::rowset::RowSet;
use crate::kernel::{OverflowFlag, WritableElement};
use crate::options::Options;
use crate::sys::{Random, memory, parallel};

/// The arguments of a run, apart from the corpus.
#[derive(Clone, Copy)]
pub struct TrainingConfig<'a> {
    pub options: &'a Options,
    /// The source of the initial weights.
    pub initializer: &'a Initializer,
    /// Class weights, keyed by label. A missing label has weight 1.
    pub label_weights: Option<&'a HashMap<Vec<u8>, f32>>,
    pub overrides: TestOverrides,
}

impl<'a> TrainingConfig<'a> {
    /// Configures training from scratch, with no class weights.
    pub fn new(options: &'a Options) -> Self {
        let overrides = TestOverrides::default();
        Self { options, initializer: &Initializer::Random, label_weights: None, overrides }
    }
}

/// The immutable state of a run.
pub struct TrainingContext {
    pub data: TrainingData,
    pub parallel_config: ParallelConfig,
    pub rule: Box<dyn UpdateRule>,
    /// If set, the matrices hold coordinates in this basis; see `WeightInitializer::generate_basis`.
    pub basis: Option<Arc<Matrix>>,
    pub initializer: Initializer,
}

/// A training run in progress.
pub struct Run {
    pub context: TrainingContext,
    pub matrices: Matrices,
    schedule: Schedule,
}

/// Fails unless there is memory for the bitmaps that record which buckets training uses. They grow
/// on demand, and a failed allocation would abort the process.
fn ensure_buckets_fit(options: &Options) -> Result<()> {
    // A run holds four bitmaps of up to two bits per bucket. Up to eight cross-validation folds or
    // trials run concurrently, in addition to the main run and a snapshot of it.
    let run_count = 2 + parallel::thread_count(options.thread).min(8);
    let bucket = if options.has_ngrams() { options.bucket } else { 0 };
    memory::ensure_available(
        (bucket as usize).saturating_mul(run_count),
        &format!("Lower bucket={bucket}"),
    )
}

/// Builds the dictionary and the loss, and encodes the corpus.
fn prepare_data(
    corpus: &Corpus,
    config: TrainingConfig,
    setup: RuleSetup,
    holdout_threshold: u32,
) -> Result<TrainingData> {
    let TrainingConfig { options, initializer, label_weights, overrides } = config;
    let dict = build_dictionary(initializer, &corpus.tokenized, options)?;
    let counts = dict.target_counts(options.is_supervised());
    let mut loss = create_loss(options, counts, setup.allows_sampled_softmax)?;
    let label_weights: Option<Vec<_>> = label_weights.map(|weights| {
        (0..dict.label_count())
            .map(|label| *weights.get(dict.label(label)).unwrap_or(&1.0))
            .collect()
    });
    let weights = WeightInitializer { source: initializer, options, setup, dict: &dict };
    let (row_norms, mut synthetic_examples) = (weights.compute_inherited_norms()?, Vec::new());
    let mut warm_start = None;
    // A pruned model is only ever fine-tuned on its own corpus.
    if let Some(model) = initializer.model().filter(|model| model.dict.pruned.is_none())
        && setup.replays_labels
        && override_or!(overrides.replay, true)
    {
        let warm_start = warm_start.insert(WarmStart::new(model, &corpus.tokenized, &dict));
        let held_out_count = corpus.sample.partition_point(|x| x.hash < holdout_threshold);
        let replay = Replay { model, row_norms: &row_norms, warm_start, dict: &dict, options };
        synthetic_examples = replay.generate_examples(&corpus.sample[held_out_count..])?;
    }
    let encoder = Encoder {
        corpus,
        synthetic_examples: &synthetic_examples,
        dict: &dict,
        options,
        label_weights: label_weights.as_deref(),
        repeats_weighted_examples: setup.repeats_weighted_examples,
        keeps_unlabelled_examples: loss.is_multilabel(),
        holdout_threshold,
    };
    let mut inherited_rows = weights.find_inherited_rows(&row_norms);
    let mut inherited_ids = Vec::from_iter(RowSet::new(&inherited_rows).members());
    if let Initializer::Pretrained(vectors) = initializer {
        vectors.iter_ngram_rows(&dict).for_each(|row| inherited_rows.insert(row));
    }
    let examples = encoder.encode(inherited_rows)?;
    if let Some(warm_start) = &mut warm_start {
        examples.stored_rows.map_to_ranks(&mut inherited_ids, 0);
        warm_start.inherited_features = RowSet::from_members(inherited_ids.into_iter());
    }
    loss.allocate_feature_state(examples.stored_rows.size());
    let bias = weights.has_bias().then(|| {
        let weight_sums =
            initializer.add_inherited_label_counts(&dict, &examples.label_weight_sums);
        loss.compute_bias(&LabelPrior::new(counts, &weight_sums))
    });
    let vectors = match initializer {
        Initializer::Pretrained(vectors) => {
            Some(VectorFeatures::new(vectors.clone(), &dict, &examples.stored_rows))
        }
        _ => None,
    };
    let keep_probabilities = if options.is_supervised() {
        Vec::new()
    } else {
        dict.compute_keep_probabilities(options.t)
    };
    let options = options.clone();
    Ok(TrainingData {
        options,
        dict,
        examples,
        loss,
        bias,
        vectors,
        warm_start,
        label_weights,
        keep_probabilities,
    })
}

impl Run {
    /// Encodes `corpus`, and releases it before allocating the weights, to limit peak memory.
    /// Examples whose hash is below `holdout_threshold` are held out.
    pub fn new(
        corpus: Arc<Corpus>,
        config: TrainingConfig,
        holdout_threshold: u32,
    ) -> Result<Self> {
        let (options, mut rule) = (config.options, create_update_rule(config.options.recipe));
        ensure_buckets_fit(options)?;
        let setup = rule.setup();
        let data = prepare_data(&corpus, config, setup, holdout_threshold)?;

        let weights =
            WeightInitializer { source: config.initializer, options, setup, dict: &data.dict };
        let basis = weights.generate_basis()?.map(Arc::new);
        let width = basis.as_ref().map_or(options.dim, |basis| basis.shape().0);
        let threads = corpus.tokenized.words.thread_count();
        let input_bytes = data.input_row_count() * width * size_of::<f32>();
        let release_corpus = move || {
            drop(corpus);
            memory::trim_heap(input_bytes);
        };
        let parallel_config = parallel::join(threads, release_corpus, || {
            ParallelConfig::new(&data, width, weights.allows_fixed_point(), config.overrides)
        })?;

        let ParallelConfig { worker_count, hot_inputs, hot_outputs, .. } = &parallel_config;
        let input_shape = (hot_inputs.compute_matrix_height(*worker_count), width);
        let stored_rows = &data.examples.stored_rows;
        let input = if parallel_config.uses_fixed_point {
            InputMatrix::FixedPoint(weights.create_fixed_point_input(input_shape, stored_rows)?)
        } else {
            InputMatrix::Float(weights.create_float_input(input_shape, stored_rows)?)
        };
        let output_shape = (hot_outputs.compute_matrix_height(*worker_count), width);
        let output = weights.create_output(output_shape, &*data.loss, data.warm_start.as_ref())?;
        rule.fit(&data, &output, parallel_config.threads)?;

        let initializer = config.initializer.clone();
        Ok(Self {
            context: TrainingContext { data, parallel_config, rule, basis, initializer },
            matrices: Matrices { input, output },
            schedule: Schedule::new(
                Subset::Main,
                options.lr as f32,
                options.epoch as usize,
                options.seed,
            ),
        })
    }

    /// Trains for one epoch, and returns its mean loss.
    pub fn run_epoch(&mut self, on_progress: ProgressCallback) -> Result<f64> {
        self.context.run_epoch(&mut self.matrices, &mut self.schedule, on_progress)
    }

    /// Returns a copy of the current weights.
    pub fn snapshot(&self) -> Result<Matrices> {
        self.matrices.try_clone(self.context.parallel_config.threads)
    }
}

impl TrainingContext {
    /// Trains for one epoch of `schedule`, and returns its mean loss.
    pub fn run_epoch(
        &self,
        Matrices { input, output }: &mut Matrices,
        schedule: &mut Schedule,
        on_progress: ProgressCallback,
    ) -> Result<f64> {
        let threads = self.parallel_config.threads;
        schedule.start_epoch(&self.data.examples);
        while schedule.remaining_partitions > 0 {
            let overflow_flag = OverflowFlag::new(self.parallel_config.overflow_threshold);
            // SAFETY: only the Hogwild workers get these views, and they trust no weight as an index.
            let output = unsafe { output.share_unsynchronized() };
            match input {
                InputMatrix::Float(input) => {
                    // SAFETY: as above.
                    let input = unsafe { input.share_unsynchronized() };
                    self.run_partition(input, output, schedule, on_progress)
                }
                InputMatrix::FixedPoint(input) => {
                    // SAFETY: as above.
                    let input =
                        unsafe { input.share_unsynchronized() }.with_overflow_flag(&overflow_flag);
                    self.run_partition(input, output, schedule, on_progress)
                }
            }?;
            if overflow_flag.is_set() {
                input.convert_to_float(threads)?;
            }
        }
        let mean_loss = schedule.epoch_loss.mean();
        let is_valid = mean_loss.is_finite() && output.is_within(DIVERGENCE_LIMIT, threads)?;
        if is_valid { Ok(mean_loss) } else { Err(DIVERGENCE_ERROR) }
    }

    /// Creates the workers, and runs them on the next partition.
    fn run_partition<C: WritableElement>(
        &self,
        input: SharedMatrixView<C>,
        output: SharedMatrixView,
        schedule: &mut Schedule,
        on_progress: ProgressCallback,
    ) -> Result<()> {
        let Self { data, parallel_config: config, rule, .. } = self;
        let [input_damping, output_damping] =
            config.compute_damping(if data.options.is_supervised() {
                rule.estimate_hot_row_rates()
            } else {
                // Each of a word's rows receives the whole gradient.
                let hidden = data.examples.word_features.compute_mean_feature_count(&data.dict);
                RelativeRates { hidden, output: 1.0 }
            });
        let bias = data.bias.as_deref().unwrap_or_default();
        let mut seed_rng = Random::from_rng(&mut schedule.rng);
        let states = (0..config.worker_count).map(|index| {
            let input = RowReplicas::new(&config.hot_inputs, input, index, input_damping);
            let output = RowReplicas::new(&config.hot_outputs, output, index, output_damping);
            (
                input,
                Step::new(&*data.loss, bias, output, config.step, Random::from_rng(&mut seed_rng)),
            )
        });
        if data.options.is_supervised() {
            let workers =
                states.map(|(input, step)| ClassifierWorker::new(data, &**rule, input, step));
            self.run_workers(workers.collect(), input.overflow_flag, schedule, on_progress)
        } else {
            let workers = states.map(|(input, step)| WindowWorker::new(data, input, step));
            self.run_workers(
                workers.collect::<Result<_>>()?,
                input.overflow_flag,
                schedule,
                on_progress,
            )
        }
    }

    fn run_workers(
        &self,
        workers: Vec<impl Worker>,
        overflow_flag: Option<&OverflowFlag>,
        schedule: &mut Schedule,
        on_progress: ProgressCallback,
    ) -> Result<()> {
        let (examples, sizes) = (&self.data.examples, self.parallel_config.get_work_sizes());
        #[cfg(feature = "test-hooks")]
        if workers.len() > sizes.threads {
            let (group_size, mut workers) = (workers.len() / sizes.threads, workers.into_iter());
            let groups =
                (0..sizes.threads).map(|_| Lockstep::new(workers.by_ref().take(group_size)));
            return schedule.run_partition(examples, sizes, groups, overflow_flag, on_progress);
        }
        schedule.run_partition(examples, sizes, workers.into_iter(), overflow_flag, on_progress)
    }
}
