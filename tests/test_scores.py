"""Regression, soft labels, `score`, `only`, and labels without their prefix."""

import io
import os
import pickle
import random

import fasttext
import ftrs
import numpy as np
import pytest
from helpers import LOSSES, generate_examples, split_labels


def train_classifier(source, **options):
    return ftrs.train_supervised(source, verbose=0, thread=1, **options)


def generate_rated_texts(count, seed):
    """Return texts and their values: 0.1 plus ten times the fraction of `good` words."""
    rng, texts = random.Random(seed), []
    for _ in range(count):
        good_fraction = rng.random()
        texts.append(
            [
                f"{'good' if rng.random() < good_fraction else 'bad'}{rng.randrange(20)}"
                for _ in range(12)
            ]
        )
    values = [0.1 + 10 * sum(word[0] == "g" for word in text) / 12 for text in texts]
    return [" ".join(text) for text in texts], np.array(values)


@pytest.fixture(scope="module", params=LOSSES)
def classifier(request):
    return train_classifier(generate_examples(2000), loss=request.param)


def test_float_labels_train_a_regression_model(tmp_path):
    (texts, values), (test_texts, test_values) = (
        generate_rated_texts(2000, 0),
        generate_rated_texts(500, 1),
    )
    model = train_classifier(texts, labels=values, validation=0.1, patience=3)
    predicted = model.score(test_texts)
    assert predicted.dtype == np.float64 and abs(predicted - test_values).mean() < 0.5
    numbers = model.evaluate(test_texts, labels=test_values).numbers
    assert numbers.mean_absolute_error == pytest.approx(abs(predicted - test_values).mean())
    assert numbers.spearman > 0.97 and model.report.numbers.spearman > 0.97
    assert "Spearman" in str(model.report) and "macro" not in str(model.report)
    assert model.history[-1]["error"] < 0.7
    model.save_model(tmp_path / "m")
    assert fasttext.load_model(str(tmp_path / "m")).labels == model.labels
    assert sorted(
        train_classifier(test_texts, labels=test_values.round().clip(1, 9), init=model).labels
    ) == sorted(model.labels)
    assert (
        train_classifier(test_texts, labels=test_values * 20, init=model).score(test_texts).mean()
        > 50
    )
    test_values[7] += 9
    worst = model.evaluate(test_texts, labels=test_values).mistakes[0]
    assert worst.line == 8 and float(ftrs.decode_label(worst.predicted)) == pytest.approx(
        predicted[7], abs=0.01
    )
    with pytest.raises(ftrs.DataError, match="use evaluate"):
        model.test(test_texts, labels=test_values)


@pytest.mark.parametrize("outliers", [[99999.5], [99999.5, 950.0, -999.0, -999.0, 1e12]])
def test_outliers_are_clipped(outliers):
    (texts, values), (test_texts, test_values) = (generate_rated_texts(2000, x) for x in (0, 1))
    values[5 : 5 + len(outliers)] = outliers
    with pytest.warns(ftrs.DataWarning, match=r"99999.5 at line 6 .* from 0.1 to 10.1"):
        predicted = train_classifier(texts, labels=values).score(test_texts)
    assert abs(predicted - test_values).mean() < 0.5


def test_label_clipped_by_more_than_the_remaining_range_is_reported():
    texts, values = generate_rated_texts(300, 0)
    values[5] = 40.5
    with pytest.warns(ftrs.DataWarning, match=r"40.5 at line 6 .* clipped"):
        train_classifier(texts, labels=values)


def test_a_heavy_tail_is_still_predicted():
    (texts, values), (test_texts, test_values) = (generate_rated_texts(2000, x) for x in (0, 1))
    noise = np.random.default_rng(0).normal(0, 0.3, 2000)
    predicted = train_classifier(texts, labels=np.exp(0.7 * values + noise)).score(test_texts)
    expected = np.exp(0.7 * test_values)
    assert np.sqrt(np.mean((predicted - expected) ** 2)) < 0.5 * expected.std()
    assert predicted.max() >= expected.max()


@pytest.mark.parametrize("rare_count", [5, 100])
def test_rare_values_within_the_usual_range_are_not_clipped(rare_count):
    values = [0.0] * 2000 + [1.0 + i % 5 for i in range(rare_count)]
    model = train_classifier([f"w{x}" for x in values], labels=values, regression=True)
    assert max(map(float, ftrs.decode_label(model.labels))) == 5


def test_regression_option_overrides_inference():
    texts, values = generate_rated_texts(500, 0)
    assert len(train_classifier(texts, labels=(10 * values).round(), regression=True).labels) == 5
    assert len(train_classifier(texts, labels=values, regression=False).labels) == 13


def test_integral_floats_are_classes_with_an_expected_value():
    texts, labels = split_labels(generate_examples(1000))
    model = train_classifier(texts, labels=np.array(labels, dtype=float))
    assert sorted(model.labels) == [f"__label__{i}" for i in range(6)]
    values = [int(ftrs.decode_label(label)) for label in model.labels]
    np.testing.assert_allclose(model.score(texts), model.predict_proba(texts) @ values, atol=1e-5)
    assert "macro" in str(model.evaluate(texts, labels=labels))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.5, "a"], "'a' at line 2 .* not a number"),
        (np.full((2, 2), 0.5), "give a dict"),
        ([0.5, [1, 2]], "one number"),
        ([0.5, 0.5], "two different"),
        ([0.5, np.inf], "row 1.*finite"),
        ([{"a": 1}, {"a": 7}], "row 1.*from 0 to 1"),
    ],
)
def test_invalid_numeric_labels_raise_data_error(labels, message):
    with pytest.raises(ftrs.DataError, match=message):
        train_classifier(["x", "y"], labels=labels)


