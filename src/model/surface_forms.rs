//! Input rows for unnormalized tokens, for readers such as fastText that do not normalize text.
//!
//! The dictionary of a normalizing model also lists surface forms such as `Great!`, which ftrs
//! itself never looks up. The row of `Great!` is the sum of all rows of `great !`, minus the rows
//! of its own character n-grams.

use crate::dict::Dictionary;
use crate::error::Result;
use crate::features::{FeatureScratch, Features};
use crate::kernel::rowset::RowSet;
use crate::kernel::{add_scaled, padded};
use crate::options::Options;
use crate::sys::parallel;
use crate::text::normalize::Normalizer;
use crate::text::token::EOS;

use super::weights::Weights;

/// Whether normalization changes `token`.
pub fn is_surface_form(token: &[u8], normalizer: &mut Normalizer) -> bool {
    token != EOS && normalizer.apply(token).trim_ascii() != token
}

/// Returns the ids of the surface forms in `dict`.
pub fn find_surface_forms(
    options: &Options,
    dict: &Dictionary,
    threads: usize,
) -> Result<Vec<u32>> {
    let jobs = parallel::split_range(if options.normalize { dict.word_count } else { 0 }, 8192);
    let parts = parallel::map(threads, jobs, |normalizer, ids| {
        let surface_forms =
            ids.filter(|&id| is_surface_form(dict.vocabulary.token_bytes(id), normalizer));
        Ok(Vec::from_iter(surface_forms.map(|id| id as u32)))
    });
    Ok(parts?.concat())
}

/// Computes the rows of the surface forms. `input` must not be shared, and must store the word rows
/// first.
pub fn fill_surface_form_rows(
    input: &mut Weights,
    options: &Options,
    dict: &Dictionary,
    threads: usize,
) -> Result<()> {
    const WORDS_PER_JOB: usize = 1024;
    let (features, ids) =
        (Features::new(dict, options), find_surface_forms(options, dict, threads)?);
    let width = padded(input.shape().1);
    let parts =
        parallel::map(threads, ids.chunks(WORDS_PER_JOB), |scratch: &mut FeatureScratch, ids| {
            let (mut rows, mut sum) = (vec![0.0; ids.len() * width], vec![0.0; width]);
            for (&id, row) in ids.iter().zip(rows.chunks_exact_mut(width)) {
                let token = dict.vocabulary.token_bytes(id as usize);
                features.extract_from_text(
                    token,
                    false,
                    scratch,
                    |_| (),
                    |feature_ids| {
                        input.sum_rows(feature_ids, 1.0, &mut sum);
                        add_scaled(row, 1.0, &sum);
                    },
                )?;
                features.extract_from_word(token, scratch);
                scratch.feature_ids.retain(|&other| other != id);
                input.sum_rows(&mut scratch.feature_ids, 1.0, &mut sum);
                add_scaled(row, -1.0, &sum);
            }
            Ok(rows)
        })?;
    let surface_forms = RowSet::from_members(ids.into_iter());
    input.stored_mut().fill(
        dict.word_count,
        threads,
        |_| (),
        |(), id, row| {
            if let Some(rank) = surface_forms.rank(id as u32) {
                row.copy_from_slice(
                    &parts[rank / WORDS_PER_JOB][rank % WORDS_PER_JOB * width..][..row.len()],
                );
            }
        },
    )
}
