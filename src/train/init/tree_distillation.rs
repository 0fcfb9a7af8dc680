//! Distills a hierarchical-softmax model into a new Huffman tree, after new targets change its shape.

use rand::{Rng, RngExt};

use crate::dict::Dictionary;
use crate::error::Result;
use crate::features::{FeatureScratch, Features};
use crate::kernel::matrix::Matrix;
use crate::kernel::{SumMode, dot_rows, sigmoid, squared_norm};
use crate::model::Model;
use crate::sys::Random;
use crate::sys::parallel::check_interrupt;
use crate::text::token::Token;
use crate::train::NegativeTable;
use crate::train::loss::{Loss, StepTargets};
use crate::train::replicas::{HotRows, RowReplicas};
use crate::train::step::{InputUpdate, RelativeRates, Step, StepConfig};
use crate::tree::Tree;

/// Samples a leaf from the distribution that `tree` and `output` predict for `hidden`.
fn sample_leaf(tree: &Tree, output: &Matrix, hidden: &[f32], rng: &mut Random) -> usize {
    let leaf_count = tree.children().len() + 1;
    let mut node = leaf_count + tree.children().len() - 1;
    while let Some(row) = node.checked_sub(leaf_count) {
        let mut logits = [0.0; 4];
        dot_rows(output.view(), &[row as u32], hidden, &mut logits);
        let branch = usize::from(rng.random::<f32>() < sigmoid(logits[0]));
        node = tree.children()[row][branch] as usize;
    }
    node
}

/// Trains `output` so that `loss`, which has the tree of `dict`, predicts as `teacher` does from
/// the first `column_count` columns of the teacher's input rows.
///
/// The teacher's corpus is unavailable, so each example consists of random words of its dictionary,
/// with a target that is sampled from its prediction.
pub fn distill_tree(
    output: &mut Matrix,
    teacher: &Model,
    column_count: usize,
    dict: &Dictionary,
    loss: &dyn Loss,
    rng: Random,
) -> Result<()> {
    if teacher.dict.word_count == 0 {
        return Ok(());
    }
    let supervised = teacher.options.is_supervised();
    let (targets, teacher_vocabulary) = (dict.target_ids(supervised), &teacher.dict.vocabulary);
    let new_ids: Vec<u32> = (teacher.dict.target_ids(supervised))
        .map(|id| dict.vocabulary.find(Token::new(teacher_vocabulary.token_bytes(id))))
        .map(|id| id - targets.start as u32)
        .collect();
    let teacher_tree = Tree::new(teacher.dict.target_counts(supervised));
    let teacher_output = teacher.output.to_matrix(1)?;
    let word_table = NegativeTable::new(teacher.dict.target_counts(false));
    let features = Features::new(&teacher.dict, &teacher.options);

    let (mut scratch, mut feature_ids, hot_rows) =
        (FeatureScratch::default(), Vec::new(), HotRows::empty(0));
    let mut hidden = Matrix::zeros(1, teacher.options.dim.max(output.shape().1))?;
    let config = StepConfig {
        target_count: targets.len(),
        block_size: 1,
        sparsify_threshold: 0.0,
        loss_interval: usize::MAX,
    };
    // SAFETY: the view stays on this thread.
    let output = unsafe { output.share_unsynchronized() };
    let mut step = Step::new(loss, &[], RowReplicas::new(&hot_rows, output, 0, 0.0), config, rng);
    // The upper limit keeps the time to a few seconds.
    let step_count = (2000 * new_ids.len()).clamp(200_000, 20_000_000);
    let mut mean_squared_norm = 0.0;
    for step_index in 0..step_count {
        feature_ids.clear();
        for _ in 0..if supervised { step.rng.random_range(1..=8) } else { 1 } {
            let word_id = word_table.sample(step.rng.next_u64()) as usize;
            features.extract_from_word(teacher_vocabulary.token_bytes(word_id), &mut scratch);
            feature_ids.append(&mut scratch.feature_ids);
        }
        let scale = 1.0 / feature_ids.len() as f32;
        teacher.input.sum_rows(&mut feature_ids, scale, hidden.padded_row_mut(0));
        let leaf = sample_leaf(&teacher_tree, &teacher_output, hidden.padded_row(0), &mut step.rng);
        hidden.padded_row_mut(0)[column_count..].fill(0.0);

        step.start_batch(0.0);
        step.push_step(StepTargets::from_ids(&[new_ids[leaf]]));
        step.finish_batch();
        step.compute_hidden(0, hidden.view(), &[0], SumMode::Cached, 1.0);
        step.compute_logits(0..1);
        step.compute_residuals(0..1);
        step.backpropagate(0);
        // Dividing by the squared norm makes the learning rate independent of the teacher's scale.
        let hidden_squared_norm = squared_norm(hidden.padded_row(0));
        mean_squared_norm += (hidden_squared_norm - mean_squared_norm) / (step_index + 1) as f32;
        let lr = 2.0 * (1.0 - step_index as f32 / step_count as f32)
            / (hidden_squared_norm + mean_squared_norm).max(1e-20);
        let no_input =
            InputUpdate { matrix: output, rows: &[], gradient_scale: 0.0, weights: None };
        step.update_weights(0, lr, |_| RelativeRates { hidden: 0.0, output: 1.0 }, no_input);
        if step_index % 4096 == 0 {
            check_interrupt()?;
        }
    }
    Ok(())
}
