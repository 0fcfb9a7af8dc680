//! Adds pretrained vectors to a classifier that is still an ordinary fastText model.
//!
//! The lexical features are trained as they are without vectors. `head.rs` then trains a logistic
//! regression on the sum of each example's vectors. It is linear in the vectors, so it folds into
//! one input row per feature. `mixture.rs` weights the two classifiers on held-out examples.

mod head;
pub mod mixture;
