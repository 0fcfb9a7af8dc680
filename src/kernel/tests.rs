//! Compares each kernel with scalar code, on every instruction set that the CPU supports.

use std::sync::Arc;

use rand::{RngExt, SeedableRng};

use super::matrix::{Matrix, SharedMatrixView, UnpaddedMatrix};
use super::simd::{FORCED_LEVEL, list_levels};
use super::*;
use crate::dict::hash;
use crate::features::subwords::{Subwords, add_brackets, list_ngram_spans};
use crate::kernel::ragged::RaggedArray;
use crate::kernel::rowset::RowSet;
use crate::sys::Random;
use crate::text::token::{Token, is_separator};
use crate::text::tokens::Tokens;

const DIMS: [usize; 17] = [1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 33, 50, 100, 129, 256, 300, 513];
const ROWS: usize = 23;

fn for_every_level(check: impl Fn(&mut Random)) {
    for (_, level) in list_levels() {
        FORCED_LEVEL.set(Some(level));
        check(&mut Random::seed_from_u64(7));
    }
}

fn for_every_dim(check: impl Fn(Matrix, Vec<u32>, &mut Random)) {
    for_every_level(|rng| {
        for dim in DIMS {
            let values = generate_floats(ROWS * dim, rng);
            let matrix = Matrix::from_rows((ROWS, dim), 1, |i, row| {
                row.copy_from_slice(&values[i * dim..][..dim])
            });
            let ids = (0..150).map(|_| rng.random_range(0..ROWS as u32)).collect();
            check(matrix.unwrap(), ids, rng);
        }
    });
}

fn view_mut<C: Element>(matrix: &mut Matrix<C>) -> SharedMatrixView<'_, C> {
    // SAFETY: each test uses its matrices on one thread.
    unsafe { matrix.share_unsynchronized() }
}

fn generate_floats(len: usize, rng: &mut Random) -> Vec<f32> {
    (0..len).map(|_| rng.random_range(-1.0..1.0)).collect()
}

fn generate_padded_floats(len: usize, rng: &mut Random) -> Vec<f32> {
    [generate_floats(len, rng), vec![0.0; padded(len) - len]].concat()
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

#[track_caller]
fn assert_close(actual: &[f32], expected: impl IntoIterator<Item = f32>) {
    let expected: Vec<f32> = expected.into_iter().collect();
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert!(
            (actual - expected).abs() <= 1e-4 * expected.abs().max(1.0),
            "{actual} is not {expected}"
        );
    }
}

#[test]
fn sum_rows_matches_scalar_code_at_any_byte_offset() {
    for_every_dim(|matrix, ids, rng| {
        let (dim, weights) = (matrix.shape().1, generate_floats(ids.len(), rng));
        let column = |col: usize, weight: &dyn Fn(usize) -> f32| {
            let terms = ids
                .iter()
                .enumerate()
                .map(|(i, &id)| weight(i) * matrix.row(id as usize).get(col).unwrap_or(&0.0));
            0.5 * terms.sum::<f32>()
        };
        let mut out = vec![0.0; padded(dim)];
        sum_rows(matrix.view(), &ids, SumMode::Weighted(&weights), 0.5, &mut out);
        assert_close(&out, (0..padded(dim)).map(|col| column(col, &|i| weights[i])));
        for offset in 0..4 {
            let mut bytes = vec![0xff_u8; offset];
            (0..ROWS).for_each(|row| bytes.extend(bytemuck::cast_slice(matrix.row(row))));
            let unpadded = UnpaddedMatrix::new(Arc::new(bytes), offset, (ROWS, dim));
            sum_rows(unpadded.view(), &ids, SumMode::PrefetchAhead(&ids), 0.5, &mut out);
            assert_close(&out, (0..padded(dim)).map(|col| column(col, &|_| 1.0)));
        }
    });
}

#[test]
fn add_to_rows_accumulates_duplicate_ids() {
    for_every_dim(|mut matrix, ids, rng| {
        let (before, dim) = (matrix.copy_first_rows(ROWS, 1).unwrap(), matrix.shape().1);
        let (weights, vector) = (generate_floats(ids.len(), rng), generate_padded_floats(dim, rng));
        add_to_rows(view_mut(&mut matrix), &ids, Some(&weights), 0.5, &vector);
        for row in 0..ROWS {
            let total: f32 = ids
                .iter()
                .zip(&weights)
                .filter(|term| *term.0 as usize == row)
                .map(|term| term.1)
                .sum();
            assert_close(
                matrix.padded_row(row),
                before.padded_row(row).iter().zip(&vector).map(|(a, b)| a + 0.5 * total * b),
            );
        }
    });
}

