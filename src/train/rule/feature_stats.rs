//! Per-feature corpus statistics, from which the weighted rule computes its feature weights.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use rand::SeedableRng;

use crate::corpus::example::Example;
use crate::corpus::examples::Subset;
use crate::error::Result;
use crate::features::subwords::Subwords;
use crate::kernel::matrix::Matrix;
use crate::kernel::prefetch;
use crate::sys::Random;
use crate::sys::memory::{self, Buffer};
use crate::sys::parallel::{self, CachePadded};
use crate::text::source::get_label_probability;
use crate::train::data::TrainingData;
use crate::train::init::random::fill_orthonormal;

/// One-hot labels are randomly projected to this many dimensions, so that a feature's counters take
/// half a cache line.
const LABEL_SKETCH_DIM: usize = 5;

type LabelVector = [f32; LABEL_SKETCH_DIM];

/// The statistics of one feature.
pub struct FeatureStats {
    /// The number of examples that contain the feature.
    pub document_frequency: f32,
    pub occurrence_count: f32,
    /// The norm of the sum of those examples' centred label vectors. It is near `document_frequency`
    /// if they all have one label, and near 0 if the feature is independent of the label.
    pub label_sum_norm: f32,
}

/// The statistics of all features, as partial counts from each thread.
pub struct CorpusStats(Vec<CachePadded<Accumulator>>);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct FeatureCounters {
    document_frequency: u32,
    /// The value of `Accumulator::example_count` at the feature's last occurrence.
    last_example: u32,
    occurrence_count: u32,
    label_sum: LabelVector,
}

/// One thread's counts.
struct Accumulator {
    /// A [`FeatureCounters`] for each feature.
    counters: Buffer,
    example_count: u32,
    log_feature_count_sum: f64,
    feature_ids: Vec<u32>,
    subwords: Subwords,
}

impl Accumulator {
    fn new(feature_count: usize) -> Result<Self> {
        Ok(Self {
            counters: Buffer::zeroed(feature_count * size_of::<FeatureCounters>())?,
            example_count: 0,
            log_feature_count_sum: 0.0,
            feature_ids: Vec::new(),
            subwords: Subwords::default(),
        })
    }

    fn add_example(&mut self, data: &TrainingData, example: Example, label_vector: LabelVector) {
        const PREFETCH_DISTANCE: usize = 24;
        let ids = &mut self.feature_ids;
        ids.clear();
        data.examples.append_feature_ids(example, data.features(), &mut self.subwords, ids);
        let counters: &mut [FeatureCounters] = cast_slice_mut(self.counters.as_mut());
        self.example_count = self.example_count.wrapping_add(1);
        self.log_feature_count_sum += (ids.len().max(1) as f64).ln();
        for (i, &id) in ids.iter().enumerate() {
            let upcoming_id = *ids.get(i + PREFETCH_DISTANCE).unwrap_or(&id);
            prefetch(counters.as_ptr().wrapping_add(upcoming_id as usize));
            let feature = &mut counters[id as usize];
            let is_first = feature.last_example != self.example_count;
            feature.last_example = self.example_count;
            feature.document_frequency = feature.document_frequency.saturating_add(is_first.into());
            feature.occurrence_count = feature.occurrence_count.saturating_add(1);
            for (sum, component) in feature.label_sum.iter_mut().zip(label_vector) {
                *sum += component * f32::from(is_first);
            }
        }
    }
}

/// Returns a random unit vector for each label, shifted so that the mean over the corpus is zero.
/// The last vector is for examples with no label.
fn generate_label_vectors(data: &TrainingData) -> Result<Vec<LabelVector>> {
    let mut counts = data.label_counts().to_vec();
    let labelled_count = counts.iter().fold(0, |sum, &count| count.saturating_add(sum));
    counts.push((data.examples.count as i64).saturating_sub(labelled_count).max(0));
    let mut vectors = Matrix::zeros(counts.len(), LABEL_SKETCH_DIM)?;
    fill_orthonormal(&mut vectors, counts.len(), LABEL_SKETCH_DIM, &mut Random::seed_from_u64(0));
    let total = counts.iter().map(|&count| count as f32).sum::<f32>();
    let mean: LabelVector = std::array::from_fn(|axis| {
        let terms = counts.iter().enumerate();
        terms.map(|(label, &count)| vectors.row(label)[axis] * count as f32 / total).sum()
    });
    let centre = |label| std::array::from_fn(|axis| vectors.row(label)[axis] - mean[axis]);
    Ok((0..counts.len()).map(centre).collect())
}

