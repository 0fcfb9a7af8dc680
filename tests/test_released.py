"""Models saved by released versions load and reproduce their recorded predictions."""

import json
import pickle

import ftrs
import numpy as np
import pytest
from helpers import ROOT

DIRECTORY = ROOT / "tests/released"
RECORDED = json.loads((DIRECTORY / "answers.json").read_text("utf-8"))


@pytest.mark.parametrize("name", RECORDED["answers"])
def test_released_model_predicts_as_recorded_and_saves_the_same_bytes(name):
    model = ftrs.load_model(DIRECTORY / name)
    predict = model.predict_proba if model.model.name == "supervised" else model.embed
    np.testing.assert_allclose(predict(RECORDED["texts"]), RECORDED["answers"][name], atol=1e-5)
    assert model.to_bytes() == (DIRECTORY / name).read_bytes()


def test_released_pickle_predicts_as_recorded():
    model = pickle.loads((DIRECTORY / "auto-softmax.pickle").read_bytes())
    expected = RECORDED["answers"]["auto-softmax.bin"]
    np.testing.assert_allclose(model.predict_proba(RECORDED["texts"]), expected, atol=1e-5)
    assert (model.recipe, len(model.history)) == ("auto", model.epoch)


APPENDIX_1 = DIRECTORY / "appendix-1"
PREDICTIONS = json.loads((APPENDIX_1 / "predictions.json").read_text("utf-8"))


def assert_predicts_as_released(model, expected):
    texts = PREDICTIONS["texts"]
    label_ids, probabilities = model.top_k(texts, 3)
    assert model.labels[:5] == expected["labels"] and label_ids.tolist() == expected["top_ids"]
    np.testing.assert_allclose(probabilities, expected["top_probabilities"], atol=1e-5)
    first_labels = model.predict_proba(texts)[:, :5]
    np.testing.assert_allclose(first_labels, expected["probabilities"], atol=1e-5)
    np.testing.assert_allclose(model.embed(texts[3:4])[0], expected["embedding"], atol=1e-5)
    if "scores" in expected:
        np.testing.assert_allclose(model.score(texts), expected["scores"], atol=1e-5)


@pytest.mark.parametrize("name", PREDICTIONS["models"])
def test_appendix_version_1_predicts_as_released_before_and_after_saving(name):
    model, expected = ftrs.load_model(APPENDIX_1 / name), PREDICTIONS["models"][name]
    for loaded in (model, ftrs.load_model(model.to_bytes())):
        assert_predicts_as_released(loaded, expected)
        assert expected["options"].items() <= dict(loaded.options).items()


def test_pickle_with_appendix_version_1_predicts_as_released():
    model = pickle.loads((APPENDIX_1 / "auto-softmax.pickle").read_bytes())
    assert_predicts_as_released(model, PREDICTIONS["models"]["auto-softmax.bin"])
    assert model.metadata == {"owner": "支持"} and len(model.history) == model.epoch


def test_pickle_keeps_its_validation_report():
    model = pickle.loads((APPENDIX_1 / "with-report.pickle").read_bytes())
    expected = json.loads((APPENDIX_1 / "report.json").read_text("utf-8"))
    assert expected.items() <= model.report.to_dict().items()