/// Returns `matrix` in fixed point, and the floats that those values represent.
fn convert_to_fixed_point(matrix: &Matrix) -> (Matrix<FixedPoint16>, Matrix) {
    let fixed = Matrix::from_rows(matrix.shape(), 1, |i, row| {
        row.iter_mut()
            .zip(matrix.row(i))
            .for_each(|(to, x)| *to = FixedPoint16::round_from(x / FixedPoint16::UNIT));
    });
    let fixed = fixed.unwrap();
    let generate_floats =
        Matrix::from_rows(matrix.shape(), 1, |i, row| fixed.copy_row(i, row)).unwrap();
    (fixed, generate_floats)
}

#[test]
fn fixed_point_rows_match_floats_within_one_unit() {
    for_every_dim(|matrix, ids, rng| {
        let ((mut fixed, mut exact), dim) = (convert_to_fixed_point(&matrix), matrix.shape().1);
        let (mut actual, mut expected) = (vec![0.0; padded(dim)], vec![0.0; padded(dim)]);
        sum_rows(fixed.view(), &ids, SumMode::PrefetchForWrite(&ids), 0.5, &mut actual);
        sum_rows(exact.view(), &ids, SumMode::Cached, 0.5, &mut expected);
        assert_close(&actual, expected);

        let (weights, vector) = (generate_floats(2, rng), generate_padded_floats(dim, rng));
        for (ids, weights) in [(&[0, 5, 22][..], None), (&[1, 7], Some(&weights[..]))] {
            add_to_rows(view_mut(&mut fixed), ids, weights, 0.5, &vector);
            add_to_rows(view_mut(&mut exact), ids, weights, 0.5, &vector);
        }
        let step_size = Some(|[local_norm, shared_norm, _]: [f32; 3]| {
            local_norm / (1.0 + local_norm + shared_norm)
        });
        merge_rows(view_mut(&mut fixed), &[[2, 3, 4]], step_size);
        merge_rows(view_mut(&mut exact), &[[2, 3, 4]], step_size);
        for row in 0..ROWS {
            let mut pairs = fixed.row(row).iter().zip(exact.row(row));
            assert!(
                pairs.all(|(&units, x)| (f32::from(units) - x / FixedPoint16::UNIT).abs() <= 1.0)
            );
            assert!(fixed.padded_row(row)[dim..].iter().all(|&padding| padding == 0));
        }
    });
}

#[test]
fn fixed_point_updates_are_unbiased_and_saturate() {
    for_every_level(|rng| {
        let mut matrix = Matrix::<FixedPoint16>::zeros(2, 16).unwrap();
        let vector: [f32; 16] = std::array::from_fn(|i| (i as f32 - 8.0) / 100.0);
        for _ in 0..100_000 {
            let scale = FixedPoint16::UNIT * rng.random_range(0.9..1.1);
            add_to_rows(view_mut(&mut matrix), &[0], None, scale, &vector);
        }
        for (&actual, step) in matrix.row(0).iter().zip(vector) {
            assert!((f32::from(actual) - 100_000.0 * step).abs() < 350.0, "{actual} from {step}");
        }
        let flag = OverflowFlag::new(48.0);
        for (scale, expected_overflow) in [(580.0, false), (40.0, true), (1e4, true)] {
            add_to_rows(
                view_mut(&mut matrix).with_overflow_flag(&flag),
                &[1],
                None,
                scale,
                &vector,
            );
            assert_eq!(flag.is_set(), expected_overflow);
        }
        assert_eq!(matrix.row(1)[7..10], [FixedPoint16::MIN, 0, FixedPoint16::MAX]);
    });
}

#[test]
fn dot_products_match_scalar_code_for_any_batch_size() {
    for_every_dim(|matrix, ids, rng| {
        let dim = matrix.shape().1;
        let panels = Panels::new(ids.len(), dim, 1, |(), i, out| {
            out[..dim].copy_from_slice(matrix.row(ids[i] as usize))
        })
        .unwrap();
        for count in [1, 2, 3, 4, 7] {
            let vectors: Vec<f32> =
                (0..count).flat_map(|_| generate_padded_floats(dim, rng)).collect();
            let (mut by_rows, mut by_panels) = (vec![0.0; count * padded(ids.len())], Vec::new());
            dot_rows_batch(matrix.view(), &ids, &vectors, count, &mut by_rows);
            panels.score(0..ids.len(), &vectors, &mut by_panels);
            for (i, vector) in vectors.chunks(padded(dim)).enumerate() {
                let expected = ids.iter().map(|&id| dot(matrix.row(id as usize), vector));
                assert_close(&by_rows[i * padded(ids.len())..][..ids.len()], expected.clone());
                assert_close(&by_panels[i * Panels::stride(ids.len())..][..ids.len()], expected);
            }
        }
    });
}

