//! Chooses the number of threads, the sizes of their work, the row format and the replicated rows.

use super::WorkSizes;
use super::data::TrainingData;
use super::loss::Scoring;
use super::overrides::{TestOverrides, override_or};
use super::replicas::{HotRows, ReplicaLimits, compute_cache_capacity};
use super::row_access::{RowAccessStats, estimate_rows_per_example};
use super::step::{RelativeRates, SPARSIFY_THRESHOLD, StepConfig};
use crate::error::Result;
use crate::kernel::{Element, FixedPoint16, padded};
use crate::sys::parallel::thread_count;

/// The number of floats that a job reads, which takes about a millisecond.
const FLOATS_PER_JOB: f32 = 16e6;
/// The number of input features in a batch.
const FEATURES_PER_BATCH: f32 = 4096.0;
/// With `thread=0`, each thread of a classifier gets at least this many examples per epoch.
const MIN_EXAMPLES_PER_THREAD: usize = 1000;
/// The largest number of output rows that word vectors replicate. Stale rows slow CBOW's
/// convergence, and the rows of rarer words are not contended.
const MAX_HOT_WORDS: usize = 128;

/// The input matrix uses 16-bit fixed point if its floats would take more bytes, and exceed the cache.
const MIN_FIXED_POINT_BYTES: usize = 16 << 20;
/// With more columns, the random initial values would be below the fixed-point resolution.
const MAX_FIXED_POINT_COLUMNS: usize = 512;
/// The matrix is converted to floats once a weight exceeds this. The rest of the range, up to 64,
/// is headroom for the jobs in progress.
const OVERFLOW_THRESHOLD: f32 = 48.0;

/// How a run uses threads and memory.
pub struct ParallelConfig {
    pub threads: usize,
    /// Equal to `threads`, except in lockstep tests.
    pub worker_count: usize,
    /// The number of examples in a job of one worker, and in a batch.
    job_size: usize,
    pub batch_size: usize,
    pub step: StepConfig,
    /// Whether the input matrix starts in fixed point.
    pub uses_fixed_point: bool,
    /// See [`OVERFLOW_THRESHOLD`].
    pub overflow_threshold: f32,
    pub hot_inputs: HotRows,
    pub hot_outputs: HotRows,
}

impl ParallelConfig {
    /// Chooses the configuration for matrices of `width` columns.
    pub fn new(
        data: &TrainingData,
        width: usize,
        allows_fixed_point: bool,
        overrides: TestOverrides,
    ) -> Result<Self> {
        let TrainingData { options, examples, loss, .. } = data;
        let floats_per_example = estimate_rows_per_example(data) * padded(width) as f32;
        let min_examples = if options.is_supervised() { MIN_EXAMPLES_PER_THREAD } else { 4 };
        let useful_threads = ((examples.count as f32 * floats_per_example / FLOATS_PER_JOB)
            as usize)
            .min(examples.count / min_examples);
        let max_threads = if options.thread > 0 { examples.count } else { useful_threads };
        let threads = thread_count(options.thread).min(max_threads).max(1);
        let worker_count = threads * override_or!(overrides.lockstep, 1);

        // A replica can miss `uses_per_merge × worker_count` updates.
        let uses_per_merge = (128.0 / worker_count as f32).clamp(8.0, 64.0);
        let max_job_size = ((FLOATS_PER_JOB / floats_per_example) as usize)
            .min(examples.count / worker_count / 16)
            .max(1);
        let batch_size = ((FEATURES_PER_BATCH / examples.mean_feature_count).min(uses_per_merge)
            as usize)
            .clamp(1, max_job_size);

        let row_bytes = f32::compute_stride(width) * size_of::<f32>();
        let cache_capacity = compute_cache_capacity(row_bytes);
        let uses_fixed_point = allows_fixed_point
            && FixedPoint16::compute_stride(width) * size_of::<FixedPoint16>() < row_bytes
            && width <= MAX_FIXED_POINT_COLUMNS
            && data.input_row_count() * row_bytes
                > override_or!(overrides.min_fixed_point_bytes, MIN_FIXED_POINT_BYTES);

        let mut hot_inputs = HotRows::empty(data.input_row_count());
        let mut hot_outputs = HotRows::empty(data.target_count());
        if worker_count > 1 {
            let uses = RowAccessStats::estimate(data, batch_size)?;
            let batches_per_epoch = examples.count as f32 / (worker_count * batch_size) as f32;
            let mut limits =
                ReplicaLimits { batches_per_epoch, uses_per_merge, max_rows: cache_capacity };
            hot_inputs = HotRows::select_frequent(&uses.input, limits);
            hot_outputs = if loss.scoring() == Scoring::Dense {
                // Every step reads every row, so even a rarely written row needs a replica.
                limits.max_rows *= 4;
                HotRows::select(&uses.output, 0.0, limits)
            } else if options.is_supervised() {
                HotRows::select_frequent(&uses.output, limits)
            } else {
                (limits.uses_per_merge, limits.max_rows) = (uses_per_merge / 4.0, MAX_HOT_WORDS);
                HotRows::select_frequent(&uses.output, limits)
            };
        }

        let step = StepConfig {
            target_count: data.target_count(),
            block_size: choose_block_size(data, worker_count, cache_capacity),
            sparsify_threshold: override_or!(overrides.sparsify_threshold, SPARSIFY_THRESHOLD),
            loss_interval: if options.is_supervised() {
                (examples.count / 1024).clamp(1, 64)
            } else {
                64
            },
        };
        Ok(Self {
            threads,
            worker_count,
            job_size: max_job_size / batch_size * batch_size,
            batch_size,
            step,
            uses_fixed_point,
            overflow_threshold: override_or!(overrides.overflow_threshold, OVERFLOW_THRESHOLD),
            hot_inputs,
            hot_outputs,
        })
    }

    /// Returns the sizes of each thread's work.
    pub fn get_work_sizes(&self) -> WorkSizes {
        let workers_per_thread = self.worker_count / self.threads;
        WorkSizes {
            threads: self.threads,
            job_size: self.job_size * workers_per_thread,
            batch_size: self.batch_size * workers_per_thread,
        }
    }

    /// Returns the damping of replica merges for the input and the output matrix, whose hot rows
    /// move at `rates`. Two workers need none.
    ///
    /// The factors were tuned so that 64 workers in lockstep match one worker on cooking at `lr=1`.
    pub fn compute_damping(&self, rates: RelativeRates) -> [f32; 2] {
        if self.worker_count > 2 { [10.0 / rates.hidden, 0.3 / rates.output] } else { [0.0; 2] }
    }
}

/// Returns the number of steps to score together. The steps of a block miss each other's updates,
/// as concurrent workers do, so blocks are used only where output rows dominate the time.
fn choose_block_size(data: &TrainingData, worker_count: usize, cache_capacity: usize) -> usize {
    let (target_count, feature_count) = (data.target_count(), data.examples.mean_feature_count);
    if !data.options.is_supervised() || target_count <= 64 {
        return 1;
    }
    let max_size = match data.loss.scoring() {
        Scoring::Dense if target_count as f32 > 2.0 * feature_count => usize::MAX,
        Scoring::Dense | Scoring::Sampled => 1,
        // P@1 on cooking fell by 0.01 when a block's learning rates summed to more than 1.
        Scoring::PerTarget => {
            (cache_capacity as f32 / 4.0 / feature_count).min(1.0 / data.options.lr as f32) as usize
        }
    };
    1 << (16 / worker_count).min(max_size).clamp(1, 4).ilog2()
}
