//! Chooses the update rule.

use super::UpdateRule;
use super::sgd::Sgd;
use super::weighted::Weighted;
use crate::options::Recipe;

/// Creates the update rule of `recipe`. [`UpdateRule::fit`] must be called before training.
pub fn create_update_rule(recipe: Recipe) -> Box<dyn UpdateRule> {
    match recipe {
        Recipe::Auto => Box::new(Weighted::default()),
        Recipe::Fasttext => Box::new(Sgd),
    }
}
