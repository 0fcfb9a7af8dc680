"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from ftrs.sklearn import FastTextClassifier, FastTextVectorizer
from helpers import LOSSES, generate_examples, split_labels
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import estimator_checks

TEXTS, LABELS = split_labels(generate_examples(900, noise=0.4))
TEST_TEXTS, TEST_LABELS = split_labels(generate_examples(300, noise=0.4, seed=1))
REPRODUCIBLE = dict(thread=1, random_state=0)


# The remaining checks pass numeric matrices, which text estimators do not accept.
@pytest.mark.parametrize(
    "check",
    [
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_valid_tag_types",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_get_params_invariance",
        "check_set_params",
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_mixin_order",
        "check_estimators_unfitted",
    ],
)
@pytest.mark.parametrize("estimator", [FastTextClassifier(), FastTextVectorizer()])
def test_estimator_checks_pass(estimator, check):
    getattr(estimator_checks, check)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    "convert_label", [str, int, float, lambda y: f"label {y}", lambda y: y == "0"]
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_predictions_have_the_type_of_the_training_labels(loss, convert_label, container):
    y, test_y = (
        container([convert_label(y) for y in LABELS]),
        np.array([convert_label(y) for y in TEST_LABELS]),
    )
    classifier = FastTextClassifier(loss=loss, **REPRODUCIBLE).fit(container(TEXTS), y)
    predicted, probabilities = classifier.predict(TEST_TEXTS), classifier.predict_proba(TEST_TEXTS)
    assert type(predicted.tolist()[0]) is type(convert_label("1"))
    assert classifier.classes_.tolist() == sorted(set(y))
    assert classifier.score(TEST_TEXTS, test_y) == (predicted == test_y).mean() > 0.9
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert (classifier.classes_[probabilities.argmax(axis=1)] == predicted).all()


def test_multilabel_targets_keep_their_container_type():
    texts = [f"{a} {b}" for a, b in zip(TEXTS, TEXTS[::-1], strict=True)]
    label_sets = [sorted({a, b}) for a, b in zip(LABELS, LABELS[::-1], strict=True)]
    for y in (label_sets, MultiLabelBinarizer().fit_transform(label_sets)):
        classifier = FastTextClassifier(**REPRODUCIBLE).fit(texts, y)
        assert type(classifier.predict(texts)) is type(y)
        assert classifier.score(texts, y) > 0.8


def test_weighted_classifier_survives_clone_and_pickle():
    classifier = FastTextClassifier(thread=1, random_state=1, class_weight={"1": 3, "5": 2})
    with pytest.raises(NotFittedError):
        classifier.predict(TEXTS)
    weights = [y != "5" for y in LABELS]
    expected = classifier.fit(TEXTS, LABELS, sample_weight=weights).predict_proba(TEST_TEXTS)
    assert expected.shape[1] == 6 and not expected[:, 5].any()
    assert (pickle.loads(pickle.dumps(classifier)).predict_proba(TEST_TEXTS) == expected).all()
    assert (
        clone(classifier).fit(pd.DataFrame({"t": TEXTS}), LABELS, weights).predict_proba(TEST_TEXTS)
        == expected
    ).all()


@pytest.mark.parametrize(
    ("texts", "y"),
    [
        (TEXTS, np.linspace(0, 1, 900)),
        (TEXTS, LABELS[1:]),
        (np.eye(900), LABELS),
        (TEXTS, None),
        (["a", "b"], [1, "1"]),
    ],
)
def test_invalid_input_raises_value_error(texts, y):
    with pytest.raises(ValueError):
        FastTextClassifier(**REPRODUCIBLE).fit(texts, y)


def test_estimators_work_in_grid_search_calibration_and_pipelines():
    search = GridSearchCV(
        make_pipeline(FastTextClassifier(**REPRODUCIBLE)),
        {"fasttextclassifier__dim": [1, 16]},
        n_jobs=2,
        cv=2,
    )
    assert search.fit(TEXTS, LABELS).best_params_ == {"fasttextclassifier__dim": 16}
    assert (
        CalibratedClassifierCV(FastTextClassifier(**REPRODUCIBLE), cv=2)
        .fit(TEXTS, LABELS)
        .score(TEST_TEXTS, TEST_LABELS)
        > 0.9
    )
    pipeline = make_pipeline(
        FastTextVectorizer(dim=16, t=0.1, epoch=30, **REPRODUCIBLE), LogisticRegression()
    )
    assert (
        pickle.loads(pickle.dumps(pipeline.fit(TEXTS, LABELS))).score(TEST_TEXTS, TEST_LABELS)
        > 0.85
    )
    assert len(pipeline[0].get_feature_names_out()) == 16


def test_empty_label_sets_are_learned():
    def to_indicator_matrix(labels):
        return np.array([[label == "4", label == "5"] for label in labels], dtype=int)

    assert (
        FastTextClassifier()
        .fit(TEXTS, to_indicator_matrix(LABELS))
        .score(TEST_TEXTS, to_indicator_matrix(TEST_LABELS))
        > 0.95
    )
    classifier = FastTextClassifier(**REPRODUCIBLE).fit(
        ["buy now", "hello"] * 9, pl.Series([["spam"], []] * 9)
    )
    assert classifier.predict(["buy now", "hello"]) == [["spam"], []]


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize(
    "y", [pd.Series([1, 2], dtype="Int64"), np.array([[1], [2]], dtype=object)]
)
def test_nullable_and_column_vector_labels_stay_integers(y):
    predicted = FastTextClassifier(**REPRODUCIBLE).fit(["a", "b"], y).predict(["a", "b"])
    assert FastTextClassifier(**REPRODUCIBLE).fit(["a", "b"], y).model_.predict("b")[0] == (
        "__label__2",
    )
    assert (predicted.tolist(), predicted.dtype.kind) == ([1, 2], "i")


def test_failed_refit_leaves_the_estimator_unchanged():
    classifier = FastTextClassifier(**REPRODUCIBLE).fit(["x", "y"], ["a", "b"])
    with pytest.raises(ValueError, match="null"):
        classifier.fit(["x", None], ["c", "d"])
    assert classifier.predict(["x", "y"]).tolist() == ["a", "b"]


def test_metadata_routing_passes_sample_weights():
    texts, labels, weights = ["same", "same"] * 6, ["a", "b"] * 6, [1.0, 9.0] * 6
    with sklearn.config_context(enable_metadata_routing=True):
        classifier = FastTextClassifier(**REPRODUCIBLE).set_fit_request(sample_weight=True)
        pipeline = make_pipeline(classifier).fit(texts, labels, sample_weight=weights)
    assert pipeline.predict_proba(["same"])[0, 1] > 0.7


def test_random_state_n_jobs_and_class_weight_follow_sklearn_conventions():
    texts, y = ["x", "y"], ["a", "b"]
    weights = {"a": 1, "b": 2, "absent": 3}
    options = [
        FastTextClassifier(class_weight=weights, thread=None, n_jobs=1).fit(texts, y).model_.options
        for _ in range(2)
    ]
    assert options[0]["seed"] != options[1]["seed"]
    assert options[0]["thread"] == 1
    assert FastTextVectorizer(dim=4, bucket=99).fit_transform(iter(texts)).shape == (2, 4)