#[test]
fn find_max_returns_the_first_maximum_at_any_length() {
    for_every_level(|rng| {
        for len in 1..70 {
            // Few distinct values make ties common.
            let values = Vec::from_iter((0..len).map(|_| rng.random_range(-30..0) as f32));
            let max = values.iter().copied().fold(f32::MIN, f32::max);
            let index = values.iter().position(|&value| value == max).unwrap();
            assert_eq!(super::find_max(&values), (index, max));
        }
    });
}

#[test]
fn merge_rows_adds_the_scaled_replica_delta() {
    for_every_dim(|mut matrix, _, _| {
        let before = matrix.copy_first_rows(3, 1).unwrap();
        let [shared, replica, base] = [0, 1, 2].map(|row| before.row(row));
        let product = |[a, b]: [&[f32]; 2]| {
            (0..replica.len()).map(|i| (a[i] - base[i]) * (b[i] - base[i])).sum::<f32>()
        };
        let step_size = |[local_norm, shared_norm, inner_product]: [f32; 3]| {
            inner_product / (1.0 + local_norm + 2.0 * shared_norm)
        };
        merge_rows(view_mut(&mut matrix), &[[0, 1, 2]], Some(step_size));
        let step_size =
            step_size([[replica, replica], [shared, shared], [replica, shared]].map(product));
        for row in 0..3 {
            assert_close(
                matrix.row(row),
                (0..replica.len()).map(|i| shared[i] + (replica[i] - base[i]) * step_size),
            );
        }
    });
}

#[test]
fn elementwise_kernels_match_scalar_code() {
    for_every_level(|rng| {
        for len in DIMS {
            let scores: Vec<f32> =
                generate_padded_floats(len, rng).iter().map(|x| 90.0 * x * x * x).collect();
            let (mut softmax_output, mut sigmoid_output, mut kept) =
                (scores.clone(), scores.clone(), SparseGradient::default());
            softmax(&mut softmax_output, len);
            apply_sigmoid(&mut sigmoid_output, len);
            let total: f64 = scores[..len].iter().map(|&x| f64::from(x).exp()).sum();
            assert_close(
                &softmax_output[..len],
                scores[..len].iter().map(|&x| (f64::from(x).exp() / total) as f32),
            );
            assert_close(&sigmoid_output[..len], scores[..len].iter().map(|&x| sigmoid(x)));
            let (rows, thresholds) =
                (Vec::from_iter(0..scores.len() as u32), vec![2.0; scores.len()]);
            (0..2)
                .for_each(|_| sparsify_gradient(&rows, &scores, &thresholds, len, 5.0, &mut kept));
            let selected = (0..len).chain(0..len).filter(|&i| scores[i].abs() > 2.0);
            assert!(kept.rows[..kept.len].iter().map(|&row| row as usize).eq(selected.clone()));
            let error = |i: usize| -scores[i].signum() * scores[i].abs().max(5.0);
            assert_close(&kept.residuals[..kept.len], selected.map(error));
            assert_close(&[squared_norm(&scores[..len])], [dot(&scores, &scores)]);
            assert_close(&[sum(&sigmoid_output[..len])], [sigmoid_output[..len].iter().sum()]);
        }
    });
}

#[test]
fn points_are_assigned_to_the_nearest_centroid() {
    for_every_level(|rng| {
        for width in [1, 2, 3, 4, 9] {
            let (points, centroids, mut codes) =
                (generate_floats(32 * width, rng), generate_floats(256 * width, rng), [0; 32]);
            assign_nearest_centroids(&points, &centroids, width, &mut codes);
            for (i, &code) in codes.iter().enumerate() {
                let distance = |code: usize| {
                    (0..width)
                        .map(|axis| {
                            (points[axis * 32 + i] - centroids[code * width + axis]).powi(2)
                        })
                        .sum::<f32>()
                };
                assert!((0..256).all(|other| distance(code as usize) <= distance(other) * 1.001));
            }
        }
    });
}

