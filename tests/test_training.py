"""Supervised training: accuracy, reproducibility, parallelism, bad options and interrupts."""

import random

import ftrs
import numpy as np
import pytest
from helpers import (
    LOSSES,
    compute_accuracy,
    generate_examples,
    get_data_directory,
    run_python,
    serialize_model,
    split_labels,
)

TOY_CORPUS = [
    "__label__food the soup was hot and tasty",
    "__label__food fresh bread with butter",
    "__label__food a tasty cake with cream",
    "__label__sport the team won the match",
    "__label__sport a fast goal in the game",
    "__label__sport our team lost a hard game",
]


@pytest.mark.parametrize("options", [{}, {"lr": 1.0, "epoch": 100}])
def test_six_examples_generalize_to_unseen_texts(options):
    model = ftrs.train_supervised(TOY_CORPUS, dim=100, loss="hs", thread=1, verbose=0, **options)
    labels, _ = model.predict(["tasty bread and soup", "team won a fast game"])
    assert labels == [["__label__food"], ["__label__sport"]]


@pytest.mark.parametrize("recipe", ["auto", "fasttext"])
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_is_accurate_and_reproducible(train, test, loss, recipe):
    options = dict(
        loss=loss, recipe=recipe, lr=0.8, word_ngrams=2, bucket=9999, thread=1, verbose=0
    )
    model = ftrs.train_supervised(train, seed=3, **options)
    assert compute_accuracy(model, test) > 0.88
    assert serialize_model(model) == serialize_model(
        ftrs.train_supervised(train, seed=3, **options)
    )
    assert serialize_model(model) != serialize_model(
        ftrs.train_supervised(train, seed=4, **options)
    )


@pytest.mark.parametrize("loss", ["softmax", "hs", "ova"])
def test_training_with_a_single_label(loss):
    model = ftrs.train_supervised(["__label__a x y"] * 5, loss=loss, verbose=0)
    labels, probabilities = model.predict("x", k=3)
    assert labels == ("__label__a",) and probabilities[0] > 0.8


def test_negative_sampling_rejects_a_single_label():
    with pytest.raises(ftrs.DataError, match="another loss"):
        ftrs.train_supervised(["__label__a x y"] * 5, loss="ns", verbose=0)


@pytest.mark.parametrize("options", [{}, {"lr": 0.5, "epoch": 30, "loss": "ova"}])
def test_multilabel_examples_train_with_ova(options):
    pairs = zip(
        generate_examples(1500, seed=3, noise=0.2),
        generate_examples(1500, seed=4, noise=0.2),
        strict=True,
    )
    examples = [f"{a} {b}" for a, b in pairs if a.split()[0] != b.split()[0]]
    model = ftrs.train_supervised(examples[200:], thread=1, verbose=0, **options)
    assert model.loss.name == "ova"
    assert min(model.test(examples[:200], k=-1, threshold=0.5)[1:]) > 0.85


def test_min_count_and_min_count_label_filter_the_dictionary():
    corpus = ["__label__a b a a", "__label__a a c b", "__label__rare a"]
    model = ftrs.train_supervised(corpus, lr=0.1, minCount=2, minCountLabel=2, verbose=0)
    words, counts = model.get_words(include_freq=True)
    assert (words, counts.tolist(), model.labels) == (["a", "</s>", "b"], [4, 3, 2], ["__label__a"])


def test_subspace_training_matches_full_rank_accuracy(train, test):
    subspace, full_rank = (
        ftrs.train_supervised(train, lr=0.3, dim=d, thread=1, verbose=0) for d in (100, 20)
    )
    assert np.linalg.matrix_rank(subspace.get_input_matrix(), tol=1e-3) == 16
    assert compute_accuracy(subspace, test) == pytest.approx(
        compute_accuracy(full_rank, test), abs=0.015
    )


def measure_accuracy_by_worker_count(set_test_overrides, train, test, seed_count=1, **options):
    """Return P@1 with one worker and with 64 workers in lockstep, averaged over seeds."""
    accuracies = []
    for lockstep in (1, 64):
        set_test_overrides(lockstep=lockstep)
        models = [
            ftrs.train_supervised(train, thread=1, seed=seed, verbose=0, **options)
            for seed in range(seed_count)
        ]
        accuracies.append(np.mean([compute_accuracy(model, test) for model in models]))
    return accuracies


