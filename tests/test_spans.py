"""`predict_spans` on mixed documents."""

import itertools
import pickle
import random

import ftrs
import numpy as np
import pyarrow as pa
import pytest
from helpers import LOSSES, get_data_directory
from hypothesis import given
from hypothesis import strategies as st
from spans import evaluate_documents, read_lines_by_label

ALPHABETS = {"en": "abcdefghijklmnop", "ru": "абвгдежзиклмно", "zh": "日本語中文字学生人山水"}


def generate_line(language, seed, word_count=15):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices(ALPHABETS[language], k=5)) for _ in range(word_count))


def train_identifier(**options):
    lines = [f"__label__{x} {generate_line(x, seed, 5)}" for seed in range(200) for x in ALPHABETS]
    options = dict(lr=1.0, epoch=20, dim=8, minn=1, maxn=2, bucket=2003) | options
    return ftrs.train_supervised(lines, thread=1, verbose=0, **options)


@pytest.fixture(scope="module")
def identifier():
    return train_identifier()


EN, RU, ZH = (generate_line(language, 1000) for language in ALPHABETS)


def get_parts(text, spans):
    return [(text[x.start : x.end], ftrs.decode_label(x.label)) for x in spans]


@pytest.mark.parametrize("loss", LOSSES)
def test_equal_neighbors_are_merged_and_offsets_count_characters(loss):
    parts = [(f"\n{RU}\r\n{RU}😀\n\n", "ru"), (f"{ZH}\n", "zh"), (f"{EN}\n", "en"), (RU, "ru")]
    text = "".join(part for part, _ in parts)
    spans = train_identifier(loss=loss).predict_spans(text)
    assert get_parts(text, spans) == parts
    lengths = {"ru": len(parts[0][0] + RU), "zh": len(ZH) + 1, "en": len(EN) + 1}
    assert spans.fractions == pytest.approx(
        {f"__label__{language}": length / len(text) for language, length in lengths.items()}
    )
    assert next(iter(spans.fractions)) == "__label__ru"


def test_a_probability_is_the_mean_weighted_by_bytes(identifier):
    lines = [EN, EN[:30] + " абв", "где"]
    (span,) = identifier.predict_spans("\n".join(lines))
    weights = [len(line.encode()) for line in lines]
    expected = np.average(identifier.score(lines, "en"), weights=weights)
    assert span.probability == pytest.approx(expected, abs=1e-4)


def test_a_paragraph_ends_at_a_blank_line(identifier):
    first = f"{EN}\n{EN}\n{EN}\n{RU}\n{EN}\r\n \t\r\n"
    spans = identifier.predict_spans(first + ZH, segment="paragraph")
    assert get_parts(first + ZH, spans) == [(first, "en"), (ZH, "zh")]
    assert len(identifier.predict_spans(first + ZH, segment="line")) == 4


@pytest.mark.parametrize("index", range(3))
def test_a_short_line_follows_its_neighbors(identifier, index):
    lines = [RU, RU]
    lines.insert(index, "abcde")
    assert identifier.predict("abcde")[0] == ("__label__en",)
    assert identifier.predict_spans("\n".join(lines)).fractions == {"__label__ru": 1.0}
    assert identifier.predict_spans("abcde").fractions == {"__label__en": 1.0}


def test_labels_maximize_the_documented_objective(model, texts):
    rng, switch_count = random.Random(0), 0
    for _ in range(60):
        lines = rng.sample(texts, 4)
        weights = np.log1p([len(line.encode()) / 20 for line in lines])
        evidence = weights[:, None] * np.log(model.predict_proba(lines) + 1e-5)
        paths = np.array(list(itertools.product(range(len(model.labels)), repeat=4)))
        scores = evidence[range(4), paths].sum(axis=1) - 6 * (np.diff(paths) != 0).sum(axis=1)
        expected = [model.labels[x] for x, _ in itertools.groupby(paths[scores.argmax()])]
        assert [span.label for span in model.predict_spans("\n".join(lines))] == expected
        switch_count += len(expected) - 1
    assert switch_count > 20


@given(
    st.lists(st.sampled_from([EN, RU, ZH, "\n", "\n", "\r\n", " ", "😀", "\0", "\udcff"])),
    st.sampled_from(["line", "paragraph"]),
    st.booleans(),
)
def test_spans_cover_the_text(identifier, parts, segment, has_high_surrogate):
    text = "".join(parts) + "\ud83d" * has_high_surrogate
    spans = identifier.predict_spans(text, segment)
    assert "".join(part for part, _ in get_parts(text, spans)) == (text if text.strip() else "")
    assert all(a.label != b.label and a.end == b.start for a, b in itertools.pairwise(spans))
    assert not spans or (spans[-1].end, sum(spans.fractions.values())) == pytest.approx(
        (len(text), 1)
    )


def test_a_batch_equals_single_calls(identifier):
    documents = [f"{EN}\n{RU}", None, "", " \n", ZH, f"{ZH}\n{EN}\n" * 3000] * 5
    expected = [identifier.predict_spans(document) for document in documents]
    assert [len(spans) for spans in expected[:6]] == [2, 0, 0, 0, 1, 6000]
    for batch in (documents, iter(documents), pa.array(documents)):
        actual = pickle.loads(pickle.dumps(identifier.predict_spans(batch, thread=2)))
        assert actual == expected
        assert [x.fractions for x in actual] == [x.fractions for x in expected]


def test_only_restricts_the_labels(identifier):
    spans = identifier.predict_spans(f"{EN}\n{RU}\n{ZH}", only=["en", "zh"])
    assert spans.fractions.keys() == {"__label__en", "__label__zh"}


def test_invalid_calls_are_refused(identifier, vectors):
    with pytest.raises(ftrs.OptionError, match="'line' or 'paragraph'"):
        identifier.predict_spans(EN, segment="sentence")
    with pytest.raises(ftrs.OptionError, match="supervised"):
        vectors.predict_spans(EN)
    with pytest.raises(TypeError):
        identifier.predict_spans(3)


def test_lid176_separates_real_languages():
    model = ftrs.load_model(get_data_directory("models") / "lid.176.ftz")
    lines = read_lines_by_label(get_data_directory("langid") / "test.txt")
    codes = dict(eng_Latn="en", fra_Latn="fr", spa_Latn="es", por_Latn="pt", rus_Cyrl="ru")
    codes |= dict(ukr_Cyrl="uk", zho_Hans="zh", jpn_Jpan="ja", deu_Latn="de", nld_Latn="nl")
    selected = {f"__label__{short}": lines[f"__label__{long}"] for long, short in codes.items()}
    metrics = evaluate_documents(model, selected, max_line_count=5)
    assert metrics["correct characters"] >= 0.95 and metrics["false second language"] <= 0.02
