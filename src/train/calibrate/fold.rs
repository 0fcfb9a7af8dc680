//! Cross-validation on the sample of a corpus.

use std::ops::Range;
use std::sync::Arc;

use super::logits::LogitCollector;
use crate::corpus::read::Corpus;
use crate::corpus::sample::{SampledExample, assign_folds, open_sample};
use crate::error::{Error, Result};
use crate::options::Options;
use crate::train::overrides::TestOverrides;
use crate::train::run::{Run, TrainingConfig};

/// Splits `sample` into `fold_count` validation ranges, and returns as many of them as are needed to
/// cover `min_example_count` examples. `sample` must be sorted by hash.
pub fn split_validation_ranges(
    sample: &[SampledExample],
    fold_count: usize,
    min_example_count: usize,
) -> Vec<Range<usize>> {
    let folds =
        assign_folds(&Vec::from_iter(sample.iter().map(|example| example.hash)), fold_count);
    let find_start = |fold| folds.partition_point(|&other| other < fold);
    let ranges = (0..fold_count).map(|fold| find_start(fold)..find_start(fold + 1));
    ranges.filter(|range| range.start < min_example_count && !range.is_empty()).collect()
}

/// A single-threaded run on the sample without the examples in `validation_range`.
pub struct Fold {
    pub run: Run,
    pub validation_range: Range<usize>,
    completed_epochs: usize,
}

/// Tokenizes the examples of `sample` that are outside `validation_range`.
pub fn read_training_examples(
    sample: &Arc<[SampledExample]>,
    validation_range: &Range<usize>,
    options: &Options,
) -> Result<Arc<Corpus>> {
    let hashes = sample[validation_range.start].hash..=sample[validation_range.end - 1].hash;
    let source = open_sample(sample, |example| !hashes.contains(&example.hash));
    Corpus::read_internal(source, &Options { thread: 1, ..options.clone() }).map(Arc::new)
}

impl Fold {
    /// `corpus` is the result of [`read_training_examples`]. Returns `None` if it is too small to
    /// train on.
    pub fn new(
        corpus: Arc<Corpus>,
        sample: &[SampledExample],
        validation_range: Range<usize>,
        config: TrainingConfig,
    ) -> Result<Option<Self>> {
        let options = Options { thread: 1, ..config.options.clone() };
        let config =
            TrainingConfig { options: &options, overrides: TestOverrides::default(), ..config };
        let mut run = match Run::new(corpus, config, 0) {
            Err(Error::Data(_)) => return Ok(None),
            result => result?,
        };
        run.context.data.add_to_label_prior(&sample[validation_range.clone()]);
        Ok(Some(Self { run, validation_range, completed_epochs: 0 }))
    }

    /// Trains until `epoch_count` epochs have been completed.
    pub fn train_until(&mut self, epoch_count: usize) -> Result<()> {
        while self.completed_epochs < epoch_count {
            self.run.run_epoch(&mut |_, _| Ok(()))?;
            self.completed_epochs += 1;
        }
        Ok(())
    }

    /// Returns the soft accuracy of each validation example. `sample` must be the one given to `new`.
    pub fn compute_soft_accuracies(&mut self, sample: &[SampledExample]) -> Result<Vec<f32>> {
        let examples = &sample[self.validation_range.clone()];
        self.run.context.with_logit_collector(&mut self.run.matrices, |collector| {
            let collector = LogitCollector { uses_crops: false, ..collector };
            collector.config.compute_soft_accuracies(&collector.collect_logits(examples, 1)?)
        })
    }
}