/// Returns the sum of the vectors of the example's labels, weighted by their probabilities.
fn sum_label_vectors(example: Example, label_vectors: &[LabelVector]) -> LabelVector {
    let no_label = [label_vectors.len() as u32 - 1];
    let labels = if example.labels.is_empty() { &no_label } else { example.labels };
    std::array::from_fn(|axis| {
        let components = labels.iter().map(|&label| label_vectors[label as usize][axis]);
        components
            .enumerate()
            .map(|(i, x)| get_label_probability(example.probabilities, i) * x)
            .sum()
    })
}

impl CorpusStats {
    /// Counts the features of the examples that are not held out.
    pub fn compute(data: &TrainingData, threads: usize) -> Result<Self> {
        let (examples, label_vectors) = (&data.examples, generate_label_vectors(data)?);
        // Each thread has counters for every feature, so a thread is used only if it has several
        // occurrences per feature to count, and if the counters fit in memory.
        let feature_count = examples.stored_rows.size().max(1);
        let occurrence_count = (examples.count as f32 * examples.mean_feature_count) as usize;
        let mut max_threads = occurrence_count / feature_count / 2;
        if threads > 2 {
            let bytes_per_thread = feature_count * size_of::<FeatureCounters>();
            max_threads = max_threads.min(memory::available_bytes() / 4 / bytes_per_thread);
        }
        let mut accumulators = (0..threads.min(max_threads.max(2)))
            .map(|_| Accumulator::new(examples.stored_rows.size()).map(CachePadded))
            .collect::<Result<Vec<_>>>()?;
        for partition in examples.get_partitions(Subset::Main) {
            let partition = examples.load_partition(partition)?.into_sequential(threads)?;
            let jobs = parallel::split_range(partition.example_count(), 256);
            parallel::for_each_with_state(
                &mut accumulators,
                jobs,
                |CachePadded(accumulator), job| {
                    for example in partition.iter_examples(job) {
                        accumulator.add_example(
                            data,
                            example,
                            sum_label_vectors(example, &label_vectors),
                        );
                    }
                    Ok(())
                },
            )?;
        }
        Ok(Self(accumulators))
    }

    /// Returns the number of examples that were counted.
    pub fn example_count(&self) -> f32 {
        self.0.iter().map(|accumulator| accumulator.0.example_count as f32).sum()
    }

    /// Returns the geometric mean of the examples' feature counts.
    pub fn mean_feature_count(&self) -> f32 {
        let log_sum: f64 =
            self.0.iter().map(|accumulator| accumulator.0.log_feature_count_sum).sum();
        (log_sum as f32 / self.example_count().max(1.0)).exp()
    }

    /// Returns the statistics of one feature.
    #[inline]
    pub fn get_feature(&self, feature_id: usize) -> FeatureStats {
        let (mut document_frequency, mut occurrence_count) = (0.0, 0.0);
        let mut label_sum = LabelVector::default();
        for CachePadded(accumulator) in &self.0 {
            let counters: FeatureCounters = cast_slice(accumulator.counters.as_ref())[feature_id];
            document_frequency += counters.document_frequency as f32;
            occurrence_count += counters.occurrence_count as f32;
            label_sum.iter_mut().zip(counters.label_sum).for_each(|(sum, term)| *sum += term);
        }
        let label_sum_norm = label_sum.iter().map(|x| x * x).sum::<f32>().sqrt();
        FeatureStats { document_frequency, occurrence_count, label_sum_norm }
    }
}
