//! Product quantization: k-means on each subvector of the rows.

use rand::seq::index::sample;
use rand::{RngExt, SeedableRng};
use serde::Deserialize;

use crate::error::Result;
use crate::format::bias::{DecodedModel, RescaledModel};
use crate::kernel::matrix::Matrix;
use crate::kernel::{are_bounded, assign_nearest_centroids, padded, squared_norm};
use crate::model::Model;
use crate::model::codebook::{CENTROID_COUNT, Codebook, PqMatrix, QuantizedMatrix};
use crate::model::scope::limit_total_size;
use crate::model::scorer::NON_FINITE_WEIGHTS;
use crate::model::weights::{Storage, Weights};
use crate::sys::{Random, parallel};

/// Half of fastText's sample size, with the same number of iterations, gives the same accuracy.
const MAX_TRAINING_POINTS: usize = 128 * CENTROID_COUNT;
const ITERATIONS: usize = 25;
const ROWS_PER_JOB: usize = 512;
/// The size of a dictionary entry's count and type in a file.
const ENTRY_BYTES: usize = 9;

/// The options of quantization.
#[derive(Clone, Copy, Deserialize)]
pub struct QuantizeOptions {
    /// The number of columns that one byte encodes.
    pub dsub: usize,
    /// Whether row norms are quantized separately from directions.
    pub qnorm: bool,
    /// Whether the output matrix is quantized too.
    pub qout: bool,
}

/// Returns a copy of `model` with quantized matrices.
pub fn quantize(model: &Model, settings: QuantizeOptions, threads: usize) -> Result<Model> {
    let (dim, eos_id) = (model.options.dim, model.dict.eos_id());
    let norms = DecodedModel::new(model).compute_input_norms(threads)?;
    if !are_bounded(&norms) {
        return Err(NON_FINITE_WEIGHTS);
    }
    // Untrained rows are all equal. They and `</s>` occur in nearly every text, so they are encoded
    // exactly.
    let (used, untrained): (Vec<u32>, Vec<u32>) =
        (0..norms.len() as u32).partition(|&row| norms[row as usize] > 0.0 || Some(row) == eos_id);
    let exact = Vec::from_iter(untrained.first().copied().into_iter().chain(eos_id));
    let source = RescaledModel::new(model, norms.iter().sum::<f32>() / used.len().max(1) as f32);

    let rows = RowSelection { count: norms.len(), used: &used, exact: &exact };
    let input =
        quantize_matrix(rows, dim, settings, threads, |i, row| source.copy_input_row(i, row))?;
    let copy_output_row = |index: usize, row: &mut [f32]| source.copy_output_row(index, row);
    let output = if settings.qout {
        let all = Vec::from_iter(0..model.output.shape().0 as u32);
        let rows = RowSelection { count: all.len(), used: &all, exact: &[] };
        let settings = QuantizeOptions { dsub: 2, ..settings };
        quantize_matrix(rows, dim, settings, threads, copy_output_row)?
    } else {
        Matrix::from_rows(model.output.shape(), threads, copy_output_row)?.into()
    };
    let mut quantized = source.with_matrices(input, output)?;
    let code_bytes = norms.len() * dim.div_ceil(settings.dsub.max(1));
    let dictionary_bytes =
        model.dict.vocabulary.as_text().len() + ENTRY_BYTES * model.dict.word_count;
    limit_total_size(&mut quantized.appendix.scope_models, code_bytes + dictionary_bytes);
    Ok(quantized)
}

/// Classifies the rows of a matrix for quantization.
#[derive(Clone, Copy)]
struct RowSelection<'a> {
    count: usize,
    /// The trained rows. All others get the code 0.
    used: &'a [u32],
    /// The rows that get dedicated centroids, starting with an untrained row if there is one.
    exact: &'a [u32],
}

