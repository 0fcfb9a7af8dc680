"""Word vectors: training, queries, file formats and pretrained vectors."""

import gzip
import random

import fasttext
import ftrs
import measure
import numpy as np
import pytest
from helpers import (
    LOSSES,
    evaluate_with_gensim,
    generate_examples,
    get_data_directory,
    serialize_model,
    split_labels,
)

TOPICS = [[f"{letter}{i}{letter}" for i in range(12)] for letter in "abcdefgh"]


def generate_sentences(count=3000):
    rng = random.Random(0)
    return [" ".join(rng.choices(rng.choice(TOPICS), k=15)) for _ in range(count)]


def measure_topic_purity(model):
    """Return the fraction of each word's five nearest neighbours that have the same topic."""
    words = [word for topic in TOPICS for word in topic]
    results = zip(words, model.get_nearest_neighbors(words, k=5), strict=True)
    return np.mean([other[0] == word[0] for word, neighbours in results for _, other in neighbours])


def train_vectors(source, **options):
    return ftrs.train_unsupervised(source, **dict(dim=16, t=0.01, maxn=0, verbose=0) | options)


@pytest.mark.parametrize("kind", ["skipgram", "cbow"])
def test_untrained_loss_is_that_of_one_target_and_its_negatives(kind):
    model = train_vectors(generate_sentences(), model=kind, lr=1e-9, epoch=1, neg=5, thread=1)
    # The loss is sampled, and skip-gram's steps differ in their number of targets.
    assert model.history[0]["loss"] == pytest.approx(6 * np.log(2), rel=0.05)


@pytest.mark.parametrize("worker_count", [1, 64])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", ["skipgram", "cbow"])
def test_nearest_neighbours_share_a_topic(set_test_overrides, kind, loss, worker_count):
    set_test_overrides(lockstep=worker_count)
    assert (
        measure_topic_purity(train_vectors(generate_sentences(), model=kind, loss=loss, thread=1))
        > 0.9
    )


@pytest.mark.parametrize("kind", ["skipgram", "cbow"])
def test_loss_with_many_workers_is_close_to_that_of_one(set_test_overrides, kind):
    text, losses = split_labels(generate_examples(30_000, labels=200, length=30))[0], []
    for worker_count in (1, 8, 64):
        set_test_overrides(lockstep=worker_count)
        model = train_vectors(text, model=kind, dim=100, maxn=6, bucket=50_000, epoch=1, thread=1)
        losses.append(model.history[0]["loss"])
    assert max(losses) < 1.12 * losses[0]


@pytest.mark.parametrize("worker_count", [8, 64])
@pytest.mark.parametrize(("kind", "fasttext_score"), [("skipgram", 0.364), ("cbow", 0.217)])
def test_word_similarity_with_many_workers_matches_fasttext(
    set_test_overrides, kind, fasttext_score, worker_count
):
    set_test_overrides(lockstep=worker_count)
    options = {"model": kind, "epoch": 1, "thread": 1}
    assert (
        measure.measure_vectors(ftrs, get_data_directory("wiki"), options)["quality"]
        > fasttext_score - 0.005
    )


def test_corpus_on_a_single_line_trains_with_two_workers(set_test_overrides, tmp_path):
    set_test_overrides(lockstep=2)
    (tmp_path / "one").write_text(" ".join(generate_sentences(60_000)))
    model = train_vectors(tmp_path / "one", epoch=1, min_count=1, thread=1)
    words, counts = model.get_words(include_freq=True)
    assert (len(words), counts.sum()) == (97, 900_001)
    assert measure_topic_purity(model) > 0.97


def test_seed_determines_the_model_and_tiny_t_drops_every_word():
    first, same_seed, other_seed = (
        serialize_model(train_vectors(generate_sentences(99), seed=n, thread=1)) for n in (1, 1, 2)
    )
    assert first == same_seed != other_seed
    assert not train_vectors(generate_sentences(99), t=1e-30).get_output_matrix().any()


def test_one_word_vocabulary_trains_with_hs_but_not_ns():
    assert train_vectors(["a " * 50], loss="hs", min_count=2).words == ["a"]
    with pytest.raises(ftrs.DataError, match="at least two"):
        train_vectors(["a " * 50], min_count=2)


