"""Under fastText's update rule, a large input matrix is trained in 16-bit fixed point."""

import ftrs
import numpy as np
import pytest
from helpers import LOSSES, compute_accuracy, generate_examples, get_data_directory, serialize_model

OPTIONS = dict(lr=0.5, dim=40, word_ngrams=2, bucket=9999, thread=1, verbose=0)
CORPUS = generate_examples(9000, labels=80)


def is_fixed_point(model):
    scaled = model.get_input_matrix() * 512
    return np.array_equal(scaled, scaled.round())


@pytest.mark.parametrize("worker_count", [1, 2, 64])
@pytest.mark.parametrize("loss", LOSSES)
def test_fixed_point_accuracy_matches_float(set_test_overrides, loss, worker_count):
    models = []
    for min_bytes in (0, 1 << 40):
        set_test_overrides(min_fixed_point_bytes=min_bytes, lockstep=worker_count)
        models.append(ftrs.train_supervised(CORPUS[2000:], loss=loss, epoch=20, **OPTIONS))
    assert [is_fixed_point(model) for model in models] == [True, False]
    fixed_accuracy, float_accuracy = (compute_accuracy(model, CORPUS[:2000]) for model in models)
    assert float_accuracy > 0.7 and fixed_accuracy > float_accuracy - 0.015


def test_fixed_point_model_is_reproducible_and_survives_save_and_quantize(
    set_test_overrides, texts, tmp_path
):
    set_test_overrides(min_fixed_point_bytes=0)
    model = ftrs.train_supervised(CORPUS, **OPTIONS)
    assert serialize_model(model) == serialize_model(ftrs.train_supervised(CORPUS, **OPTIONS))
    model.save_model(tmp_path / "m.bin")
    loaded = ftrs.load_model(tmp_path / "m.bin")
    assert np.array_equal(loaded.get_input_matrix(), model.get_input_matrix())
    assert np.allclose(loaded.predict_proba(texts), model.predict_proba(texts), atol=1e-6)
    for instance in (model, loaded):
        instance.quantize(cutoff=1000, thread=1)
    assert serialize_model(model) == serialize_model(loaded)


@pytest.mark.parametrize(("worker_count", "memory"), [(1, None), (2, None), (1, 300_000)])
def test_overflow_within_an_epoch_resumes_training_in_floats(
    set_test_overrides, worker_count, memory
):
    models, options = [], OPTIONS | {"epoch": 1, "lr": 1.0, "memory": memory}
    for threshold in (0.5, 48):
        set_test_overrides(
            min_fixed_point_bytes=0, overflow_threshold=threshold, lockstep=worker_count
        )
        models.append(ftrs.train_supervised(generate_examples(60_000, labels=80), **options))
    assert [is_fixed_point(model) for model in models] == [False, True]
    converted_norm, fixed_norm = (np.linalg.norm(model.get_output_matrix()) for model in models)
    assert converted_norm == pytest.approx(fixed_norm, rel=0.06)
    assert models[0].history[0]["loss"] == pytest.approx(models[1].history[0]["loss"], rel=0.15)


def test_overflow_on_two_threads_converts_the_matrix_to_floats(set_test_overrides):
    set_test_overrides(min_fixed_point_bytes=0, overflow_threshold=0.5)
    options = OPTIONS | {"epoch": 1, "lr": 1.0, "thread": 2}
    model = ftrs.train_supervised(generate_examples(60_000, labels=80), **options)
    assert not is_fixed_point(model) and np.isfinite(model.get_input_matrix()).all()


def test_word_vectors_use_fixed_point_except_in_a_warm_start(set_test_overrides, unlabeled_path):
    set_test_overrides(min_fixed_point_bytes=0)
    options = dict(epoch=1, thread=1, verbose=0)
    model = ftrs.train_unsupervised(unlabeled_path, dim=32, t=1, bucket=999, **options)
    assert is_fixed_point(model) and not is_fixed_point(
        ftrs.train_unsupervised(unlabeled_path, init=model, **options)
    )


@pytest.mark.parametrize("epoch", [1, 5])
@pytest.mark.parametrize("loss", LOSSES)
def test_fixed_point_saturation_does_not_hide_divergence(set_test_overrides, loss, epoch):
    set_test_overrides(min_fixed_point_bytes=0)
    with pytest.raises(ftrs.DivergenceError, match="lower lr"):
        ftrs.train_supervised(CORPUS, loss=loss, epoch=epoch, **OPTIONS | {"lr": 1e4})


def test_fixed_point_keeps_accuracy_on_long_texts_at_low_lr(set_test_overrides):
    directory, accuracies = get_data_directory("20news"), []
    for min_bytes in (0, 1 << 40):
        set_test_overrides(min_fixed_point_bytes=min_bytes)
        model = ftrs.train_supervised(
            directory / "train.txt", lr=0.1, epoch=50, thread=1, verbose=0
        )
        accuracies.append(compute_accuracy(model, directory / "test.txt"))
    assert accuracies[0] > accuracies[1] - 0.01