fn quantize_matrix(
    rows: RowSelection,
    dim: usize,
    settings: QuantizeOptions,
    threads: usize,
    fetch: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<Weights> {
    let vectors = encode_rows(rows, dim, settings.dsub.clamp(1, dim), threads, |row, out| {
        fetch(row, out);
        if settings.qnorm {
            let norm = squared_norm(out).sqrt().max(f32::MIN_POSITIVE);
            out.iter_mut().for_each(|value| *value /= norm);
        }
    })?;
    let fetch_norm = |row: usize, out: &mut [f32]| {
        let mut values = vec![0.0; dim];
        fetch(row, &mut values);
        out[0] = squared_norm(&values).sqrt();
    };
    let norms = settings.qnorm.then(|| encode_rows(rows, 1, 1, threads, fetch_norm)).transpose()?;
    Ok(Storage::Quantized(QuantizedMatrix::new(vectors, norms)).into())
}

/// Fits a codebook to the rows that `fetch` supplies, and encodes them.
fn encode_rows(
    RowSelection { count, used, exact }: RowSelection,
    dim: usize,
    dsub: usize,
    threads: usize,
    fetch: impl Fn(usize, &mut [f32]) + Sync,
) -> Result<PqMatrix> {
    // The assignment kernel requires column-major input.
    let gather_columns = |rows: &[u32]| {
        let (stride, mut values) = (padded(rows.len()), vec![0.0; dim]);
        let mut columns = vec![0.0; dim * stride];
        for (i, &row) in rows.iter().enumerate() {
            fetch(row as usize, &mut values);
            columns[i..].iter_mut().step_by(stride).zip(&values).for_each(|(to, &from)| *to = from);
        }
        (columns, stride)
    };
    let sampled_rows =
        sample(&mut Random::seed_from_u64(0), used.len(), used.len().min(MAX_TRAINING_POINTS));
    let others = sampled_rows.iter().map(|i| used[i]).filter(|row| !exact.contains(row));
    let sampled_rows: Vec<u32> = exact.iter().copied().chain(others).collect();
    let samples = parallel::map(threads, sampled_rows.chunks(ROWS_PER_JOB), |(), rows| {
        Ok(gather_columns(rows))
    })?;

    let mut codebook = Codebook { dim, dsub, centroids: Vec::new() };
    let fitted = parallel::map(threads, codebook.subvectors(), |(), subvector| {
        let mut points = Vec::with_capacity(subvector.len() * padded(sampled_rows.len()));
        for column in subvector.clone() {
            points.extend(
                samples.iter().flat_map(|(columns, stride)| &columns[column * stride..][..*stride]),
            );
        }
        Ok(fit_k_means(&points, sampled_rows.len(), subvector.len(), exact.len()))
    })?;
    codebook.centroids = fitted.concat();

    let subvector_count = codebook.subvectors().len();
    let mut codes = vec![0; count * subvector_count];
    parallel::for_each(
        threads,
        codes.chunks_mut(ROWS_PER_JOB * subvector_count).enumerate(),
        |(), (job, codes)| {
            let find_index = |row: usize| used.partition_point(|&other| (other as usize) < row);
            let rows = &used[find_index(job * ROWS_PER_JOB)..find_index((job + 1) * ROWS_PER_JOB)];
            let (columns, stride) = gather_columns(rows);
            let mut assignments = vec![0; stride];
            for (subvector_index, subvector) in codebook.subvectors().enumerate() {
                assign_nearest_centroids(
                    &columns[subvector.start * stride..subvector.end * stride],
                    codebook.get_centroids(&subvector),
                    subvector.len(),
                    &mut assignments,
                );
                for (&row, &code) in rows.iter().zip(&assignments) {
                    codes[row as usize % ROWS_PER_JOB * subvector_count + subvector_index] =
                        code as u8;
                }
            }
            Ok(())
        },
    )?;
    Ok(PqMatrix { codebook, codes })
}

/// Returns the centroids of `count` shuffled, column-major `points`. The first `fixed_count` points
/// remain centroids.
fn fit_k_means(points: &[f32], count: usize, width: usize, fixed_count: usize) -> Vec<f32> {
    let stride = padded(count);
    let get_coordinates = |point: usize| points[point..].iter().step_by(stride).copied();
    let mut centroids = vec![0.0; CENTROID_COUNT * width];
    for (centroid, point) in centroids.chunks_exact_mut(width).zip(0..count) {
        centroid.iter_mut().zip(get_coordinates(point)).for_each(|(to, from)| *to = from);
    }
    if count <= CENTROID_COUNT {
        return centroids;
    }
    let (mut codes, mut rng) = (vec![0; stride], Random::seed_from_u64(0));
    for _ in 0..ITERATIONS {
        assign_nearest_centroids(points, &centroids, width, &mut codes);
        let (mut sizes, mut sums) =
            ([0_u32; CENTROID_COUNT], vec![0.0_f32; CENTROID_COUNT * width]);
        codes[..count].iter().for_each(|&code| sizes[code as usize] += 1);
        for (axis, values) in points.chunks_exact(stride).enumerate() {
            codes[..count]
                .iter()
                .zip(values)
                .for_each(|(&code, value)| sums[code as usize * width + axis] += value);
        }
        let clusters = centroids.chunks_exact_mut(width).zip(sums.chunks_exact(width)).zip(sizes);
        for ((centroid, sum), size) in clusters.skip(fixed_count) {
            if size > 0 {
                centroid.iter_mut().zip(sum).for_each(|(to, sum)| *to = sum / size as f32);
            } else {
                centroid
                    .iter_mut()
                    .zip(get_coordinates(rng.random_range(0..count)))
                    .for_each(|(to, from)| *to = from);
            }
        }
    }
    centroids
}