def test_word_and_sentence_vectors_are_means_of_rows(vectors):
    words = [*vectors.words[:5], "unseen", ""]
    for word, vector in zip(words, vectors.get_word_vector(words), strict=True):
        rows = [vectors.get_input_vector(row) for row in vectors.get_subwords(word)[1]]
        np.testing.assert_allclose(vector, np.mean(rows or [np.zeros(24)], axis=0), atol=1e-6)
    unit_vectors = [vectors[word] / np.linalg.norm(vectors[word]) for word in words[1:4]]
    np.testing.assert_allclose(
        vectors.embed([" ".join(words[1:4])])[0], np.mean(unit_vectors, 0), atol=1e-6
    )


def test_labels_have_no_input_row(model):
    assert model.get_subwords("__label__0")[0][0] == "<_"
    assert model.get_label_id(model.words[0]) == -1
    with pytest.raises(ValueError, match="no n-grams"):
        train_vectors(generate_sentences(99)).get_subword_id("abc")


@pytest.mark.parametrize("thread", [1, 3])
def test_nearest_neighbours_match_exhaustive_search(thread):
    text = " ".join(f"w{i}" for i in range(20_000))
    model = train_vectors([text], dim=33, min_count=1, epoch=1)
    unit_vectors = model.get_word_vector(model.words)
    unit_vectors /= np.linalg.norm(unit_vectors, axis=1, keepdims=True)

    def assert_neighbours(actual, query, excluded):
        cosines = unit_vectors @ (query / np.linalg.norm(query))
        cosines[excluded] = -2
        assert [word for _, word in actual] == [model.words[i] for i in np.argsort(-cosines)[:7]]
        np.testing.assert_allclose(
            [cosine for cosine, _ in actual], np.sort(cosines)[::-1][:7], atol=1e-5
        )

    for i, actual in enumerate(model.get_nearest_neighbors(model.words[:140], 7, thread=thread)):
        assert_neighbours(actual, unit_vectors[i], [i])
    assert_neighbours(model.get_nearest_neighbors(unit_vectors[5] * 3, 7), unit_vectors[5], [])
    assert_neighbours(model.get_nearest_neighbors(unit_vectors[:2], 7)[1], unit_vectors[1], [])
    a, b, c = model.words[:3]
    assert_neighbours(
        model.get_analogies(a, b, c, 7),
        unit_vectors[0] - unit_vectors[1] + unit_vectors[2],
        [0, 1, 2],
    )
    assert_neighbours(
        model.get_analogies([c, a], unit_vectors[[0, 1]], [b, c], 7)[1],
        unit_vectors[0] - unit_vectors[1] + unit_vectors[2],
        [0, 2],
    )
    assert len(model.get_nearest_neighbors(a, -1)) == 20_000
    for invalid_arguments in [(a, 0), ([1.0, 2.0], 1)]:
        with pytest.raises(ftrs.OptionError):
            model.get_nearest_neighbors(*invalid_arguments)


def test_fasttext_loads_saved_vectors(vectors, tmp_path):
    vectors.save_model(tmp_path / "m.bin")
    loaded = fasttext.load_model(str(tmp_path / "m.bin"))
    for word in [*vectors.words[1:30], "unseen"]:
        np.testing.assert_allclose(loaded[word], vectors[word], rtol=1e-4, atol=1e-6)


def test_gensim_loads_saved_vectors(vectors, tmp_path):
    vectors.save_model(tmp_path / "m.bin")
    vectors.save_vectors(tmp_path / "m.vec")
    load_bin = "gensim.models.fasttext.load_facebook_model(sys.argv[1]).wv"
    load_vec = "gensim.models.KeyedVectors.load_word2vec_format(sys.argv[1])"
    assert evaluate_with_gensim(f"{load_vec}.index_to_key", tmp_path / "m.vec") == vectors.words
    known = vectors.words[1:30]
    for load, name, words in [(load_bin, "m.bin", [*known, "unseen"]), (load_vec, "m.vec", known)]:
        loaded = evaluate_with_gensim(f"{load}[sys.argv[2:]].tolist()", tmp_path / name, *words)
        np.testing.assert_allclose(loaded, vectors.get_word_vector(words), rtol=1e-4, atol=1e-6)


