//! Validation after each epoch, and early stopping.

use serde::Serialize;

use crate::error::{Result, ensure};
use crate::model::Model;
use crate::model::metrics::{Detail, EvaluationCounts};
use crate::model::predict::{Predictor, Query};
use crate::text::source::Source;

/// The data to evaluate after each epoch.
pub struct Validation<'a> {
    /// Opens the data from its start.
    pub open_sources: &'a dyn Fn() -> Result<Vec<Source>>,
    /// If set, training stops after this many epochs without improvement, and returns the best model.
    pub patience: Option<usize>,
}

/// A model's scores on validation data.
#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
pub enum ValidationScores {
    /// Micro-averaged, with one predicted label for each example.
    Classification { precision: f64, recall: f64, f1score: f64 },
    /// The root mean squared error.
    Regression { error: f64 },
}

impl ValidationScores {
    /// Evaluates `model` on `sources`.
    pub fn compute(model: &Model, sources: Vec<Source>, threads: usize) -> Result<Self> {
        let is_regression = model.options.regression;
        let detail = if is_regression { Detail::Report { mistakes: 0 } } else { Detail::Counts };
        let (predictor, query) = (Predictor::new(model, threads)?, Query { k: 1, threshold: 0.0 });
        let counts = EvaluationCounts::evaluate_sources(
            predictor,
            sources.into_iter().map(Ok),
            query,
            detail,
            threads,
        )?;
        ensure!(
            counts.example_count > 0,
            Data,
            "no line of the validation data has a label of the training data"
        );
        if is_regression {
            let pairs = counts.top_predictions.expected.iter().zip(&counts.top_predictions.actual);
            let example_count = pairs.len() as f64;
            let squared_error: f64 = pairs.map(|(predicted, y)| (predicted - y).powi(2)).sum();
            return Ok(Self::Regression { error: (squared_error / example_count).sqrt() });
        }
        let [gold, predicted, correct] = [&counts.gold, &counts.predicted, &counts.true_positives]
            .map(|by_label| by_label.iter().sum::<u64>() as f64);
        Ok(Self::Classification {
            precision: correct / predicted,
            recall: correct / gold,
            f1score: 2.0 * correct / (gold + predicted),
        })
    }

    /// Returns the score that early stopping maximizes.
    pub fn objective(self) -> f64 {
        match self {
            Self::Classification { precision, .. } => precision,
            Self::Regression { error } => -error,
        }
    }
}
