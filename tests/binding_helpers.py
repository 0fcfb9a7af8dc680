"""Builds the bindings, and calls the C library through ctypes."""

import ctypes
import functools
import os
import shutil
import subprocess
from ctypes import byref, c_bool, c_char_p, c_float, c_size_t, c_uint32, c_void_p
from pathlib import Path

import pytest
from helpers import ROOT, require_dependency

BINDINGS = ROOT / "bindings"


def _rebuild(output_path, command):
    """Run `command`, so that `output_path` is current. A first build takes minutes, so it is
    skipped unless FTRS_TEST_ALL is set."""
    require_dependency(output_path.exists() or os.environ.get("FTRS_TEST_ALL"), f"`{command}`")
    environment = os.environ | {"CARGO_TARGET_DIR": str(BINDINGS / "target")}
    subprocess.run(command.split(), cwd=ROOT, env=environment, check=True)
    return output_path


@functools.cache
def build_c_library():
    command = "cargo build --release --manifest-path bindings/c/Cargo.toml"
    return _rebuild(BINDINGS / "target/release/libftrs_c.so", command)


@functools.cache
def build_wasm_package():
    require_dependency(shutil.which("node"), "node")
    command = ["rustc", "--print", "target-libdir", "--target", "wasm32-unknown-unknown"]
    if not Path(subprocess.check_output(command, text=True).strip()).exists():
        pytest.skip("needs `rustup target add wasm32-unknown-unknown`")
    return _rebuild(BINDINGS / "wasm/pkg", "bindings/wasm/build")


class Text(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


class Prediction(ctypes.Structure):
    _fields_ = (("label", c_char_p), ("label_id", c_uint32), ("probability", c_float))


def evaluate_with_c(path, texts, lowercase):
    """Return what `evaluateModel` in bindings/wasm/tests/evaluate.mjs does, from the C library."""
    library, model = ctypes.CDLL(build_c_library()), c_void_p()
    library.ftrs_get_label.restype, library.ftrs_has_scope.restype = c_char_p, c_bool
    library.ftrs_get_label_count.restype = library.ftrs_get_dimension.restype = c_size_t

    def call_function(function, *arguments):
        message = ctypes.create_string_buffer(1024)
        assert function(*arguments, message) == 0, message.value

    def convert_predictions(predictions):
        return [{"label": x.label.decode(), "probability": x.probability} for x in predictions]

    def predict_text(text, k, threshold):
        output, count = (Prediction * k)(), c_size_t()
        query = c_size_t(k), c_float(threshold)
        call_function(library.ftrs_predict, model, *text, *query, output, byref(count))
        return convert_predictions(output[: count.value])

    def predict_batch(k):
        output, counts = (Prediction * (len(texts) * k))(), (c_size_t * len(texts))()
        call_function(
            library.ftrs_predict_batch, model, *batch, c_size_t(k), c_float(0), output, counts
        )
        return [convert_predictions(output[i * k : i * k + n]) for i, n in enumerate(counts)]

    def score_in_scope():
        scores = (c_float * len(texts))()
        call_function(library.ftrs_score_in_scope, model, *batch, scores)
        return list(scores)

    def embed_text(function, text):
        vector = (c_float * library.ftrs_get_dimension(model))()
        call_function(function, model, *text, vector)
        return list(vector)

    call_function(library.ftrs_load_model, os.fsencode(path), int(lowercase), byref(model))
    texts = [(text, c_size_t(len(text))) for text in map(str.encode, texts)]
    batch = (Text * len(texts))(*texts), c_size_t(len(texts))
    label_count = library.ftrs_get_label_count(model)
    results = {
        "labels": [library.ftrs_get_label(model, c_size_t(i)).decode() for i in range(label_count)],
        "top_one": [predict_text(text, 1, 0) for text in texts],
        "top_three": [predict_text(text, 3, 0.05) for text in texts],
        "all_labels": predict_batch(label_count),
        "in_scope": score_in_scope() if library.ftrs_has_scope(model) else None,
        "text_vectors": [embed_text(library.ftrs_embed_text, text) for text in texts],
        "word_vectors": [embed_text(library.ftrs_embed_word, text) for text in texts],
    }
    library.ftrs_free_model(model)
    return results
