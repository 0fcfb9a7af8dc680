//! Formats results as fastText's command line prints them, in parallel and in input order.

use std::ops::Range;

use serde::Deserialize;

use super::decimal::{push_general, push_vector};
use super::json::push_predictions;
use crate::dict::Dictionary;
use crate::error::Result;
use crate::features::Subword;
use crate::kernel::padded;
use crate::model::Model;
use crate::model::hidden::HiddenScratch;
use crate::model::predict::{PredictionScratch, Predictor, Query};
use crate::model::vectors::{compute_sentence_vector, compute_word_vector};
use crate::model::weights::Weights;
use crate::sys::parallel;
use crate::text::source::{CHUNK_BYTES, ChunkOptions, Record, Source};
use crate::text::token::is_separator;

/// Receives output, one chunk at a time.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// What a line of predictions holds.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PredictionFormat {
    /// The labels' tokens.
    Labels,
    /// Each label's token, followed by its probability.
    Probabilities,
    /// The object that the HTTP server returns for a text.
    Json,
}

/// Writes one line in `format` for each line of `source`.
pub fn write_predictions(
    predictor: Predictor,
    source: Source,
    query: Query,
    format: PredictionFormat,
    threads: usize,
    sink: Sink,
) -> Result<()> {
    let render = |scratch: &mut PredictionScratch, records: &[Record]| {
        let (mut out, mut candidates) = (Vec::new(), Vec::new());
        if format == PredictionFormat::Json {
            let texts = Vec::from_iter(records.iter().map(|record| record.text));
            push_predictions(&mut out, predictor, &texts, query, b'\n', scratch, |_, _| {})?;
            return Ok(out);
        }
        predictor.for_each_scored(
            records.iter().map(|record| Some(record.text)),
            query.k,
            scratch,
            |scored| {
                scored.append_top_labels(query, &mut candidates);
                let start = out.len();
                for label in candidates.drain(..) {
                    out.extend_from_slice(predictor.model.dict.label(label.id as usize));
                    out.push(b' ');
                    if format == PredictionFormat::Probabilities {
                        push_general::<6>(&mut out, label.score);
                        out.push(b' ');
                    }
                }
                out.truncate(out.len().saturating_sub(1).max(start));
                out.push(b'\n');
            },
        )?;
        Ok(out)
    };
    let chunk_options = ChunkOptions::for_whole_records(predictor.get_chunk_bytes(query));
    source.process(chunk_options, &mut parallel::create_states(threads), render, |out| sink(&out))
}

/// Writes the vector of each line of `source`, or if `by_word`, each word followed by its vector.
pub fn write_text_vectors(
    model: &Model,
    source: Source,
    by_word: bool,
    threads: usize,
    sink: Sink,
) -> Result<()> {
    let render = |scratch: &mut HiddenScratch, records: &[Record]| {
        let (mut out, mut vector) = (Vec::new(), vec![0.0; padded(model.options.dim)]);
        for Record { text, .. } in records {
            if by_word {
                for word in text.split(|&byte| is_separator(byte)).filter(|word| !word.is_empty()) {
                    compute_word_vector(model, word, &mut scratch.features, &mut vector);
                    push_named_vector(&mut out, word, &vector[..model.options.dim]);
                }
            } else {
                compute_sentence_vector(model, text, scratch, &mut vector)?;
                push_vector(&mut out, &vector[..model.options.dim]);
                out.push(b'\n');
            }
        }
        Ok(out)
    };
    let chunk_options = ChunkOptions {
        bytes: CHUNK_BYTES / if by_word { 32 } else { 4 },
        may_split_lines: by_word,
    };
    source.process(chunk_options, &mut parallel::create_states(threads), render, |out| sink(&out))
}

/// Writes a word, if it is known, and its character n-grams, each with its input row.
pub fn write_ngrams(model: &Model, word: &[u8], sink: Sink) -> Result<()> {
    let (mut out, mut vector) = (Vec::new(), vec![0.0; model.options.dim]);
    let (bracketed, subwords) = model.features().list_word_features(word);
    for Subword { span, id } in subwords {
        model.input.copy_row(id as usize, &mut vector);
        push_named_vector(&mut out, &bracketed[span], &vector);
    }
    sink(&out)
}

fn push_named_vector(out: &mut Vec<u8>, name: &[u8], vector: &[f32]) {
    out.extend_from_slice(name);
    out.push(b' ');
    push_vector(out, vector);
    out.push(b'\n');
}

/// Writes the line `rows cols`, and then a line for each row, which `render` appends.
fn write_table<Scratch: Default + Send>(
    (rows, cols): (usize, usize),
    threads: usize,
    sink: Sink,
    render: impl Fn(&mut Scratch, usize, &mut [f32], &mut Vec<u8>) + Sync,
) -> Result<()> {
    sink(format!("{rows} {cols}\n").as_bytes())?;
    let jobs = parallel::split_range(rows, (1_usize << 14).div_ceil(cols));
    let render_chunk = |scratch: &mut Scratch, row_range: Range<usize>, out: &mut Vec<u8>| {
        let mut vector = vec![0.0; padded(cols)];
        out.clear();
        row_range.for_each(|row| render(scratch, row, &mut vector, out));
    };
    parallel::map_streaming(threads, jobs, render_chunk, |text| sink(text))
}

/// Writes the number of tokens, and then each with its count and its kind.
pub fn write_dictionary(dict: &Dictionary, threads: usize, sink: Sink) -> Result<()> {
    let vocabulary = &dict.vocabulary;
    sink(format!("{}\n", vocabulary.entry_count()).as_bytes())?;
    let render_chunk = |(): &mut (), ids: Range<usize>, out: &mut Vec<u8>| {
        out.clear();
        for id in ids {
            let kind = if id < dict.word_count { "word" } else { "label" };
            out.extend_from_slice(vocabulary.token_bytes(id));
            out.extend_from_slice(format!(" {} {kind}\n", vocabulary.counts()[id]).as_bytes());
        }
    };
    parallel::map_streaming(
        threads,
        parallel::split_range(vocabulary.entry_count(), 4096),
        render_chunk,
        |text| sink(text),
    )
}

/// Writes a `.vec` file: every word with its vector.
pub fn write_word_vectors(model: &Model, threads: usize, sink: Sink) -> Result<()> {
    write_table(
        (model.dict.word_count, model.options.dim),
        threads,
        sink,
        |scratch, id, vector, out| {
            let word = model.dict.vocabulary.token_bytes(id);
            compute_word_vector(model, word, scratch, vector);
            push_named_vector(out, word, &vector[..model.options.dim]);
        },
    )
}

/// Writes a `.output` file: every target with its output row.
pub fn write_output_vectors(model: &Model, threads: usize, sink: Sink) -> Result<()> {
    let (first, dim) =
        (model.dict.target_ids(model.options.is_supervised()).start, model.options.dim);
    write_table(model.output.shape(), threads, sink, |(), row, vector, out| {
        model.output.copy_row(row, &mut vector[..dim]);
        push_named_vector(out, model.dict.vocabulary.token_bytes(first + row), &vector[..dim]);
    })
}

/// Writes a matrix without row names, with six significant digits.
pub fn write_matrix(weights: &Weights, threads: usize, sink: Sink) -> Result<()> {
    let cols = weights.shape().1;
    write_table(weights.shape(), threads, sink, |(), row, vector, out| {
        weights.copy_row(row, &mut vector[..cols]);
        for &value in &vector[..cols] {
            push_general::<6>(out, value);
            out.push(b' ');
        }
        out.pop();
        out.push(b'\n');
    })
}
