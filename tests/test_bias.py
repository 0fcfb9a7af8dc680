"""The bias survives its encoding into the matrices, and every operation that rewrites them."""

import copy

import ftrs
import numpy as np
import pytest
from helpers import ROOT, generate_examples, split_labels

EXAMPLES = generate_examples(600)
TEXT = split_labels(EXAMPLES)[0][0]


def train_classifier(**options):
    options = dict(word_ngrams=2, bucket=3000, dim=32, thread=1, verbose=0) | options
    return ftrs.train_supervised(EXAMPLES, **options)


def get_contributions(model, label):
    return np.array([part.value for part in model.explain(TEXT, label).parts])


def project(model):
    return ftrs.util.reduce_model(copy.copy(model), model.get_dimension())


@pytest.mark.parametrize("loss", ["softmax", "hs", "ns", "ova"])
def test_matrices_and_vectors_have_the_saved_encoding(tmp_path, loss):
    model = train_classifier(loss=loss)
    model.save_model(path := tmp_path / "model.bin")
    inputs, outputs = model.get_input_matrix(), model.get_output_matrix()
    assert inputs.tobytes() in path.read_bytes() and outputs.tobytes() in path.read_bytes()
    eos_id = model.get_word_id("</s>")
    assert (np.delete(inputs[:, -1], eos_id) == 1).all() and inputs[eos_id, -1] > 1
    for loaded in (ftrs.load_model(path), ftrs.load_model(path, mmap=True)):
        np.testing.assert_allclose(loaded.embed([TEXT]), model.embed([TEXT]), atol=1e-5)
        np.testing.assert_array_equal(loaded.get_sentence_vector(""), inputs[eos_id])


@pytest.mark.parametrize("transform", [ftrs.Model.fold, project])
def test_linear_map_of_the_matrices_keeps_every_contribution(transform):
    model = train_classifier()
    loaded = ftrs.load_model(transform(model).to_bytes())
    for label in model.labels:
        expected = get_contributions(model, label)
        np.testing.assert_allclose(get_contributions(loaded, label), expected, atol=1e-3)


@pytest.mark.parametrize("cutoff", [0, 300])
@pytest.mark.parametrize("qnorm", [False, True])
def test_quantized_model_predicts_the_base_rates_for_an_empty_text(cutoff, qnorm):
    model = train_classifier()
    label_counts = model.get_labels(include_freq=True)[1]
    model.quantize(cutoff=cutoff, qnorm=qnorm, thread=1)
    probabilities = ftrs.load_model(model.to_bytes()).predict_proba([""])[0]
    np.testing.assert_allclose(probabilities, label_counts / len(EXAMPLES), atol=2e-3)


def test_only_the_file_format_interprets_the_encoding():
    source = ROOT / "src"
    users = {
        path.relative_to(source).as_posix()
        for path in source.rglob("*.rs")
        if "bias_offset" in path.read_text("utf-8")
    }
    # The model declares the field, checks its range, and clears it when `dim` changes.
    assert {x for x in users if not x.startswith("format/")} == {
        "model/appendix.rs",
        "model/mod.rs",
    }