#[test]
fn renumbering_keeps_the_members_in_order() {
    for_every_level(|rng| {
        let members: Vec<u32> = (0..500).filter(|_| rng.random_bool(0.3)).collect();
        let ids: Vec<u32> = (0..203).map(|_| rng.random_range(0..700)).collect();
        let mut actual = ids.clone();
        let (set, mut redirected) = (RowSet::from_members(members.iter().copied()), ids.clone());
        set.remap_members(&mut redirected, 1000);
        for (&id, new) in ids.iter().zip(redirected) {
            assert_eq!(set.rank(id), members.binary_search(&id).ok());
            assert_eq!(new, set.rank(id).map_or(id, |rank| 1000 + rank as u32));
        }
        let ends = vec![0, 5, 16, 16, 17, 130, 203, 203];
        let mut groups = RaggedArray { values: ids.clone(), ends: ends.clone() };
        set.map_lists_to_ranks(&mut groups);
        let before = |&end: &usize| ids[..end].iter().filter_map(|&x| set.rank(x)).count();
        assert_eq!(groups.ends, Vec::from_iter(ends.iter().map(before)));
        set.map_to_ranks(&mut actual, 3);
        let ranks = ids[3..].iter().filter_map(|id| members.binary_search(id).ok());
        assert_eq!(
            actual,
            ids[..3].iter().copied().chain(ranks.map(|rank| rank as u32)).collect::<Vec<_>>()
        );
    });
}

#[test]
fn tokens_and_character_ngrams_match_scalar_code() {
    let parts: [&[u8]; 14] = [
        b"a",
        b"the",
        b"unbelievable",
        b" ",
        b" ",
        b"\t\r",
        b"\0",
        b"\x0b",
        b"<",
        "é".as_bytes(),
        "日本".as_bytes(),
        "😀".as_bytes(),
        b"\xff",
        b"\x80",
    ];
    for_every_level(|rng| {
        let (mut tokens, mut subwords) = (Tokens::default(), Subwords::default());
        for round in 0..400 {
            // Every other text is UTF-8.
            let text: Vec<u8> = (0..round % 90)
                .flat_map(|_| parts[rng.random_range(0..12 + 2 * (round % 2))])
                .copied()
                .collect();
            let words: Vec<_> =
                text.split(|&byte| is_separator(byte)).filter(|word| !word.is_empty()).collect();
            tokens.split(&text);
            let actual = (0..tokens.lookup_hashes().len()).map(|i| tokens.get(&text, i));
            assert!(actual.eq(words.iter().map(|word| Token::new(word))));
            let mut hashes = Vec::new();
            crate::dict::hash_tokens(&tokens, &text, &mut hashes);
            assert!(hashes.into_iter().eq(words.iter().map(|word| hash(word))));

            let min_length = rng.random_range(1..4);
            let lengths = min_length..=min_length + rng.random_range(0..4);
            let (mut actual, mut expected) = (Vec::new(), Vec::new());
            subwords.push_text(&text);
            subwords.drain_into(lengths.clone(), &mut actual);
            let mut groups = RaggedArray::default();
            words.iter().for_each(|word| subwords.push_word(word));
            subwords.drain_by_word(lengths.clone(), &mut groups);
            assert_eq!(groups.ends.len(), words.len());
            for (bracketed, group) in words.into_iter().map(add_brackets).zip(groups.spans()) {
                let by_length = lengths.clone().flat_map(|n| list_ngram_spans(&bracketed, n..=n));
                assert_eq!(
                    groups.values[group],
                    Vec::from_iter(by_length.map(|x| hash(&bracketed[x])))
                );
                expected.extend(
                    list_ngram_spans(&bracketed, lengths.clone())
                        .into_iter()
                        .map(|span| hash(&bracketed[span])),
                );
            }
            actual.sort_unstable();
            expected.sort_unstable();
            assert_eq!(actual, expected);
        }
    });
}

#[test]
fn sketch_standard_errors_match_the_observed_errors() {
    for_every_level(|rng| {
        for dim in [63, 100, 255, 513] {
            let (vectors, query) = (generate_floats(1000 * dim, rng), generate_floats(dim, rng));
            let vector = |id: usize| &vectors[id * dim..][..dim];
            let (mut products, mut errors) = (vec![0.0; 1024], vec![0.0; 1024]);
            let sketches = sketches::Sketches::new(1000, dim, 1, vector).unwrap();
            sketches.estimate(&query, &mut Default::default(), &mut products, &mut errors);
            let standardized_error =
                |id: usize| (products[id] - dot(vector(id), &query)) / errors[id];
            let variance = (0..1000).map(|id| standardized_error(id).powi(2)).sum::<f32>() / 1000.0;
            assert!((0.8..1.25).contains(&variance), "{variance} at {dim}");
            assert!(errors[0] < 0.4 * (dim as f32).sqrt() / 3.0);
        }
    });
}