def test_vec_file_formats_numbers_like_printf(tmp_path):
    model = train_vectors([" ".join(map(str, range(999)))], dim=100, min_count=1, epoch=1)
    rng = np.random.default_rng(0)
    values = (rng.normal(size=100_000) * 10.0 ** rng.integers(-12, 9, 100_000)).astype("f4")
    values[:12] = [0, 1, -1, 0.5, 1e-4, 9.99995e-5, 99999.5, 1e5, 12344.5, 0.999996, 1e-40, 3e38]
    model.set_matrices(values.reshape(1000, 100), model.get_output_matrix())
    model.save_vectors(tmp_path / "m.vec")
    rows = [line.split()[1:] for line in (tmp_path / "m.vec").read_text().splitlines()[1:]]
    assert [text for row in rows for text in row] == [f"{value:.5g}" for value in values.tolist()]


VEC_ROWS = "cat 1 2 3\ndog 4 5 6e0 \ncat 7 8 9\n"


@pytest.mark.parametrize(
    "content",
    [
        VEC_ROWS.encode(),
        f"3 3\n{VEC_ROWS}".encode(),
        gzip.compress(VEC_ROWS.encode()),
        VEC_ROWS.replace("\n", "\r\n\r\n").encode("utf-16"),
        "bin",
    ],
)
@pytest.mark.parametrize("kind", ["supervised", "skipgram", "cbow"])
def test_pretrained_vectors_initialize_word_rows(tmp_path, content, kind):
    path = tmp_path / "vectors"
    if content == "bin":
        train_vectors(
            ["dog"], pretrainedVectors=write_gzipped_vectors(tmp_path), dim=3, lr=0, min_count=1
        ).save_model(path)
    else:
        path.write_bytes(content)
    options = dict(pretrainedVectors=path, lr=0, maxn=0, min_count=2, verbose=0)
    call = ftrs.train_supervised if kind == "supervised" else ftrs.train_unsupervised
    model = call(["__label__a dog fox fox", "__label__b fox"], model=kind, **options)
    assert model.get_word_vector(["cat", "dog"]).tolist() == [[7, 8, 9], [4, 5, 6]]
    with pytest.raises(ValueError, match=r"vectors \(3\) does not match dimension \(4\)"):
        call(["__label__a dog"], model=kind, dim=4, **options)


def test_pretrained_vectors_add_no_labels(tmp_path):
    (tmp_path / "v").write_text("#1 1 2\ngood 3 4\n")
    model = ftrs.train_supervised(
        ["#x good"], label="#", pretrained_vectors=tmp_path / "v", verbose=0
    )
    assert model.labels == ["#x"]


def write_gzipped_vectors(directory):
    (directory / "v.gz").write_bytes(gzip.compress(VEC_ROWS.encode()))
    return directory / "v.gz"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("2 3\na 1 2 3\nb 1 2\n", "line 3 of .* has 2 numbers after its word, not 3"),
        ("a 1 2 3\nnew york 1 2 3\n", "line 2 of .* has 'york' where a number"),
        ("a 1 2\nb 1 nan\n", "line 2 of .* has 'nan'"),
        ("9 999999999\n", "line 1 of .* neither a header"),
        ("", "holds no vectors"),
    ],
)
def test_malformed_vectors_are_reported_by_line(tmp_path, content, message):
    (tmp_path / "v").write_text(content)
    with pytest.raises(ftrs.DataError, match=message):
        train_vectors(["a b"], pretrained_vectors=tmp_path / "v")


@pytest.mark.filterwarnings("ignore::ftrs.DataWarning")
def test_corrupted_vector_files_load_or_raise_data_error(tmp_path):
    rng, outcomes = random.Random(0), set()
    for _ in range(1500):
        data = bytearray(f"3 3\n{VEC_ROWS}".encode())
        for _ in range(rng.randint(1, 3)):
            offset = rng.randrange(len(data))
            data[offset : offset + rng.randint(0, 2)] = rng.choice(
                [b" ", b"\n", b"9" * 12, b"e", b"-", b"\xff", b""]
            )
        (tmp_path / "v").write_bytes(data)
        try:
            options = {"pretrained_vectors": tmp_path / "v", "thread": 1}
            outcomes.add(ftrs._pretrained.load_pretrained_vectors(options).dim)
        except ftrs.Error as error:
            outcomes.add(type(error))
    assert {3, ftrs.DataError} <= outcomes


def test_default_lr_is_raised_only_for_cbow_with_ns():
    cases = [{"model": "cbow"}, {"model": "cbow", "lr": 0.05}, {"model": "cbow", "loss": "hs"}, {}]
    assert [train_vectors(generate_sentences(), epoch=1, **x).lr for x in cases] == [
        0.15,
        0.05,
        0.05,
        0.05,
    ]
