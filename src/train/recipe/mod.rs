//! The recipe: chooses the options that the caller left unset.
//!
//! [`choose::choose_options`] is the entry point. It derives most options from corpus statistics,
//! cross-validates the features and the learning rate on a small sample (`trial.rs`), and limits the
//! model's size (`size.rs`). `inherit.rs` has the rules for training that starts from a model.

pub mod choose;
pub mod inherit;
mod size;
mod trial;

use self::choose::choose_options;
use crate::corpus::read::Corpus;
use crate::error::Result;
use crate::model::Model;
use crate::options::PartialOptions;
use crate::sys::memory;
use crate::text::source::Source;
use crate::train::init::Initializer;
use crate::train::run::TrainingConfig;
use crate::train::trainer::Trainer;

/// Trains a model on `source`. Options that are unset in a [`PartialOptions`] are chosen from the
/// corpus, exactly as in Python's `train_supervised` and `train_unsupervised`.
pub fn train(source: Source, options: impl Into<PartialOptions>) -> Result<Model> {
    let given = options.into();
    let read_options = given.with_defaults();
    read_options.validate()?;
    let corpus =
        Corpus::read([Ok(source)], &read_options, None, memory::available_bytes() / 6, None)?;
    let options = choose_options(&corpus, &given, &Initializer::Random)?;
    Trainer::new(corpus.into(), TrainingConfig::new(&options))?.finish()
}
