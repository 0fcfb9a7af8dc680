"""The options that the recipe chooses by cross-validation, or inherits from `init`."""

import random
import string

import ftrs
import numpy as np
import pytest
from helpers import (
    compute_accuracy,
    generate_examples,
    get_data_directory,
    split_labels,
    write_lines,
)


def train_classifier(source, **options):
    return ftrs.train_supervised(source, thread=1, verbose=0, **options)


def generate_codes(count, seed):
    """Return ten-character codes, labeled by whether they contain a digit."""
    rng, examples = random.Random(seed), []
    for number in range(count):
        code = rng.choices(string.ascii_lowercase, k=10)
        if number % 2:
            code[rng.randrange(10)] = rng.choice(string.digits)
        examples.append(f"__label__{number % 2} {''.join(code)}")
    return examples


def test_codes_get_character_ngrams():
    assert (
        compute_accuracy(train_classifier(generate_codes(2000, 0)), generate_codes(500, 1)) > 0.96
    )


def test_a_given_maxn_disables_feature_selection():
    assert train_classifier(generate_codes(2000, 0), maxn=0).maxn == 0


def test_short_chinese_names_get_character_ngrams():
    rng = random.Random(0)
    common = [chr(0x4E00 + i) for i in range(500)]
    names = [f"__label__{y} {y}{''.join(rng.choices(common, k=2))}" for y in "王李张" * 500]
    assert compute_accuracy(train_classifier(names[:1200]), names[1200:]) > 0.95


def test_a_large_dim_does_not_raise_min_count():
    corpus = generate_examples(3000)
    assert train_classifier(corpus, dim=1000).min_count == train_classifier(corpus).min_count


def test_dim_grows_when_init_gets_more_labels():
    old, corpus = train_classifier(generate_examples(1000)), generate_examples(6000, labels=40)
    new = train_classifier(corpus, init=old)
    assert new.dim == 48 > old.dim
    test = generate_examples(1000, labels=40, seed=1)
    assert compute_accuracy(new, test) > compute_accuracy(train_classifier(corpus), test) - 0.03


def add_label_noise(corpus, fraction):
    rng, (texts, labels) = random.Random(0), split_labels(corpus)
    labels = [rng.choice(labels) if rng.random() < fraction else label for label in labels]
    return [f"__label__{label} {text}" for text, label in zip(texts, labels, strict=True)]


def test_noisy_labels_get_a_lower_learning_rate():
    clean, test = (
        generate_examples(4000, labels=20, noise=0.4),
        generate_examples(2000, labels=20, noise=0.4, seed=1),
    )
    model, base_lr = train_classifier(add_label_noise(clean, 0.4)), 2.2
    assert model.lr == pytest.approx(0.2 * base_lr) and model.label_noise > 0
    overfitted = train_classifier(
        add_label_noise(clean, 0.4), recipe="auto", lr=base_lr, label_noise=0
    )
    assert compute_accuracy(model, test) > compute_accuracy(overfitted, test) + 0.02


def test_pretrained_vectors_generalize_to_words_outside_the_corpus(tmp_path):
    rng = np.random.default_rng(0)
    centers, words = rng.normal(size=(3, 20)), [f"w{rng.integers(10**9)}" for _ in range(900)]
    rows = [centers[i % 3] + rng.normal(size=20) for i in range(900)]
    vector_lines = [" ".join([word, *map(str, row)]) for word, row in zip(words, rows, strict=True)]
    path = write_lines(tmp_path / "v.vec", ["900 20", *vector_lines])
    corpus = [f"__label__{i % 3} {words[i]} {words[i + 3]}" for i in range(300, 800)]
    model = train_classifier(corpus[:30], pretrained_vectors=path, maxn=0)
    assert model.dim == 8 and compute_accuracy(model, corpus[100:]) > 0.95


def test_init_retains_labels_that_the_new_corpus_lacks():
    def select_examples(corpus, is_old):
        return [line for line in corpus if (int(split_labels([line])[1][0]) < 9) == is_old]

    train, test = generate_examples(6000, labels=12), generate_examples(3000, labels=12, seed=1)
    old = train_classifier(select_examples(train, True))
    new = train_classifier(select_examples(train, False), init=old)
    assert (
        compute_accuracy(new, select_examples(test, True))
        > compute_accuracy(old, select_examples(test, True)) - 0.05
    )
    assert compute_accuracy(new, select_examples(test, False)) > 0.8


def test_language_identification_from_two_words():
    train, test = (get_data_directory("langid") / name for name in ("train.txt", "test.txt"))
    short = [" ".join(line.split()[:3]) for line in test.read_text("utf-8").split("\n")[:-1]]
    assert compute_accuracy(train_classifier(train), short) > 0.72
