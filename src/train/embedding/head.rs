//! Trains a linear classifier on pretrained vectors, through the frozen output rows of a run.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::corpus::example::Example;
use crate::corpus::examples::Subset;
use crate::corpus::shuffle::OrderedPartition;
use crate::dict::ABSENT;
use crate::error::Result;
use crate::features::subwords::Subwords;
use crate::kernel::matrix::Matrix;
use crate::kernel::{SumMode, add_scaled, padded, squared_norm, sum_rows};
use crate::sys::{Random, parallel};
use crate::train::calibrate::config::BaseScale;
use crate::train::init::pretrained::VectorFeatures;
use crate::train::loss::StepTargets;
use crate::train::matrices::{InputMatrix, Matrices};
use crate::train::replicas::{HotRows, RowReplicas};
use crate::train::run::TrainingContext;
use crate::train::step::{InputUpdate, RelativeRates, Step, StepConfig};
use crate::train::worker::classifier::select_step_labels;

/// The head has few parameters, and trains on one thread. It uses at most this many examples.
const MAX_EXAMPLES: usize = 1 << 16;
/// Early stopping regularizes like an L2 penalty: the summed learning rates of an example act as
/// logistic regression's `C`, here 5. On seven data sets, 2 and 10 were within 0.003 of that.
const EPOCH_COUNT: usize = 5;
const INITIAL_LR: f32 = 2.0;
/// Added to the squared norm of a centred unit vector, so that rounding errors are not amplified
/// when all examples have the same direction.
const SQUARED_NORM_EPSILON: f32 = 0.01;

/// The embeddings of the training examples: the sums of their vectors, centred and normalized.
struct Embeddings {
    /// One row per example. Centring zeroes the last column, which is the total weight.
    rows: Matrix,
    /// The mean vector per unit of weight, followed by 1.
    mean: Vec<f32>,
    /// The geometric mean of the norms that the centred sums were divided by.
    typical_norm: f32,
}

/// Loads shuffled partitions of `subsets` until they have [`MAX_EXAMPLES`].
fn load_partitions(context: &TrainingContext, subsets: &[Subset]) -> Result<Vec<OrderedPartition>> {
    let (examples, mut partitions, mut example_count) = (&context.data.examples, Vec::new(), 0);
    for partition in subsets.iter().flat_map(|&subset| examples.get_partitions(subset)) {
        if partition.count > 0 && example_count < MAX_EXAMPLES {
            example_count += partition.count;
            let (seed, threads) = (context.data.options.seed, context.parallel_config.threads);
            partitions.push(examples.load_partition(partition)?.into_shuffled(seed, threads)?);
        }
    }
    Ok(partitions)
}

impl Embeddings {
    fn compute(
        context: &TrainingContext,
        VectorFeatures { pretrained, vector_ids }: &VectorFeatures,
        examples: &[Example],
    ) -> Result<Self> {
        let (data, width) = (&context.data, pretrained.rows.shape().1);
        let mut rows = Matrix::zeros(examples.len(), width)?;
        let create_scratch = |_| (Subwords::default(), Vec::new(), vec![0.0; padded(width)]);
        let threads = context.parallel_config.threads;
        rows.fill(examples.len(), threads, create_scratch, |(subwords, ids, sum), index, row| {
            ids.clear();
            data.examples.append_feature_ids(examples[index], data.features(), subwords, ids);
            ids.retain_mut(|id| {
                *id = vector_ids[*id as usize];
                *id != ABSENT
            });
            sum_rows(pretrained.rows.view(), ids, SumMode::PrefetchAhead(ids), 1.0, sum);
            row.copy_from_slice(&sum[..width]);
        })?;

        let weight_column = width - 1;
        let norms = (0..examples.len()).map(|i| squared_norm(&rows.row(i)[..weight_column]).sqrt());
        let nonzero = Vec::from_iter(norms.enumerate().filter(|&(_, norm)| norm > 0.0));
        let mut mean = vec![0.0; width];
        nonzero.iter().for_each(|&(i, norm)| add_scaled(&mut mean, 1.0 / norm, rows.row(i)));
        let total_weight = mean[weight_column].max(1.0);
        mean.iter_mut().for_each(|value| *value /= total_weight);
        let mut log_norm_sum = 0.0;
        for &(index, norm) in &nonzero {
            let row = rows.padded_row_mut(index);
            add_scaled(row, -row[weight_column], &mean);
            row[weight_column] = 0.0;
            let norm = (squared_norm(row) + SQUARED_NORM_EPSILON * norm * norm).sqrt();
            row.iter_mut().for_each(|value| *value /= norm);
            log_norm_sum += f64::from(norm).ln();
        }
        let typical_norm = (log_norm_sum / nonzero.len().max(1) as f64).exp() as f32;
        Ok(Self { rows, mean, typical_norm })
    }
}

