"""The options that the recipe chooses from corpus statistics."""

import random

import ftrs
import numpy as np
import pytest
from ftrs import _core
from ftrs.sklearn import FastTextVectorizer
from helpers import (
    compute_accuracy,
    generate_examples,
    get_data_directory,
    serialize_model,
    split_labels,
)

SCRIPTS = {
    "chinese": "的一是不了人我在有他这为之大来以个中上们到说国和地也子时道出而要于就下得可你年生",
    "japanese": "あいうえおかきくけこさしすせそたちつてと日本語学生",
    "thai": "กขคงจฉชซญดตถทธนบปผฝพฟมยรลวสหอ",
}


def generate_unsegmented(script, count, seed):
    examples = generate_examples(count, seed=seed, length=20, alphabets=[SCRIPTS[script]])
    return [
        f"__label__{y} {x.replace(' ', '')}" for x, y in zip(*split_labels(examples), strict=True)
    ]


def train_classifier(source, **options):
    return ftrs.train_supervised(source, **dict(thread=1, verbose=0) | options)


def test_auto_recipe_beats_fasttext_defaults_on_a_small_corpus():
    train, test = generate_examples(400, labels=20), generate_examples(1000, labels=20, seed=1)
    assert (
        compute_accuracy(train_classifier(train), test)
        > compute_accuracy(train_classifier(train, recipe="fasttext"), test) + 0.4
    )


def test_lr_without_recipe_selects_the_fasttext_recipe(train):
    assert [
        train_classifier(train, **given).recipe
        for given in ({}, {"epoch": 3}, {"lr": 0.1}, {"lr": 1, "recipe": "auto"})
    ] == ["auto", "auto", "fasttext", "auto"]
    model = train_classifier(train, recipe="fasttext")
    assert (model.lr, model.dim, model.epoch, model.wordNgrams, model.maxn, model.bucket) == (
        0.1,
        100,
        5,
        1,
        0,
        0,
    )


@pytest.mark.parametrize(
    "given",
    [
        {"dim": 7, "epoch": 2, "loss": "hs"},
        {"word_ngrams": 1, "maxn": 0},
        {"bucket": 0},
        {"bucket": 77},
        {"minn": 2},
        {"minn": 99},
        {"maxn": 2},
        {"min_count": 9, "word_ngrams": 3},
        {"dim": 5000},
    ],
)
def test_given_options_are_kept_and_chosen_options_reproduce_the_model(train, given):
    model = train_classifier(train, **given)
    assert given.items() <= model.options.items()
    assert model.minn <= model.maxn <= 100
    assert serialize_model(ftrs.train_supervised(train, **model.options)) == serialize_model(model)


@pytest.mark.parametrize("given", [{}, {"lr": 1.0, "epoch": 25}])
@pytest.mark.parametrize("with_english", [False, True])
@pytest.mark.parametrize("script", SCRIPTS)
def test_unsegmented_text_gets_character_ngrams(script, with_english, given):
    english = generate_examples(1500 * with_english, alphabets=["abcdefghijklmnop"])
    model = train_classifier(generate_unsegmented(script, 1500, 0) + english, **given)
    assert model.minn == 1 and 0 < model.bucket < 2_000_000
    assert compute_accuracy(model, generate_unsegmented(script, 500, 1)) > 0.85


def test_character_ngrams_stay_off_if_disabled_or_the_text_is_segmented():
    chinese = generate_unsegmented("chinese", 300, 0)
    for given in (
        {"bucket": 0},
        {"recipe": "fasttext"},
        {"maxn": 0},
        {"init": train_classifier(generate_examples(50), lr=0.1)},
    ):
        assert train_classifier(chinese, **given).maxn == 0
    segmented = generate_examples(300, alphabets=[SCRIPTS["chinese"]])
    for corpus in (segmented, generate_examples(3000, alphabets=["abcdefgh"]) + chinese[:30]):
        assert train_classifier(corpus, lr=0.5).maxn == 0


def test_case_and_punctuation_cost_little_accuracy():
    rng = random.Random(0)

    def add_case_and_punctuation(line):
        label, *words = line.split()
        variants = [
            rng.choice([w, w, w.title(), w + ",", w + ".", f'"{w}', w + "!"]) for w in words
        ]
        return " ".join([label, *variants])

    def generate_long_words(count, seed):
        examples = generate_examples(count, seed=seed, alphabets=["abcdefghijklmnopqrstuvwxyz"])
        return [
            f"__label__{y} " + " ".join(w + w[::-1] for w in x.split())
            for x, y in zip(*split_labels(examples), strict=True)
        ]

    train, test = generate_long_words(500, 0), generate_long_words(2000, 1)
    assert (
        compute_accuracy(
            train_classifier(map(add_case_and_punctuation, train)),
            map(add_case_and_punctuation, test),
        )
        > compute_accuracy(train_classifier(train), test) - 0.03
    )


@pytest.mark.parametrize("given", [{}, {"dim": 100}, {"dim": 1000, "loss": "hs"}])
def test_the_model_file_is_within_the_size_limit(given):
    rng = random.Random(0)
    corpus = [
        f"__label__{i % 150} " + " ".join(f"{rng.randrange(10**5)}" for _ in range(20))
        for i in range(5000)
    ]
    # The limit grows in proportion to a dim above the default of 128.
    assert len(serialize_model(train_classifier(corpus, epoch=1, **given))) <= 20e6 * max(
        given.get("dim", 0) / 128, 1
    )