@pytest.mark.parametrize("options", [{}, {"lr": 1.0, "epoch": 10}])
@pytest.mark.parametrize("loss", LOSSES)
def test_accuracy_is_unchanged_with_64_workers(set_test_overrides, loss, options):
    corpus = generate_examples(23_000, labels=80)
    sequential, parallel = measure_accuracy_by_worker_count(
        set_test_overrides, corpus[3000:], corpus[:3000], loss=loss, **options
    )
    assert sequential > 0.75 and parallel > sequential - 0.01


@pytest.mark.parametrize("loss", LOSSES)
def test_64_threads_learn_for_any_interleaving(loss):
    corpus = generate_examples(23_000, labels=80)
    model = ftrs.train_supervised(corpus[3000:], loss=loss, thread=64, verbose=0)
    assert compute_accuracy(model, corpus[:3000]) > 0.75


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("name", "options"), [("cooking", {"lr": 1.0, "epoch": 25}), ("ag", {"lr": 0.25})]
)
def test_accuracy_is_unchanged_with_64_workers_on_real_data(
    set_test_overrides, name, options, loss
):
    files = get_data_directory(name) / "train.txt", get_data_directory(name) / "test.txt"
    sequential, parallel = measure_accuracy_by_worker_count(
        set_test_overrides, *files, seed_count=3, loss=loss, word_ngrams=2, **options
    )
    assert parallel > sequential - 0.01


def test_subspace_training_converges_as_fast_as_fasttext():
    corpus = (get_data_directory("ag") / "train.txt").read_text().split("\n")[:-1]
    random.Random(0).shuffle(corpus)
    options = dict(lr=0.1, thread=1, verbose=0)
    models = [ftrs.train_supervised(corpus[:5000], seed=seed, **options) for seed in range(30)]
    # Training on 5,000 examples is far from convergence: fastText scores 0.628.
    assert np.mean([compute_accuracy(model, corpus[-4000:]) for model in models]) > 0.623


@pytest.mark.parametrize("source", ["synthetic", "wordnet"])
def test_tree_search_visits_under_5_percent_of_the_nodes(source):
    corpus = (
        generate_examples(30_000, labels=2000)
        if source == "synthetic"
        else (get_data_directory(source) / "train.txt").read_text().splitlines()
    )
    model = ftrs.train_supervised(corpus[500:], loss="hs", lr=1.0, thread=1, verbose=0)
    logits = model.embed(split_labels(corpus[:500])[0]) @ model.get_output_matrix().T
    visited = np.mean([model._native.count_visited_nodes(row) for row in logits.tolist()])
    assert 1 < visited < 0.05 * (len(model.labels) - 1)


@pytest.mark.parametrize("thread", [0, 1, 50])
def test_two_examples_train_with_any_thread_count(thread):
    model = ftrs.train_supervised(["__label__a x", "__label__b y"], thread=thread, verbose=0)
    assert model.predict(["x", "y"])[0] == [["__label__a"], ["__label__b"]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dim": 0}, ftrs.OptionError, "dim must be from 1 to 100,000"),
        ({"dim": 10**6}, ftrs.OptionError, "dim must be"),
        ({"epoch": 2.5}, TypeError, "epoch must be an integer"),
        ({"lr": float("nan")}, ftrs.OptionError, "lr must be"),
        ({"lr": "fast"}, TypeError, "lr must be a number"),
        ({"maxn": 1000}, ftrs.OptionError, "maxn must be"),
        ({"wordNgrams": 1000}, ftrs.OptionError, "word_ngrams must be"),
        ({"bucket": 2**31}, ftrs.OptionError, "bucket must be"),
        ({"bucket": 0, "wordNgrams": 2}, ftrs.OptionError, "raise bucket"),
        ({"loss": "hinge"}, ftrs.OptionError, "Unrecognized loss name.*softmax"),
        ({"label": ""}, ftrs.OptionError, "prefix"),
        ({"epochs": 5}, TypeError, "unexpected keyword argument 'epochs'; did you mean 'epoch'"),
        ({"minCount": 1, "min_count": 1}, TypeError, "multiple values"),
        ({"minCount": 10**6, "lr": 0.1}, ftrs.DataError, "Empty vocabulary.*minCount"),
        ({"minCountLabel": 10**6}, ftrs.DataError, "lower min_count_label"),
        ({"patience": 2}, ftrs.OptionError, "needs validation"),
    ],
)
def test_invalid_options_raise_actionable_errors(train, options, error, message):
    with pytest.raises(error, match=message):
        ftrs.train_supervised(train, verbose=0, **options)


