"""Property tests of the Rust core against the NumPy reference implementation."""

import heapq
from itertools import permutations, product

import ftrs
import numpy as np
import pytest
import reference
from ftrs import _core
from helpers import LOSSES, generate_examples, split_labels
from hypothesis import given
from hypothesis import strategies as st

descending_counts = st.lists(
    st.integers(1, 6) | st.integers(1, 10**9), min_size=1, max_size=60
).map(lambda values: sorted(values, reverse=True))
TEXT_FRAGMENTS = [
    b"cat",
    b"the",
    b" ",
    b" ",
    b"\t",
    b"\n",
    b"\0",
    b"</s>",
    b" __label__a ",
    b"\x80",
    b"\xf0",
]
raw_texts = st.lists(
    st.sampled_from(TEXT_FRAGMENTS) | st.text(max_size=6).map(str.encode) | st.binary(max_size=3)
).map(b"".join)


def get_word_ids(model):
    return {word.encode(): i for i, word in enumerate(model.words)}


def randomize_weights(model, seed, std=1.0):
    """Replace the model's matrices by Gaussian noise, and return them."""
    rng = np.random.default_rng(seed)
    matrices = model.get_input_matrix(), model.get_output_matrix()
    model.set_matrices(*(rng.normal(0, std, matrix.shape) for matrix in matrices))
    return model.get_input_matrix().astype(float), model.get_output_matrix().astype(float)


def test_hashes_match_known_values():
    expected = {"": 2166136261, "a": 3826002220, "é": 1023043777, "日本語": 308035559}
    assert {word: reference.compute_fnv1a(word.encode()) for word in expected} == expected
    model = ftrs.train_supervised(["__label__a x"], lr=1, word_ngrams=3, bucket=10007, verbose=0)
    buckets = {row - len(model.words) for row in model._native.get_feature_ids("the cat sat")}
    assert {8689, 7809, 932} <= buckets


@given(descending_counts)
def test_huffman_tree_matches_reference_including_ties(counts):
    actual = [list(zip(*path, strict=True)) for path in _core.compute_huffman_paths(counts)]
    assert actual == reference.compute_huffman_paths(counts)


@given(descending_counts)
def test_huffman_code_is_optimal_and_prefix_free(counts):
    codes = [code[::-1] for _, code in _core.compute_huffman_paths(counts)]
    assert not any(a == b[: len(a)] for a, b in permutations(codes, 2))
    queue, min_cost = sorted(counts), 0
    while len(queue) > 1:
        merged = heapq.heappop(queue) + heapq.heappop(queue)
        min_cost += merged
        heapq.heappush(queue, merged)
    assert sum(n * len(code) for n, code in zip(counts, codes, strict=True)) == min_cost


def test_negative_samples_are_proportional_to_sqrt_of_counts():
    counts = np.array([10**6, 40_000, 900, 900, 25, 1])
    actual = np.array(_core.count_negative_samples(counts.tolist(), 4_000_000))
    expected = actual.sum() * counts**0.5 / (counts**0.5).sum()
    assert (abs(actual - expected) < 4 * expected**0.5).all()