def test_a_larger_corpus_gets_fewer_epochs():
    assert (
        train_classifier(generate_examples(100)).epoch
        > train_classifier(generate_examples(5000)).epoch
        > train_classifier(generate_examples(5000) * 20).epoch
    )


@pytest.mark.parametrize("noise", [0.7, 0.93])
def test_mean_confidence_matches_accuracy(noise):
    model, (texts, labels) = (
        train_classifier(generate_examples(6000, noise=noise)),
        split_labels(generate_examples(4000, noise=noise, seed=1)),
    )
    ids, confidence = model.top_k(texts)
    is_correct = np.array([ftrs.decode_label(model.labels[i]) for i in ids[:, 0]]) == labels
    assert confidence.mean() == pytest.approx(is_correct.mean(), abs=0.06)


@pytest.mark.parametrize(
    "early_stopping", [{}, {"callback": bool}, {"validation": ["__label__0 x"], "patience": 1}]
)
def test_examples_held_out_for_calibration_are_also_trained_on(early_stopping):
    corpus = [f"__label__{i % 4} only{i}x" for i in range(1000)]
    assert compute_accuracy(train_classifier(corpus, maxn=0, **early_stopping), corpus) > 0.99


@pytest.mark.parametrize(
    ("name", "min_accuracy"),
    [
        ("20news", 0.85),
        ("banking77", 0.89),
        ("cooking", 0.6),
        ("trec50", 0.795),
        ("zh_news", 0.875),
    ],
)
def test_accuracy_on_real_data(name, min_accuracy):
    assert (
        compute_accuracy(
            train_classifier(get_data_directory(name) / "train.txt"),
            get_data_directory(name) / "test.txt",
        )
        > min_accuracy
    )


def test_a_few_unsegmented_lines_in_reddit_do_not_enable_character_ngrams():
    assert (
        train_classifier(
            get_data_directory("reddit") / "train.txt", lr=0.1, epoch=1, dim=4, loss="hs"
        ).maxn
        == 0
    )


def test_soft_labels_get_ova_unless_each_example_sums_to_one():
    texts = ["red apple", "blue sky"] * 50
    independent = [{"x": 0.9, "y": 0.9}, {"x": 0.1, "y": 0.1}] * 50
    model = train_classifier(texts, labels=independent)
    assert model.loss.name == "ova"
    np.testing.assert_allclose(model.predict_proba(texts[:2]), [[0.9, 0.9], [0.1, 0.1]], atol=0.1)
    exclusive = [{"x": 0.9, "y": 0.1}, {"x": 0.1, "y": 0.9}] * 50
    assert train_classifier(texts, labels=exclusive).loss.name == "softmax"


@pytest.mark.parametrize(
    ("corpus", "given"),
    [
        (generate_examples(1500), {}),
        (generate_examples(1500), {"loss": "hs", "epoch": 3}),
        (generate_unsegmented("chinese", 500, 0), {}),
        (generate_unsegmented("chinese", 500, 0), {"lr": 0.5, "dim": 10}),
        (generate_examples(500), {"model": "cbow", "dim": 10, "bucket": 1000}),
    ],
    ids=["auto", "hs", "chinese", "chinese-fasttext", "cbow"],
)
def test_rust_and_python_callers_get_the_same_bytes(corpus, given):
    given = given | {"thread": 1, "verbose": 0}
    train = ftrs.train_unsupervised if "model" in given else ftrs.train_supervised
    chunks = []
    rust_model = _core.Trainer.train_with_rust_api("\n".join([*corpus, ""]).encode(), given)
    rust_model.write("model", 1, chunks.append)
    assert b"".join(chunks) == serialize_model(train(corpus, **given))


@pytest.mark.parametrize("script", SCRIPTS)
def test_word_vectors_reject_a_mostly_unsegmented_corpus(script):
    def train_vectors(examples):
        texts = split_labels(examples)[0]
        return ftrs.train_unsupervised(texts, dim=4, epoch=1, bucket=100, min_count=1, verbose=0)

    unsegmented = generate_unsegmented(script, 300, 0)
    with pytest.raises(ftrs.DataError, match="Segment it into words"):
        train_vectors(unsegmented)
    segmented = generate_examples(300, alphabets=[SCRIPTS[script]])
    assert len(train_vectors(segmented + unsegmented[:30]).words) > 200


@pytest.mark.parametrize("separator", ["", "\N{FULLWIDTH COMMA}"])
def test_the_vectorizer_accepts_unsegmented_chinese(separator):
    rng, characters = random.Random(0), SCRIPTS["chinese"]
    phrases = ["".join(rng.choices(characters, k=4)) for _ in range(20)]
    texts = [separator.join(rng.choices(phrases, k=5)) for _ in range(50)]
    vectors = FastTextVectorizer(dim=8, epoch=2, thread=1).fit_transform(texts)
    assert vectors.shape == (50, 8) and vectors.std(axis=0).min() > 0