def test_missing_input_file_raises_file_not_found(tmp_path):
    with pytest.raises(
        FileNotFoundError, match=r"gone\.txt cannot be opened for training"
    ) as caught:
        ftrs.train_supervised(tmp_path / "gone.txt")
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("loss", LOSSES)
def test_excessive_lr_raises_divergence_error(train, loss):
    with pytest.raises(ftrs.DivergenceError, match="lower lr"):
        ftrs.train_supervised(train, lr=1e6, loss=loss, verbose=0)


@pytest.mark.parametrize("loss", LOSSES)
def test_lr_4_converges_on_sst2(loss):
    directory = get_data_directory("sst2")
    model = ftrs.train_supervised(directory / "train.txt", lr=4, loss=loss, thread=1, verbose=0)
    assert model.test(directory / "test.txt")[1] > 0.74


@pytest.mark.parametrize(
    ("name", "epoch", "min_accuracy"), [("wordnet", 25, 0.27), ("cooking", 100, 0.5)]
)
def test_deep_hs_tree_converges_at_lr_1_with_two_workers(
    set_test_overrides, name, epoch, min_accuracy
):
    set_test_overrides(lockstep=2)
    directory, options = get_data_directory(name), dict(loss="hs", lr=1, thread=1, verbose=0)
    model = ftrs.train_supervised(directory / "train.txt", epoch=epoch, **options)
    assert model.test(directory / "test.txt")[1] > min_accuracy


@pytest.mark.parametrize("options", [{}, {"lr": 0.1}])
def test_epoch_0_returns_an_untrained_model(train, test, options):
    assert ftrs.train_supervised(train, epoch=0, **options).test(test)[1] < 0.5


@pytest.mark.parametrize("recipe", ["auto", "fasttext"])
@pytest.mark.parametrize("lr", [2, 50, 1e3, 1e12, 1e37])
def test_any_lr_gives_finite_weights_or_divergence_error(train, texts, recipe, lr):
    try:
        model = ftrs.train_supervised(train, lr=lr, recipe=recipe, verbose=0)
    except ftrs.DivergenceError:
        assert lr > 2
    else:
        assert np.isfinite(model.get_input_matrix()).all()
        assert np.isfinite(model.predict_proba(texts)).all()


def test_oversized_matrices_raise_memory_error():
    words = " ".join(f"w{i}" for i in range(300_000))
    with pytest.raises(MemoryError, match=r"\d+ MB of memory is needed"):
        ftrs.train_unsupervised([words], dim=100_000, min_count=1, verbose=0)


def test_verbose_controls_progress_output(train, capsys):
    ftrs.train_supervised(train, verbose=0)
    assert capsys.readouterr() == ("", "")
    ftrs.train_supervised(train)
    stderr = capsys.readouterr().err
    for expected in (
        "Number of labels: 6",
        "recipe='auto'",
        "100.0%",
        "words/sec",
        "avg.loss",
        "ETA",
    ):
        assert expected in stderr


@pytest.mark.parametrize("call", ["train_supervised", "train_unsupervised"])
def test_training_releases_the_gil_and_stops_on_sigint(train, call):
    # With this switch interval, the other thread runs only if `Trainer.fit` releases the GIL.
    result = run_python(f"""
import os, signal, sys, threading, ftrs
fit_called = threading.Event()
def send_interrupt():
    fit_called.wait()
    print("running", flush=True)
    os.kill(os.getpid(), signal.SIGINT)
def detect_fit(frame, event, function):
    if event == "c_call" and function.__qualname__ == "Trainer.fit":
        sys.setprofile(None)
        fit_called.set()
sys.setswitchinterval(1000)
threading.Thread(target=send_interrupt, daemon=True).start()
sys.setprofile(detect_fit)
ftrs.{call}({train!r}, epoch=10**8, verbose=0)
""")
    assert result.stdout == "running\n" and "KeyboardInterrupt" in result.stderr


def test_sigint_during_the_first_prediction_does_not_panic(model_path):
    # The first prediction imports NumPy, and the numpy crate panics if that import fails.
    result = run_python(f"""
import signal, sys, ftrs
model = ftrs.load_model({model_path!r})
def interrupt_numpy_import(event, arguments):
    if event == "import" and arguments[0].startswith("numpy"):
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt_numpy_import)
model.predict("some words")
""")
    assert "KeyboardInterrupt" in result.stderr and "panic" not in result.stderr.lower()


def test_a_warning_from_a_cached_property_points_at_the_caller():
    rows = {"text": ["one", "two", "three"] * 4, "tags": ["a; b", "b; c", "c; a"] * 4}
    with pytest.warns(ftrs.DataWarning, match="split the label cells") as caught:
        ftrs.train_supervised(rows, label_column="tags", verbose=0)
    assert [warning.filename for warning in caught] == [__file__]
