//! Calibrates a classifier's probabilities on examples that it was not trained on.
//!
//! The model is temperature scaling that depends on a text's feature count `n`. With
//! `x = ln(n / mean n)`, the logits are multiplied by `exp(a + b x + c x²)`. Under a sigmoid
//! activation or with many labels, they are then rescaled by their spread with the exponent `e`; see
//! `model/spread.rs`. Under a sigmoid activation, `d tanh(x / 2)` is then added, and a monotone link
//! with a slope and an intercept is applied. The three to seven parameters minimize the Brier score
//! of the top labels of held-out examples and of random crops of them.
//!
//! `calibrator` chooses the held-out examples, by a hold-out split or by cross-validation (`fold`).
//! `logits` scores them, and `fit` fits the parameters. After a warm start, `teacher` may replace
//! their labels.

pub mod calibrator;
pub mod config;
pub mod fit;
pub mod fold;
pub mod inherited;
pub mod logits;
pub mod teacher;