@pytest.mark.parametrize("options", [{}, {"loss": "hs"}, {"loss": "ova"}, {"lr": 0.5, "epoch": 20}])
def test_soft_labels_are_learned_as_probabilities(options):
    targets = {"low": 0.1, "middle": 0.6, "high": 0.85}
    texts = [f"{word} n{i % 13} m{i % 29}" for i in range(377) for word in targets]
    soft_labels = [{"hq": targets[x.split()[0]], "lq": 1 - targets[x.split()[0]]} for x in texts]
    model = train_classifier(texts, labels=soft_labels, **options)
    assert model.options["loss"] == options.get("loss", "softmax")
    np.testing.assert_allclose(
        model.score(texts, "hq").reshape(-1, 3).mean(axis=0), [*targets.values()], atol=0.06
    )
    assert model.evaluate(texts, labels=soft_labels).micro.support == len(texts)


def test_score_sums_label_probabilities(classifier, texts):
    probabilities, (a, b) = classifier.predict_proba(texts), classifier.labels[1:3]
    np.testing.assert_allclose(
        classifier.score(texts, ftrs.decode_label(a)), probabilities[:, 1], atol=1e-5
    )
    np.testing.assert_allclose(
        classifier.score(texts, [a, b, a]), probabilities[:, 1:3].sum(axis=1).clip(0, 1), atol=1e-5
    )
    assert np.isnan(classifier.score([None], a)).all() and classifier.score([], a).shape == (0,)


@pytest.mark.parametrize("loss", LOSSES)
def test_logits_do_not_saturate(loss, texts):
    model = train_classifier(generate_examples(500, labels=2), lr=0.5, loss=loss)
    model.set_matrices(model.get_input_matrix(), 30 * model.get_output_matrix())
    assert (model.predict_proba(texts)[:, 0] == 1).mean() > 0.1
    logits = model.score(texts, model.labels[0], logit=True)
    assert np.isfinite(logits).all() and (logits == logits.max()).sum() <= 2


def test_only_renormalizes_over_a_label_subset(classifier, texts):
    only = ["4", "__label__2"]
    label_ids = [classifier.get_label_id(label) for label in only]
    expected = classifier.predict_proba(texts)[:, label_ids].astype(float)
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(classifier.predict_proba(texts, only=only), expected, atol=1e-4)
    ids, probabilities = classifier.top_k(texts, k=-1, only=only)
    assert (ids[:, 0] == np.array(label_ids)[expected.argmax(axis=1)]).all()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    labels, _ = classifier.predict(texts[0], k=5, only=only)
    assert (
        [*labels]
        == classifier.predict(texts, k=5, only=only)[0][0]
        == [classifier.labels[i] for i in ids[0]]
    )


def test_labels_are_accepted_without_their_prefix():
    texts, labels = ["cc mail", "web page"] * 5, ["cc", "New York"] * 5
    model = train_classifier(texts, labels=labels)
    assert [model.labels[model.get_label_id(x)] for x in labels[:2]] == [
        "__label__cc",
        "__label__New%20York",
    ]
    assert model.get_label_id("mail") == model.get_label_id("") == -1
    assert model.test_label(texts, labels=labels)["cc"]["recall"] == 1
    report = pickle.loads(pickle.dumps(model.evaluate(texts, labels=labels)))
    assert "New York" in report.per_label and report.per_label["New York"].support == 5
    assert model.get_meter(texts, labels=labels).precision_at_recall(0.5, "cc") == 1
    for call in (model.score, lambda texts, label: model.top_k(texts, only=[label])):
        with pytest.raises(ftrs.OptionError, match="did you mean 'New York'"):
            call(texts, "New Yrok")
    with pytest.raises(ftrs.OptionError, match="not numbers"):
        model.score(texts)


def test_model_round_trips_through_file_objects_and_bytes(classifier):
    file = io.BytesIO()
    classifier.save_model(file)
    for source in (file.getvalue(), io.BytesIO(file.getvalue())):
        assert ftrs.load_model(source).to_bytes() == file.getvalue()
    with pytest.raises(ftrs.ModelFileError):
        ftrs.load_model(io.BytesIO(b"no model"))


def test_mapped_model_pickles_as_its_path(tmp_path, texts):
    train_classifier(generate_examples(500)).save_model(tmp_path / "m")
    model = ftrs.load_model(tmp_path / "m", pickle_as_path=True)
    pickled = pickle.dumps(model)
    assert len(pickled) < 2000
    assert (pickle.loads(pickled).predict_proba(texts) == model.predict_proba(texts)).all()
    model.quantize()
    os.utime(tmp_path / "m", (0, 0))
    assert pickle.loads(pickle.dumps(model)).is_quantized()
    with pytest.raises(ftrs.ModelFileError, match="has changed"):
        pickle.loads(pickled)


def test_explanation_groups_contributions_by_word():
    model = train_classifier(
        ["the refund, please", "the parcel, please"] * 5, labels=["a", "b"] * 5
    )
    explanation = model.explain("My REFUND, please!")
    assert [word.text for word in explanation.words] == ["My", "REFUND", ",", "please", "!"]
    assert explanation.top(1)[0][0] == "REFUND" and len(explanation.parts) > 10
    assert sum(x.value for x in explanation.words) + explanation.baseline == pytest.approx(
        explanation.score
    )


@pytest.mark.parametrize("logit", [False, True])
def test_single_text_score_equals_batch_score(logit):
    model, texts = (
        ftrs.train_supervised(generate_examples(500), verbose=0),
        split_labels(generate_examples(5, seed=1))[0],
    )
    single_scores = [model.score(text, ["1", "2"], logit) for text in texts]
    assert (np.concatenate(single_scores) == model.score(texts, ["1", "2"], logit)).all()
    assert np.isnan(model.score([None], "1", logit)).all()