@given(
    raw_texts,
    st.integers(0, 4),
    st.integers(0, 7),
    st.integers(1, 4),
    st.integers(1, 2_000_000),
    st.sampled_from([1, 300]),
)
def test_feature_ids_match_reference(text, minn, maxn, word_ngrams, bucket, repeats):
    options = dict(minn=minn, maxn=maxn, word_ngrams=word_ngrams, bucket=bucket)
    model = ftrs.train_supervised(["__label__a the cat"], lr=0.1, dim=2, verbose=0, **options)
    text = text[: 60 if repeats > 1 else None] * repeats
    assert sorted(model._native.get_feature_ids(text)) == sorted(
        reference.get_text_feature_ids(text, get_word_ids(model), options)
    )
    word = text[:30]
    rows = reference.get_word_feature_ids(word, get_word_ids(model), options)
    assert model.get_subwords(word, "replace")[1].tolist() == rows
    expected = np.mean([model.get_input_vector(row) for row in rows] or [np.zeros(2)], axis=0)
    np.testing.assert_allclose(model[word], expected, atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@given(dim=st.sampled_from([1, 3, 4, 10, 17, 100]), seed=st.integers(0, 1000))
def test_sgd_step_matches_reference(set_test_overrides, loss, dim, seed):
    set_test_overrides(sparsify_threshold=0)
    # With two labels, the only negative is the other label.
    corpus = generate_examples(60, labels=2 if loss == "ns" else 7)
    options = dict(dim=dim, loss=loss, neg=1, word_ngrams=2, minn=2, maxn=3, bucket=101)
    initial = ftrs.train_supervised(corpus, lr=0.1, epoch=1, verbose=0, **options)
    inputs, outputs = randomize_weights(initial, seed, 0.5)
    labels, counts = initial.get_labels(include_freq=True)
    targets = [seed % len(labels)] if loss != "ova" else [0, 1 + seed % (len(labels) - 1)]
    text = split_labels(corpus)[0][seed % 60]
    example = " ".join([*(labels[target] for target in targets), text])
    updated = ftrs.train_supervised([example], init=initial, lr=0.3, epoch=1, neg=1, verbose=0)

    rows = reference.get_text_feature_ids(text.encode(), get_word_ids(initial), options)
    hidden, negatives = inputs[rows].mean(axis=0), [1 - targets[0]]
    gradient = reference.run_output_step(loss, outputs, hidden, targets, 0.3, counts, negatives)
    np.add.at(inputs, rows, gradient / len(rows))
    input_order = [initial.get_word_id(word) for word in updated.words]
    input_order += range(len(updated.words), len(inputs))
    np.testing.assert_allclose(updated.get_input_matrix(), inputs[input_order], atol=1e-5)
    output_order = [labels.index(label) for label in updated.labels]
    np.testing.assert_allclose(updated.get_output_matrix(), outputs[output_order], atol=1e-5)


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
@given(
    dim=st.sampled_from([3, 9, 40]),
    seed=st.integers(0, 1000),
    # Each example's text index, whether it has a second label, and its weight.
    specs=st.lists(
        st.tuples(st.integers(0, 59), st.booleans(), st.integers(1, 4)), min_size=1, max_size=3
    ),
)
def test_weighted_rule_epoch_matches_reference(set_test_overrides, loss, dim, seed, specs):
    set_test_overrides(sparsify_threshold=0, replay=False)
    # The label sketch is exact for up to four labels. A portable model adds only the bias.
    corpus, options = (
        generate_examples(60, labels=4),
        dict(word_ngrams=2, minn=2, maxn=3, bucket=101),
    )
    common = dict(recipe="auto", portable=True, epoch=1, min_count=1, verbose=0)
    initial = ftrs.train_supervised(corpus, dim=dim, loss=loss, **options, **common)
    matrices = [matrix[:, :-1] for matrix in randomize_weights(initial, seed, 0.5)]
    labels, counts = initial.get_labels(include_freq=True)
    texts = [split_labels(corpus)[0][index] for index, _, _ in specs]
    targets = [[index % 4, (index + 1) % 4][: 1 + has_second] for index, has_second, _ in specs]
    weights = np.array([weight for _, _, weight in specs])
    data = dict(labels=[[labels[i] for i in ids] for ids in targets], sample_weight=weights)
    updated = ftrs.train_supervised(texts, init=initial, lr=0.5, dim=dim, **data, **common)

    word_ids = get_word_ids(initial)
    feature_ids = [reference.get_text_feature_ids(x.encode(), word_ids, options) for x in texts]
    examples = list(zip(feature_ids, targets, weights / weights.mean(), strict=True))
    label_weights = counts + sum(weight * np.isin(range(4), ids) for _, ids, weight in examples)
    # Under hs the counts are frozen, since the tree is rebuilt from them.
    new_counts = counts + (loss != "hs") * sum(np.isin(range(4), ids) for ids in targets)
    bias = reference.compute_bias(loss, new_counts, label_weights, 60 + len(specs))
    # Restore the initial model's order of words and labels.
    inputs, outputs = updated.get_input_matrix(), updated.get_output_matrix()
    input_order = [initial.get_word_id(word) for word in updated.words]
    inputs[input_order] = inputs[: len(input_order)].copy()
    outputs[[labels.index(label) for label in updated.labels]] = outputs.copy()

    weight_factors = np.ones(len(inputs))
    for word in updated.words:
        weight_factors[initial.get_subwords(word)[1][1:]] = 0.5
    weight_factors[initial.get_word_id("</s>")] = 0

    def compute_max_error(ordered_examples):
        expected = reference.train_weighted_epoch(
            loss, matrices, bias, ordered_examples, new_counts, weight_factors, 0.5
        )
        pairs = zip((inputs, outputs), expected, strict=True)
        return max(abs(a[:, :-1] - b).max() for a, b in pairs)

    # The core shuffles the examples, so it must match one of their permutations.
    assert min(map(compute_max_error, permutations(examples))) < 2e-4
    np.testing.assert_allclose(outputs[:, -1], bias, atol=1e-4)
    assert (inputs[:, -1] == 1).all()


@pytest.mark.parametrize("ws", [1, 3])
@pytest.mark.parametrize("kind", ["skipgram", "cbow"])
@pytest.mark.parametrize("loss", LOSSES)
def test_word_vector_steps_match_reference(set_test_overrides, kind, loss, ws):
    set_test_overrides(sparsify_threshold=0)
    # The words share no n-gram, so caching each word's row sum is exact.
    # Under ns there are two words including `</s>`, so the only negative is the other word.
    sentence = "red" if loss == "ns" else "red fox jumps"
    common = dict(ws=ws, neg=1, t=1e6, min_count=1, epoch=1, verbose=0)
    options = dict(dim=19, loss=loss, minn=3, maxn=4, bucket=5003)
    initial = ftrs.train_unsupervised([sentence], model=kind, **common, **options)
    matrices = randomize_weights(initial, 0, 0.3)
    word_ids, words = get_word_ids(initial), [*sentence.encode().split(), b"</s>"]
    word_features = [reference.get_word_feature_ids(word, word_ids, options) for word in words]
    assert len({i for ids in word_features for i in ids}) == sum(map(len, word_features))

    # Each position samples its window radius, so the core must match one of these results.
    sentence_ids = [word_ids[word] for word in words]
    expected = {
        radii: reference.train_on_sentence(
            kind, loss, matrices, word_features, sentence_ids, radii, 0.2
        )
        for radii in product(range(1, ws + 1), repeat=len(words))
    }
    matched_radii = []
    for seed in range(5):
        updated = ftrs.train_unsupervised([sentence], init=initial, lr=0.2, seed=seed, **common)
        actual = np.vstack([updated.get_input_matrix(), updated.get_output_matrix()])
        matched_radii.append(min(expected, key=lambda radii: abs(expected[radii] - actual).max()))
        np.testing.assert_allclose(actual, expected[matched_radii[-1]], atol=1e-5)
    assert max(map(max, matched_radii)) == min(ws, len(words) - 1)


@pytest.mark.parametrize("loss", LOSSES)
@given(
    label_count=st.integers(2, 150),
    dim=st.sampled_from([2, 9, 40]),
    k=st.integers(1, 12),
    seed=st.integers(0, 99),
)
def test_top_k_matches_exhaustive_scoring(loss, label_count, dim, k, seed):
    model = ftrs.train_supervised(
        generate_examples(300, label_count), lr=0.1, epoch=1, dim=dim, loss=loss, verbose=0
    )
    inputs, outputs = randomize_weights(model, seed)
    text = f"{model.words[seed % 50]} </s> {model.words[-1]}\nunknown"
    rows = reference.get_text_feature_ids(text.encode(), get_word_ids(model), model.options)
    counts = model.get_labels(include_freq=True)[1]
    expected = reference.compute_probabilities(loss, outputs, inputs[rows].mean(axis=0), counts)
    np.testing.assert_allclose(model.predict_proba([text])[0], expected, atol=2e-5)
    ids, probabilities = model.top_k([text], k)
    np.testing.assert_allclose(expected[ids[0]], np.sort(expected)[::-1][:k], atol=1e-4)
    np.testing.assert_allclose(
        probabilities[0], expected[ids[0]], atol=0.008 if loss in ("ns", "ova") else 2e-4
    )
