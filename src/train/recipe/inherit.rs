//! The options for training that starts from an existing model or from pretrained vectors.

use serde::Serialize;
use serde_json::json;

use super::choose::get_base_learning_rate;
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::options::{Options, PartialOptions, Recipe};
use crate::train::init::Initializer;

/// At the full learning rate, the few rows that remain after pruning overfit.
const RETRAINING_RATE_FACTOR: f64 = 0.25;

/// Adds to `given` the options that `initializer` determines, and returns an error for a conflicting one.
pub fn inherit_options(given: PartialOptions, initializer: &Initializer) -> Result<PartialOptions> {
    match initializer {
        Initializer::Model(model) => inherit_from_model(given, model),
        // The automatic recipe learns a projection of the vectors, so it allows any `dim`.
        Initializer::Vectors(vectors) if given.with_defaults().recipe == Recipe::Fasttext => {
            let dim = given.dim.unwrap_or(vectors.dim);
            ensure!(
                dim == vectors.dim,
                Option,
                "Dimension of pretrained vectors ({}) does not match dimension ({dim})! \
                 Omit dim to use that of the vectors",
                vectors.dim
            );
            Ok(PartialOptions { dim: Some(dim), ..given })
        }
        _ => Ok(given),
    }
}

fn inherit_from_model(mut given: PartialOptions, init: &Model) -> Result<PartialOptions> {
    ensure!(
        init.dict.pruned.is_none(),
        Option,
        "a pruned model cannot be trained further; pass the unpruned model as init"
    );
    let old = &init.options;
    given.label.get_or_insert_with(|| old.label.clone());
    given.regression.get_or_insert(old.regression);
    given.portable.get_or_insert(old.portable);
    inherit_option("model", &mut given.model, old.model)?;
    // A classifier's `dim` may grow, and the automatic recipe raises it for new labels.
    let is_auto = given.with_defaults().recipe == Recipe::Auto;
    if !(old.is_supervised() && given.dim.map_or(is_auto, |dim| dim >= old.dim)) {
        inherit_option("dim", &mut given.dim, old.dim)?;
    }
    inherit_option("loss", &mut given.loss, old.loss)?;
    // A model without n-grams has `bucket=0`, whatever value it was trained with.
    given.bucket.take_if(|_| old.bucket == 0);
    inherit_option("bucket", &mut given.bucket, old.bucket)?;
    inherit_option("word_ngrams", &mut given.word_ngrams, old.word_ngrams)?;
    inherit_option("minn", &mut given.minn, old.minn)?;
    inherit_option("maxn", &mut given.maxn, old.maxn)?;
    given.lowercase = old.lowercase.then_some(true);
    inherit_option("normalize", &mut given.normalize, old.normalize)?;
    Ok(given)
}

fn inherit_option<T>(name: &str, given: &mut Option<T>, inherited: T) -> Result<()>
where
    T: Copy + PartialEq + Serialize,
{
    let value = *given.get_or_insert(inherited);
    ensure!(
        value == inherited,
        Option,
        "{name}={} conflicts with the {name}={} of init",
        json!(value),
        json!(inherited)
    );
    Ok(())
}

/// Returns the options for fine-tuning the pruned `model`.
pub fn get_retraining_options(model: &Model, given: &PartialOptions) -> Options {
    let mut options = model.options.clone();
    if given.lr.is_none() {
        // fastText's files do not record `lr`. The automatic recipe's update rule works for weights
        // of any scale, so it does not need the original value.
        if model.appendix.trained_by.is_none() && options.is_supervised() {
            (options.recipe, options.portable) = (Recipe::Auto, true);
            options.lr = get_base_learning_rate(model.dict.label_count());
        }
        if options.recipe == Recipe::Auto {
            options.lr *= RETRAINING_RATE_FACTOR;
        }
    }
    given.apply_to(options)
}
