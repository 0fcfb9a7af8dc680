//! Serializes a model.

use std::ops::Range;

use bytemuck::{Pod, bytes_of, cast_slice};

use super::appendix;
use super::header::{MAGIC, VERSION};
use super::read::Encoding;
use crate::error::{Result, ensure};
use crate::format::print::Sink;
use crate::model::Model;
use crate::model::codebook::{Codebook, PqMatrix};
use crate::model::weights::{Storage, Weights};
use crate::sys::parallel;

/// The size of the chunks in which rows are converted to dense floats.
const CHUNK_BYTES: usize = 1 << 20;
/// The maximum number of threads for that conversion. Four saturate a disk.
const MAX_EXPANSION_THREADS: usize = 4;

fn append_value<T: Pod>(out: &mut Vec<u8>, value: T) {
    out.extend_from_slice(bytes_of(&value));
}

/// Passes the contents of the model's file to `sink`, in chunks.
pub fn write(model: &Model, threads: usize, sink: Sink) -> Result<()> {
    model.ensure_not_int8("saved")?;
    serialize(model, threads, sink)
}

/// Like [`write`], but also accepts 8-bit rows, which only ftrs can read back.
pub fn serialize(model: &Model, threads: usize, sink: Sink) -> Result<()> {
    let Model { options, dict, input, output, .. } = model;
    ensure!(
        input.is_quantized() || dict.pruned.is_none(),
        Option,
        "a pruned model must be quantized to be saved"
    );
    let (mut header, appendix) = (Vec::new(), appendix::to_bytes(model)?);
    append_value(
        &mut header,
        [
            MAGIC,
            VERSION,
            options.dim as i32,
            options.ws,
            options.epoch,
            options.min_count,
            options.neg,
        ],
    );
    append_value(
        &mut header,
        [options.word_ngrams, options.loss as i32, options.model as i32, options.bucket as i32],
    );
    append_value(&mut header, [options.minn, options.maxn, options.lr_update_rate]);
    append_value(&mut header, options.t);
    append_value(
        &mut header,
        [dict.vocabulary.entry_count(), dict.word_count, dict.label_count()]
            .map(|size| size as i32),
    );
    append_value(
        &mut header,
        [
            dict.token_count,
            dict.pruned.as_ref().map_or(-1, |pruned| pruned.row_indices.len() as i64),
        ],
    );
    for (id, (token_bytes, count)) in dict.vocabulary.entries().enumerate() {
        header.extend_from_slice(token_bytes);
        header.push(0);
        append_value(&mut header, count);
        header.push(u8::from(id >= dict.word_count));
    }
    dict.pruned
        .iter()
        .flat_map(|pruned| pruned.pairs())
        .for_each(|pair| append_value(&mut header, pair));
    sink(&header)?;
    write_matrix(input, threads, sink)?;
    write_matrix(output, threads, sink)?;
    sink(&appendix)
}

fn write_matrix(weights: &Weights, threads: usize, sink: Sink) -> Result<()> {
    let (rows, cols) = weights.shape();
    let shape = [rows as i64, cols as i64];
    if let Some(Storage::Quantized(matrix)) = weights.as_plain_storage() {
        let codes = matrix.vectors.codes.len();
        ensure!(
            i32::try_from(codes).is_ok(),
            Option,
            "{codes} codes are more than the format can hold; set cutoff or raise dsub"
        );
        sink(
            &[
                &[Encoding::Quantized as u8, u8::from(matrix.norms.is_some())],
                bytes_of(&shape),
                bytes_of(&(codes as i32)),
            ]
            .concat(),
        )?;
        return [&matrix.vectors]
            .into_iter()
            .chain(&matrix.norms)
            .try_for_each(|matrix| write_pq_matrix(matrix, sink));
    }
    if let Some(matrix) = weights.as_int8() {
        sink(&[&[Encoding::Int8 as u8], bytes_of(&shape)].concat())?;
        return matrix.bytes().chunks(8 * CHUNK_BYTES).try_for_each(sink);
    }
    sink(&[&[Encoding::Float as u8], bytes_of(&shape)].concat())?;
    if let Some(Storage::Unpadded(matrix)) = weights.as_plain_storage() {
        return matrix.bytes().chunks(8 * CHUNK_BYTES).try_for_each(sink);
    }
    let expand = |(): &mut (), row_range: Range<usize>, floats: &mut Vec<f32>| {
        floats.resize(row_range.len() * cols, 0.0);
        weights.copy_rows(row_range.start, floats);
    };
    let row_ranges = parallel::split_range(rows, CHUNK_BYTES / size_of::<f32>() / cols);
    parallel::map_streaming(
        parallel::thread_count(threads).min(MAX_EXPANSION_THREADS),
        row_ranges,
        expand,
        |floats| sink(cast_slice(floats)),
    )
}

fn write_pq_matrix(PqMatrix { codebook, codes }: &PqMatrix, sink: Sink) -> Result<()> {
    let &Codebook { dim, dsub, ref centroids } = codebook;
    let subvector_count = codebook.subvectors().len();
    sink(codes)?;
    sink(bytes_of(
        &[dim, subvector_count, dsub, dim - (subvector_count - 1) * dsub].map(|size| size as i32),
    ))?;
    sink(cast_slice(centroids))
}
