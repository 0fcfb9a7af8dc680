"""A mapping from label to threshold, in each interface that takes a threshold."""

import json
import pickle

import ftrs
import numpy as np
import pytest
from ftrs.cli import main
from helpers import LOSSES, generate_examples, write_lines

THRESHOLDS = {"0": 0.9, "__label__1": 0.02, 2: float("inf")}
EXPECTED = {"__label__0": 0.9, "__label__1": 0.02, "__label__2": 2}


def predict_and_filter(model, text, k, **options):
    pairs = zip(*model.predict(text, k, **options), strict=True)
    return [label for label, p in pairs if p >= EXPECTED.get(label, 0.5)]


@pytest.mark.parametrize("k", [1, 2, -1])
@pytest.mark.parametrize("loss", LOSSES)
def test_each_top_label_must_reach_its_own_threshold(texts, loss, k):
    model = ftrs.train_supervised(generate_examples(500), loss=loss, thread=1, verbose=0)
    expected = [predict_and_filter(model, text, k) for text in texts]
    assert [] in expected and ["__label__3"] in expected
    assert [list(model.predict(text, k, THRESHOLDS)[0]) for text in texts] == expected
    assert model.predict(texts, k, THRESHOLDS)[0] == expected
    ids = model.top_k(texts, k, THRESHOLDS)[0]
    assert [[model.labels[i] for i in row if i >= 0] for row in ids] == expected
    restricted = [predict_and_filter(model, text, k, only=[0, 3]) for text in texts]
    assert model.predict(texts, k, THRESHOLDS, only=[0, 3])[0] == restricted


def test_changed_mapping_is_not_served_from_the_cache(model, texts):
    thresholds = dict.fromkeys(model.labels, 0.0)
    assert len(model.predict(texts[0], -1, thresholds)[0]) == 6
    thresholds["__label__0"] = 2.0
    assert len(model.predict(texts[0], -1, thresholds)[0]) == 5


def test_model_can_be_pickled_after_using_thresholds(model, texts):
    expected = model.predict(texts, 2, THRESHOLDS)[0]
    assert pickle.loads(pickle.dumps(model)).predict(texts, 2, THRESHOLDS)[0] == expected


def test_evaluation_counts_only_labels_that_reach_their_threshold(model, test):
    uniform = dict.fromkeys(model.labels, 0.3)
    assert model.test(test, -1, uniform) == pytest.approx(model.test(test, -1, 0.3), abs=1e-3)
    assert model.test_label(test, -1, THRESHOLDS)["2"]["recall"] == 0


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [({"nine": 0.5}, "not one of the model's labels"), ({"0": np.nan}, "not a number")],
)
def test_invalid_mapping_is_refused(model, thresholds, message):
    with pytest.raises(ftrs.OptionError, match=message):
        model.predict("a text", threshold=thresholds)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shell_reads_thresholds_from_json(model, model_path, texts, tmp_path, capfd, encoding):
    path = tmp_path / "thresholds.json"
    path.write_text(json.dumps(EXPECTED), encoding)
    assert main(["predict", model_path, write_lines(tmp_path / "x", texts), "2", str(path)]) == 0
    expected = [" ".join(predict_and_filter(model, text, 2)) for text in texts]
    assert capfd.readouterr().out.splitlines() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "line 1 column 2"), ("[0.5]", "must map labels"), ('{"0": "1"}', "must map labels")],
)
def test_shell_names_an_invalid_file(model_path, test, tmp_path, capfd, content, message):
    (path := tmp_path / "thresholds.json").write_text(content)
    assert main(["test", model_path, test, "1", str(path)]) == 1
    error = capfd.readouterr().err
    assert message in error and str(path) in error
