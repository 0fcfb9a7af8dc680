"""Text normalization: case, Unicode forms, punctuation and default-ignorable code points."""

import unicodedata

import fasttext
import ftrs
import numpy as np
import pytest
from calibration import TEXT_VARIANTS
from helpers import LOSSES, ROOT, generate_examples, split_labels, write_lines
from hypothesis import given
from hypothesis import strategies as st


@pytest.fixture(scope="module")
def ticket_model():
    return ftrs.train_supervised(ROOT / "examples/tickets.txt", verbose=0)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Don’t\u00a0STOP, (ever)!!!\n", "don't stop , ( ever ) !!!"),
        ("Straße ﬁne İyi ΟΔΟΣ", "strasse fine iyi οδοσ"),
        ("cafe\u0301 so\u00adft\u200b👍\ufe0fＯＫ", "café soft 👍 ok"),
        ("ılık ILIK", "ilik ilik"),
        ("re\u034ff\u180eu\U000e0041n\U000e0100d\u3164\u180b\U0001d173", "refund"),
        ("房间很好，ＷＩＦＩ快。", "房间很好 , wifi快 。"),
        ("__label__New-York A\u3000__label__B", "__label__New-York a __ label __ b"),
        (b"CAF\xe9 x", "caf\udce9 x"),
    ],
)
def test_normalize_gives_the_expected_text(ticket_model, text, expected):
    assert ticket_model.normalize(text) == expected and ticket_model.normalize([text]) == [expected]


def test_all_default_ignorable_code_points_are_removed(ticket_model):
    ranges = (
        "AD 34F 61C 115F-1160 17B4-17B5 180B-180F 200B-200F 202A-202E 2060-206F 3164 FE00-FE0F "
        "FEFF FFA0 FFF0-FFF8 1BCA0-1BCA3 1D173-1D17A E0000-E0FFF"
    )
    bounds = [[int(bound, 16) for bound in item.split("-")] for item in ranges.split()]
    texts = [f"re{chr(x)}fund" for pair in bounds for x in range(pair[0], pair[-1] + 1)]
    assert ticket_model.normalize(texts) == ["refund"] * 4174


@given(st.text(st.characters(max_codepoint=0x2FFF, exclude_categories=["Cs", "Cn"])))
def test_equivalent_texts_get_the_same_probabilities(ticket_model, text):
    # Uppercasing turns the combining iota U+0345 into a letter, which changes canonical order.
    text = unicodedata.normalize("NFKD", text).replace("\u0345", "")
    variants = [transform(text) for transform in TEXT_VARIANTS.values()] + [
        unicodedata.normalize("NFC", text)
    ]
    assert set(ticket_model.normalize(variants)) == {
        ticket_model.normalize(ticket_model.normalize(text))
    }
    assert np.ptp(ticket_model.predict_proba(variants), axis=0).max() < 1e-5


def test_normalization_can_be_disabled_and_never_changes_labels():
    texts, labels = ["STOP THAT", "stop that"] * 9, ["Loud", "loud enough"] * 9
    for options in ({"normalize": False}, {"portable": True}, {"lr": 1.0, "epoch": 50}):
        model = ftrs.train_supervised(texts, labels=labels, verbose=0, **options)
        assert model.test(texts, labels=labels)[1] == 1 and model.normalize("A,  b") == "A,  b"
    model = ftrs.train_supervised(texts, labels=labels, lr=1.0, normalize=True, verbose=0)
    assert (model.normalize("A"), model.labels[0]) == ("a", "__label__Loud")
    with pytest.raises(ftrs.OptionError, match="portable=True needs normalize=False"):
        ftrs.train_supervised(texts, labels=labels, portable=True, normalize=True)


def test_explanation_spans_index_the_original_text(ticket_model):
    text = "ＭＹ  Pa\u00adrcel—is REFUND… __label__x cafe\u0301"
    explanation = ticket_model.explain(text)
    words = {
        part.feature: text[part.start : part.end]
        for part in explanation.parts
        if part.kind == "word"
    }
    assert (
        words.items()
        >= {"my": "ＭＹ", "parcel": "Pa\u00adrcel", "refund": "REFUND", "</s>": ""}.items()
    )
    assert {
        text[part.start : part.end] for part in explanation.parts if part.feature == "afé>"
    } == {"afe\u0301"}


@pytest.mark.parametrize("cutoff", [0, 3000])
@pytest.mark.parametrize("loss", LOSSES)
def test_fasttext_agrees_on_normalized_text_and_stays_accurate_on_raw_text(tmp_path, loss, cutoff):
    def generate_raw_examples(count, seed):
        texts, labels = split_labels(generate_examples(count, seed=seed))
        return [
            f"__label__{y} {x.title().replace(' ', ', ')}!"
            for x, y in zip(texts, labels, strict=True)
        ]

    model = ftrs.train_supervised(generate_raw_examples(3000, 0), loss=loss, thread=1, verbose=0)
    if cutoff:
        model.quantize(cutoff=cutoff, qnorm=True)
    model.save_model(tmp_path / "m")
    fasttext_model, test = fasttext.load_model(str(tmp_path / "m")), generate_raw_examples(1000, 1)
    pairs = zip(
        fasttext_model.predict(model.normalize(test))[0], model.predict(test)[0], strict=True
    )
    # Under hs, the length-dependent temperature can reorder labels with similar scores.
    assert np.mean([a == b for a, b in pairs]) >= (0.98 if loss == "hs" else 0.99)
    assert fasttext_model.test(write_lines(tmp_path / "test", test))[1] > model.test(test)[1] - 0.05
