//! Word vectors, sentence vectors and nearest-neighbor search.

use super::Model;
use super::hidden::HiddenScratch;
use super::predict::Text;
use crate::error::Result;
use crate::features::FeatureScratch;
use crate::kernel::top_k::{Candidate, TopK};
use crate::kernel::{Panels, add_scaled, padded, squared_norm};
use crate::sys::parallel::{self, CachePadded};
use crate::text::token::is_separator;

/// Scales `vector` to unit length, unless its norm is at most 1e-8.
fn scale_to_unit_length(vector: &mut [f32]) {
    let norm = squared_norm(vector).sqrt();
    if norm > 1e-8 {
        vector.iter_mut().for_each(|value| *value /= norm);
    }
}

/// Sets the padded `out` to the mean of the rows of the features of `word`.
pub fn compute_word_vector(
    model: &Model,
    word: &[u8],
    features: &mut FeatureScratch,
    out: &mut [f32],
) {
    model.features().extract_from_word(word, features);
    let reciprocal = 1.0 / features.feature_ids.len().max(1) as f32;
    model.input.sum_rows(&mut features.feature_ids, reciprocal, out);
}

/// Sets the padded `out` to the hidden vector of `text` for a classifier, and otherwise to the mean
/// of its words' unit vectors.
pub fn compute_sentence_vector(
    model: &Model,
    text: &[u8],
    scratch: &mut HiddenScratch,
    out: &mut [f32],
) -> Result<()> {
    if model.options.is_supervised() {
        return scratch.compute_hidden(model.features(), &model.input, text, true, out).map(drop);
    }
    let mut count = 0.0;
    out.fill(0.0);
    scratch.partial_sum.clear();
    scratch.partial_sum.resize(out.len(), 0.0);
    // Here, as in fastText, a zero byte does not end a word.
    let words = text.split(|&byte| byte != 0 && is_separator(byte)).filter(|word| !word.is_empty());
    for (word, word_number) in words.zip(1_usize..) {
        if word_number % (1 << 16) == 0 {
            parallel::check_interrupt()?;
        }
        compute_word_vector(model, word, &mut scratch.features, &mut scratch.partial_sum);
        let norm = squared_norm(&scratch.partial_sum).sqrt();
        if norm > 0.0 {
            add_scaled(out, 1.0 / norm, &scratch.partial_sum);
            count += 1.0;
        }
    }
    out.iter_mut().for_each(|value| *value /= f32::max(count, 1.0));
    Ok(())
}

/// Fills `out` with the word vector or the sentence vector of each text, or NaN for a null.
pub fn embed(
    model: &Model,
    texts: &[Text],
    as_words: bool,
    threads: usize,
    out: &mut [f32],
) -> Result<()> {
    let dim = model.options.dim;
    let costs = texts.iter().map(|text| (4 + dim / 8) * (8 + text.map_or(0, <[u8]>::len)));
    let jobs = parallel::zip_with_output_rows(parallel::partition_by_cost(costs, 0, 1), out, dim);
    parallel::for_each(threads, jobs, |scratch: &mut HiddenScratch, (job, out)| {
        let mut vector = vec![0.0; padded(dim)];
        for (text, out) in texts[job].iter().zip(out.chunks_exact_mut(dim)) {
            match text {
                Some(word) if as_words => {
                    compute_word_vector(model, word, &mut scratch.features, &mut vector)
                }
                Some(text) => compute_sentence_vector(model, text, scratch, &mut vector)?,
                None => vector[..dim].fill(f32::NAN),
            }
            out.copy_from_slice(&vector[..dim]);
        }
        Ok(())
    })
}

/// Returns A - B + C for the unit-length versions of the three `vectors`.
pub fn build_analogy_query(mut vectors: [Vec<f32>; 3]) -> Vec<f32> {
    vectors.iter_mut().for_each(|vector| scale_to_unit_length(vector));
    let [mut a, b, c] = vectors;
    add_scaled(&mut a, -1.0, &b);
    add_scaled(&mut a, 1.0, &c);
    a
}

/// Returns the ids and cosine similarities of the `k` nearest words for each query of `dim` floats.
pub fn find_nearest_words(
    model: &Model,
    queries: &[f32],
    k: usize,
    threads: usize,
) -> Result<Vec<Vec<Candidate>>> {
    const QUERIES_PER_BATCH: usize = 128;
    let dim = model.options.dim;
    let words = model.unit_vectors.get_or_try_init(|| {
        Panels::new(model.dict.word_count, dim, threads, |features, id, out| {
            compute_word_vector(model, model.dict.vocabulary.token_bytes(id), features, out);
            scale_to_unit_length(out);
        })
    })?;
    let mut thread_states = parallel::create_states::<(Vec<TopK>, Vec<f32>)>(threads);
    let mut results = Vec::new();
    for queries in queries.chunks(QUERIES_PER_BATCH * dim) {
        let count = queries.len() / dim;
        let mut unit_queries = vec![0.0; count * padded(dim)];
        for (unit, query) in
            unit_queries.chunks_exact_mut(padded(dim)).zip(queries.chunks_exact(dim))
        {
            unit[..dim].copy_from_slice(query);
            scale_to_unit_length(unit);
        }
        for CachePadded((top_ks, _)) in &mut thread_states {
            top_ks.resize_with(count, TopK::default);
            top_ks.iter_mut().for_each(|top_k| top_k.reset(k));
        }
        let step = Panels::stride((1 << 18) / dim / count.min(8));
        parallel::for_each_with_state(
            &mut thread_states,
            parallel::split_range(words.count(), step.max(64)),
            |CachePadded((top_ks, scores)), ids| {
                words.score(ids.clone(), &unit_queries, scores);
                for (top_k, scores) in
                    top_ks.iter_mut().zip(scores.chunks_exact(Panels::stride(ids.len())))
                {
                    top_k.push_all(&scores[..ids.len()], ids.start as u32);
                }
                Ok(())
            },
        )?;
        let mut merged = TopK::default();
        for query in 0..count {
            merged.reset(k);
            for CachePadded((top_ks, _)) in &mut thread_states {
                top_ks[query].iter_unsorted().for_each(|word| merged.push(word.score, word.id));
            }
            results.push(merged.iter_sorted().collect());
        }
    }
    Ok(results)
}