/// Returns the matrix that maps an embedding to a hidden vector, trained by SGD on the run's loss.
fn train_projection(
    context: &TrainingContext,
    output: &Matrix,
    examples: &[Example],
    embeddings: &Matrix,
) -> Result<Matrix> {
    let (data, label_count) = (&context.data, context.data.target_count());
    let mut rng = Random::seed_from_u64(data.options.seed);
    let mut order = Vec::new();
    let mean_weight = examples.iter().map(|x| x.weight).sum::<f32>() / examples.len() as f32;
    for _ in 0..EPOCH_COUNT {
        let start = order.len();
        // Repetition is stable at example weights at which one large step would overshoot.
        for (index, example) in examples.iter().enumerate() {
            let copies = (example.weight / mean_weight + rng.random::<f32>()) as usize;
            order.extend(std::iter::repeat_n(index, copies));
        }
        order[start..].shuffle(&mut rng);
    }

    let squared_norm_sum: f32 = (0..label_count).map(|row| squared_norm(output.row(row))).sum();
    let hidden_rate = label_count as f32 / squared_norm_sum.max(1e-6);
    let components = Vec::from_iter(0..embeddings.shape().1 as u32);
    let mut projection = Matrix::zeros(components.len(), output.shape().1)?;
    // The step needs writable output rows, although their learning rate is 0.
    let mut output = output.copy_first_rows(label_count, 1)?;
    // SAFETY: both views stay on this thread.
    let (matrix, output) =
        unsafe { (projection.share_unsynchronized(), output.share_unsynchronized()) };
    let (hot_rows, bias) = (HotRows::empty(label_count), data.bias.as_deref().unwrap_or_default());
    let config = StepConfig { block_size: 1, ..context.parallel_config.step };
    let output = RowReplicas::new(&hot_rows, output, 0, 0.0);
    let mut step = Step::new(&*data.loss, bias, output, config, rng);
    for (step_index, &index) in order.iter().enumerate() {
        let (example, embedding) = (examples[index], embeddings.row(index));
        let ids = select_step_labels(example, &*context.rule, &*data.loss, &mut step.rng);
        step.start_batch(0.0);
        let probabilities = example.probabilities;
        step.push_step(StepTargets { probabilities, ..StepTargets::from_ids(ids) });
        step.finish_batch();
        step.compute_hidden(0, matrix.read(), &components, SumMode::Weighted(embedding), 1.0);
        step.compute_logits(0..1);
        step.compute_residuals(0..1);
        step.backpropagate(0);
        let lr = INITIAL_LR * (1.0 - step_index as f32 / order.len() as f32);
        let (rows, weights) = (&components, Some(embedding));
        let update = InputUpdate { matrix, rows, gradient_scale: hidden_rate, weights };
        step.update_weights(0, lr, |_| RelativeRates { hidden: hidden_rate, output: 0.0 }, update);
        if step_index % 1024 == 0 {
            parallel::check_interrupt()?;
        }
    }
    Ok(projection)
}

/// Trains the head on `subsets`, and returns it as input rows, with a copy of `output`.
pub fn train_head(
    context: &TrainingContext,
    vectors: &VectorFeatures,
    output: &Matrix,
    subsets: &[Subset],
) -> Result<Matrices> {
    let partitions = load_partitions(context, subsets)?;
    let examples = partitions.iter().flat_map(|x| x.iter_examples(0..x.example_count()));
    let examples = Vec::from_iter(examples.take(MAX_EXAMPLES));
    let Embeddings { rows, mean, typical_norm } = Embeddings::compute(context, vectors, &examples)?;
    let mut projection = train_projection(context, output, &examples, &rows)?;

    // A vector's last component is its weight, so the last row of the projection can centre it.
    let (components, width) = (Vec::from_iter(0..mean.len() as u32), output.shape().1);
    let mut projected_mean = vec![0.0; padded(width)];
    sum_rows(projection.view(), &components, SumMode::Weighted(&mean), 1.0, &mut projected_mean);
    add_scaled(projection.padded_row_mut(mean.len() - 1), -1.0, &projected_mean);
    // With this scale, a text of typical length gets the logits that the head was trained to give.
    let BaseScale { multiplier, mean_feature_count, .. } =
        context.get_calibration_config().base_scale;
    let scale = mean_feature_count / (multiplier * typical_norm);

    let VectorFeatures { pretrained, vector_ids } = vectors;
    let mut input = Matrix::zeros(vector_ids.len(), width)?;
    let (threads, create_scratch) = (context.parallel_config.threads, |_| vec![0.0; padded(width)]);
    input.fill(vector_ids.len(), threads, create_scratch, |projected, feature_id, row| {
        if vector_ids[feature_id] != ABSENT {
            let mode = SumMode::Weighted(pretrained.rows.row(vector_ids[feature_id] as usize));
            sum_rows(projection.view(), &components, mode, scale, projected);
            row.copy_from_slice(&projected[..width]);
        }
    })?;
    let output = output.copy_first_rows(context.data.target_count(), threads)?;
    Ok(Matrices { input: InputMatrix::Float(input), output })
}
