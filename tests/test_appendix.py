"""The appendix that follows fastText's fields in a classifier's file."""

import copy
import json
import pickle
import random
import zlib

import fasttext
import ftrs
import numpy as np
import pytest
from helpers import APPENDIX, LOSSES, ROOT, generate_examples

EXAMPLES = generate_examples(300)
CURRENT_VERSION = 3


def train_classifier(**options):
    return ftrs.train_supervised(EXAMPLES, **dict(thread=1, verbose=0) | options)


def reload_model(model):
    return ftrs.load_model(model.to_bytes())


def split_file(data):
    """Return the bytes before the appendix, its version and its payload."""
    body, _, appendix = data.removesuffix(APPENDIX).partition(APPENDIX)
    return body, int.from_bytes(appendix[:4], "little"), appendix[4:-4]


def build_file(body, version, payload):
    checksum = zlib.crc32(payload).to_bytes(4, "little")
    return body + APPENDIX + version.to_bytes(4, "little") + payload + checksum + APPENDIX


@pytest.fixture(scope="module", params=[1, CURRENT_VERSION])
def file_parts(request):
    """The parts of a file with a link, in each version of the appendix."""
    if request.param == CURRENT_VERSION:
        data = train_classifier(loss="ova", dim=4, bucket=50).to_bytes()
    else:
        data = (ROOT / "tests/released/appendix-1/multi-label-lift.bin").read_bytes()
    parts = split_file(data)
    assert parts[1] == request.param
    return parts


@pytest.mark.parametrize(
    "options", [{}, {"lr": 0.7, "seed": 5}, {"normalize": False}, {"portable": True}]
)
def test_loaded_options_reproduce_the_model(texts, options):
    model = train_classifier(**options)
    loaded = reload_model(model)
    assert loaded.options | {"verbose": 0} == model.options and loaded.lr == model.lr
    retrained = ftrs.train_supervised(EXAMPLES, verbose=0, **loaded.options)
    assert retrained.to_bytes() == model.to_bytes()
    np.testing.assert_allclose(loaded.predict_proba(texts), model.predict_proba(texts), atol=1e-5)


def test_label_prefix_is_saved():
    model = ftrs.train_supervised(["#a x", "#b y"], label="#", verbose=0)
    assert reload_model(model).get_line("#a #new X") == (["x", "</s>"], ["#a"])


@pytest.mark.parametrize("loss", LOSSES)
def test_appendix_survives_fold_pickle_quantize_and_warm_start(texts, loss):
    model = train_classifier(loss=loss, dim=20)
    model.metadata["data"] = {"rows": 2**70, "名": [0.1, None]}
    quantized = copy.copy(model)
    quantized.quantize(EXAMPLES, cutoff=2000, retrain=True, thread=1)
    upper_texts, expected = [text.upper() for text in texts], model.predict_proba(texts)
    for derived, tolerance in [
        (model.fold(), 1e-5),
        (pickle.loads(pickle.dumps(model)), 1e-5),
        (quantized, 0.04),
        (ftrs.train_supervised(EXAMPLES[:5], init=model, thread=1, verbose=0), 0.04),
    ]:
        loaded = reload_model(derived)
        columns = [loaded.labels.index(label) for label in model.labels]
        assert loaded.metadata == model.metadata and loaded.recipe == "auto"
        assert abs(loaded.predict_proba(upper_texts)[:, columns] - expected).mean() < tolerance
    quantized.metadata.clear()
    assert model.metadata


def test_metadata_is_saved_with_a_fasttext_classifier(fasttext_model_path, tmp_path):
    model = ftrs.load_model(fasttext_model_path("hs"))
    model.metadata = {"source": "fastText"}
    model.save_model(tmp_path / "m.bin")
    loaded = ftrs.load_model(tmp_path / "m.bin")
    assert (loaded.metadata, loaded.options) == (model.metadata, model.options)
    assert fasttext.load_model(str(tmp_path / "m.bin")).labels == model.labels
    model.metadata["not serializable"] = {1, 2}
    with pytest.raises(ftrs.OptionError, match="JSON"):
        model.save_model(tmp_path / "m.bin")


def test_word_vectors_have_no_appendix_and_reject_metadata(vectors):
    model = copy.copy(vectors)
    assert APPENDIX not in model.to_bytes()
    model.metadata["a"] = 1
    with pytest.raises(ftrs.OptionError, match="only a classifier"):
        model.to_bytes()


def test_flipped_bit_in_any_appendix_byte_raises_model_file_error(file_parts):
    data = build_file(*file_parts)
    for offset in range(len(file_parts[0]), len(data)):
        with pytest.raises(ftrs.ModelFileError, match=r"appendix.*damaged"):
            ftrs.load_model(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])


def test_newer_version_asks_for_an_upgrade(file_parts):
    body, _, payload = file_parts
    with pytest.raises(ftrs.ModelFileError, match="newer, so upgrade"):
        ftrs.load_model(build_file(body, CURRENT_VERSION + 1, payload))


@pytest.mark.parametrize("length_change", [-1, 1])
def test_filter_of_the_wrong_length_is_an_error(length_change):
    body, version, payload = split_file(train_classifier().to_bytes())
    with pytest.raises(ftrs.ModelFileError, match="inconsistent"):
        ftrs.load_model(build_file(body, version, (payload + b"x")[: len(payload) + length_change]))


def test_header_option_that_could_not_be_saved_again_is_an_error():
    data, neg_offset = bytearray(train_classifier().to_bytes()), 24
    data[neg_offset : neg_offset + 4] = (10**8).to_bytes(4, "little")
    with pytest.raises(ftrs.ModelFileError, match="neg must be"):
        ftrs.load_model(bytes(data))


def test_version_2_has_only_json(texts):
    model = train_classifier(lr=0.5)
    body, _, payload = split_file(model.to_bytes())
    json_bytes = payload.rstrip(b" \0").replace(b'"scope_models":[],', b"")
    assert ftrs.load_model(build_file(body, 2, json_bytes)).to_bytes() == model.to_bytes()


def test_other_trailing_bytes_are_ignored(file_parts):
    assert ftrs.load_model(file_parts[0] + bytes(512)).recipe is None


def replace_random_value(node, rng):
    """Replace one value, at a random depth in parsed JSON, by an extreme or mistyped one."""
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], (dict, list)) and node[key] and rng.random() < 0.9:
        replace_random_value(node[key], rng)
    else:
        node[key] = rng.choice([0, -1, 1, 1e-40, 1e30, 1e300, None, [], {}, "", True])


def test_mutated_json_gives_a_working_model_or_an_error(file_parts, texts):
    body, version, payload = file_parts
    json_bytes, *filter_parts = payload.partition(b"\0")
    rng, outcomes = random.Random(0), set()
    for _ in range(600):
        contents = json.loads(json_bytes)
        replace_random_value(contents, rng)
        try:
            mutated = b"".join([json.dumps(contents).encode(), *filter_parts])
            model = ftrs.load_model(build_file(body, version, mutated))
            assert np.isfinite(model.predict_proba(["", *texts[:3]])).all()
            model.explain(texts[0])
            model.quantize(cutoff=30)
            outcomes.add(type(reload_model(model)))
            assert all(0 <= score <= 1 for score in model.score_in_scope(texts[:3]))
        except ftrs.Error as error:
            outcomes.add(type(error))
    assert {ftrs.Model, ftrs.ModelFileError} <= outcomes
