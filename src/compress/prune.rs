//! Prunes a model to the input rows with the largest norms.

pub mod scale;

use std::sync::Arc;

use crate::dict::{Dictionary, PrunedBuckets, Vocabulary};
use crate::error::{Result, ensure};
use crate::format::bias::{DecodedModel, restore_bias};
use crate::kernel::matrix::Matrix;
use crate::model::Model;
use crate::model::appendix::{Appendix, PruningScale};
use crate::model::surface_forms::{self, find_surface_forms};
use crate::model::weights::Weights;

/// Surface forms, which only other readers use, get `cutoff / SURFACE_FORM_DIVISOR` rows.
const SURFACE_FORM_DIVISOR: usize = 8;
/// The factor on the importance of a pretrained word that the corpus lacks. A row's expected effect
/// grows with the root of its frequency, and such a word is about a tenth as frequent as one seen once.
const UNSEEN_WORD_FACTOR: f32 = 0.3;

/// An input row. Keys sort by descending importance, and then by ascending row index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowKey(u64);

impl RowKey {
    fn new(importance: f32, row: u32) -> Self {
        Self(u64::from(!importance.to_bits()) << 32 | u64::from(row))
    }

    fn get_row(self) -> u32 {
        self.0 as u32
    }
}

/// Returns the unsorted keys of the rows that pruning may keep. `</s>` is the most important row,
/// and the importance of any other is its norm. `surface_forms` and n-grams with norm 0 are left out.
pub fn collect_row_keys(norms: Vec<f32>, dict: &Dictionary, surface_forms: &[u32]) -> Vec<RowKey> {
    let mut importance = norms;
    for (word, &count) in importance.iter_mut().zip(dict.target_counts(false)) {
        *word = (*word * if count == 0 { UNSEEN_WORD_FACTOR } else { 1.0 }).max(f32::MIN_POSITIVE);
    }
    surface_forms.iter().for_each(|&row| importance[row as usize] = 0.0);
    dict.eos_id().inspect(|&eos| importance[eos as usize] = f32::INFINITY);
    let rows = importance.into_iter().zip(0..).filter(|&(importance, _)| importance > 0.0);
    rows.map(|(importance, row)| RowKey::new(importance, row)).collect()
}

/// Moves the `count` most important keys to the front, and returns them unsorted.
fn select_top_keys(keys: &mut [RowKey], count: usize) -> &mut [RowKey] {
    if count < keys.len() { keys.select_nth_unstable(count).0 } else { keys }
}

/// Returns the dictionary with only these sorted input rows.
fn prune_dictionary(model: &Model, word_rows: &[u32], ngram_rows: &[u32]) -> Dictionary {
    let dict = &model.dict;
    let ids: Vec<usize> =
        word_rows.iter().map(|&id| id as usize).chain(dict.target_ids(true)).collect();
    let vocabulary = Vocabulary::from_entries(dict.vocabulary.select_entries(ids.into_iter()));
    let buckets =
        ngram_rows.iter().zip(0..).map(|(row, index)| [row - dict.word_count as u32, index]);
    let mut pruned =
        Dictionary::new(vocabulary, word_rows.len(), dict.token_count, &model.options.label);
    pruned.pruned = Some(PrunedBuckets::new(buckets.collect()));
    pruned
}

/// Returns the model with at most `cutoff` input rows. It must be quantized before it is saved.
pub fn prune_model(model: &Model, cutoff: usize, threads: usize) -> Result<Model> {
    let Model { options, dict, .. } = model;
    ensure!(dict.pruned.is_none(), Option, "the model is pruned already");
    let decoded = DecodedModel::new(model);
    let norms = decoded.compute_input_norms(threads)?;
    let surface_forms = find_surface_forms(options, dict, threads)?;
    let mut keys = collect_row_keys(norms.clone(), dict, &surface_forms);
    let surface_form_count = cutoff
        .saturating_sub(keys.len())
        .max(cutoff / SURFACE_FORM_DIVISOR)
        .min(surface_forms.len());
    let cutoff = cutoff - surface_form_count;
    let mut rows = Vec::from_iter(select_top_keys(&mut keys, cutoff).iter().map(|x| x.get_row()));
    // `surface_forms` is in descending order of frequency.
    rows.extend(&surface_forms[..surface_form_count]);
    rows.sort_unstable();

    let (word_rows, ngram_rows) =
        rows.split_at(rows.partition_point(|&row| (row as usize) < dict.word_count));
    let pruned_dict = Arc::new(prune_dictionary(model, word_rows, ngram_rows));
    let gather_input = |factor: f32| {
        let matrix = Matrix::from_rows((rows.len(), options.dim), threads, |index, row| {
            decoded.copy_input_row(rows[index], row);
            row.iter_mut().for_each(|value| *value *= factor);
        });
        matrix.map(Weights::from)
    };
    if !options.is_supervised() {
        let output = Matrix::from_rows((word_rows.len(), options.dim), threads, |index, row| {
            model.output.copy_row(word_rows[index] as usize, row);
        })?;
        let (input, appendix) = (gather_input(1.0)?, Appendix::default());
        return Ok(Model::new(options.clone(), pruned_dict, input, output.into(), appendix));
    }

    let PruningScale { feature_fraction, row_scale, .. } = match &*model.appendix.pruning_scales {
        [] => scale::estimate_scale(model, &norms, &rows, &surface_forms, threads)?,
        measured => scale::interpolate_scale(measured, cutoff),
    };
    let calibration =
        model.appendix.calibration.as_ref().map(|x| x.with_feature_fraction(feature_fraction));
    let appendix = Appendix { calibration, pruning_scales: Vec::new(), ..model.appendix.clone() };
    let mut input = gather_input(row_scale)?;
    surface_forms::fill_surface_form_rows(&mut input, options, &pruned_dict, threads)?;
    Ok(restore_bias(Model::new(
        options.clone(),
        pruned_dict,
        input,
        model.output.clone(),
        appendix,
    )))
}
