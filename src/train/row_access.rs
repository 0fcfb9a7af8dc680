//! Estimates how often a run accesses each row.

use rand::{RngExt, SeedableRng};

use super::data::TrainingData;
use super::loss::{OutputBatch, Scoring, StepTargets};
use crate::corpus::examples::Subset;
use crate::error::Result;
use crate::features::subwords::Subwords;
use crate::options::ModelKind;
use crate::sys::Random;
use crate::sys::parallel::split_range;

/// The largest number of feature occurrences in the sample.
const MAX_SAMPLED_FEATURES: f32 = 1e6;
/// After sparsification, a step of a dense loss writes about this many output rows.
const DENSE_WRITES_PER_STEP: f32 = 16.0;
/// The assumed minimum probability that such a step writes any given row.
const MIN_WRITE_PROBABILITY: f32 = 1.0 / 64.0;

/// Returns roughly how many input and output rows the steps of one example read.
pub fn estimate_rows_per_example(data: &TrainingData) -> f32 {
    let TrainingData { options, dict, examples, loss, .. } = data;
    let word_count =
        examples.mean_feature_count / examples.word_features.compute_mean_feature_count(dict);
    let step_count = match options.model {
        ModelKind::Supervised => 1.0,
        ModelKind::Cbow => word_count,
        ModelKind::Skipgram => word_count * (options.ws as f32 + 1.0).min(word_count),
    };
    examples.mean_feature_count + step_count * loss.estimate_scored_rows() as f32
}

/// The expected number of uses of each row in one batch.
pub struct RowAccessStats {
    pub input: Vec<f32>,
    pub output: Vec<f32>,
}

impl RowAccessStats {
    /// Estimates the uses in a batch of `batch_size` examples, from a sample of the examples.
    pub fn estimate(data: &TrainingData, batch_size: usize) -> Result<Self> {
        let TrainingData { options, examples, loss, keep_probabilities, .. } = data;
        let partition = &examples.get_partitions(Subset::Main)[0];
        let partition = examples.load_partition(partition)?.into_sequential(1)?;
        let sample_size = (MAX_SAMPLED_FEATURES / examples.mean_feature_count)
            .min(examples.count as f32 / 16.0)
            .max(1.0);
        // Consecutive examples are much faster to read than scattered ones.
        let range_len = (sample_size as usize / 256).clamp(1, 32);
        let stride = (partition.example_count() as f32 / sample_size).max(1.0) as usize;
        let sample = split_range(partition.example_count(), range_len).step_by(stride);
        let example_weight = batch_size as f32 / (range_len * sample.len()).max(1) as f32;
        let steps_per_word =
            if options.model == ModelKind::Skipgram { options.ws as f32 + 1.0 } else { 1.0 };

        let mut input = vec![0.0; data.input_row_count()];
        let mut output = vec![0.0; data.target_count()];
        let mut rng = Random::seed_from_u64(0);
        let (mut feature_ids, mut batch, mut subwords) =
            (Vec::new(), OutputBatch::default(), Subwords::default());
        for example in sample.flat_map(|range| partition.iter_examples(range)) {
            if options.is_supervised() {
                examples.append_feature_ids(
                    example,
                    data.features(),
                    &mut subwords,
                    &mut feature_ids,
                );
                batch.push_step(&**loss, StepTargets::from_ids(example.labels), &mut rng);
            } else {
                for &word_id in example.word_ids {
                    if rng.random::<f32>() <= keep_probabilities[word_id as usize] {
                        feature_ids.extend_from_slice(examples.word_features.get(word_id));
                        batch.push_step(&**loss, StepTargets::from_ids(&[word_id]), &mut rng);
                    }
                }
            }
            feature_ids.drain(..).for_each(|row| input[row as usize] += example_weight);
            batch
                .rows
                .iter()
                .for_each(|&row| output[row as usize] += example_weight * steps_per_word);
            batch.clear();
        }
        if loss.scoring() == Scoring::Dense {
            // Every step reads every row, but only writes make a replica stale.
            let counts = data.dict.target_counts(options.is_supervised());
            let total: f32 = counts.iter().map(|&count| count as f32).sum();
            let steps_per_example =
                if options.is_supervised() { 1.0 } else { examples.mean_feature_count };
            for (uses, &count) in output.iter_mut().zip(counts) {
                let write_probability = (DENSE_WRITES_PER_STEP * count as f32 / total)
                    .clamp(MIN_WRITE_PROBABILITY, 1.0);
                *uses = batch_size as f32 * steps_per_example * write_probability;
            }
        }
        Ok(Self { input, output })
    }
}
