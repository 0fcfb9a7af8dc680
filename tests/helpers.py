"""Synthetic corpora, optional dependencies, and comparisons with fastText."""

import functools
import importlib.util
import json
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

LOSSES = ("softmax", "hs", "ns", "ova")
APPENDIX = b"\xf7ftrs:\r\n"
ROOT = Path(__file__).parent.parent
_ALPHABETS = ("abcdefghijklmnop", "aeéèçñöüßrstl", "абвгдежзиклмно", "日本語中文字学生人山水")

EDGE_CASE_TEXTS = [
    "",
    "   ",
    "zzzz qqqq unknown",
    "😀 👍🏽 emoji",
    "tab\tand\x0bvertical\x0cfeed\rreturn\0nul",
    "no\u00a0break and\u3000wide",
    "__label__0 with a label __label__never",
    "a</s> almost the end",
    "x" * 5000,
]


def generate_examples(count, labels=6, seed=0, noise=0.6, length=12, alphabets=_ALPHABETS):
    """Return `count` labeled lines of 3 to `length` words, with a skewed label distribution.

    Each word is drawn from a shared pool with probability `noise`, and otherwise from its label's.
    """
    rng = random.Random(1)

    def generate_word():
        return "".join(rng.choices(rng.choice(alphabets), k=rng.randint(2, 5)))

    shared_words = [generate_word() for _ in range(300)]
    label_words = [[generate_word() for _ in range(25)] for _ in range(labels)]
    rng.seed(seed)
    examples = []
    for label in rng.choices(range(labels), [1 / (i + 3) for i in range(labels)], k=count):
        pools = [
            shared_words if rng.random() < noise else label_words[label] for _ in range(length)
        ]
        words = [pool[int(len(pool) * rng.random() ** 2)] for pool in pools]
        examples.append(f"__label__{label} {' '.join(words[: rng.randint(3, length)])}")
    return examples


def split_labels(examples):
    """Return the texts and the unprefixed labels of `examples`, which have one label each."""
    pairs = [line.split(" ", 1) for line in examples]
    return [text for _, text in pairs], [label.removeprefix("__label__") for label, _ in pairs]


def write_lines(path, lines):
    path.write_bytes(("\n".join(lines) + "\n").encode())
    return str(path)


def compute_accuracy(model, source):
    return model.test(source)[1]


def serialize_model(model):
    return model.to_bytes()


def require_dependency(dependency, name):
    """Return `dependency`. If it is falsy, skip the test, or fail if FTRS_TEST_ALL is set."""
    if not dependency:
        (pytest.fail if os.environ.get("FTRS_TEST_ALL") else pytest.skip)(f"needs {name}")
    return dependency


def require_module(module):
    require_dependency(importlib.util.find_spec(module), module)


def get_data_directory(name):
    """Return the directory of the data set `name`. Skip the test only if FTRS_DATA is unset."""
    if not os.environ.get("FTRS_DATA"):
        pytest.skip("needs FTRS_DATA")
    directory = Path(os.environ["FTRS_DATA"]) / name
    if not directory.is_dir():
        pytest.fail(f"FTRS_DATA is set, but {directory} does not exist")
    return directory


def run_python(code, *arguments, program=sys.executable, **options):
    command = [program, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} seconds"
        time.sleep(0.02)


def evaluate_with_gensim(expression, *arguments):
    """Return the value of `expression` in the Python environment where .ci/run installs gensim."""
    program = ROOT / "target/gensim/bin/python"
    require_dependency(program.exists(), "gensim")
    code = f"import gensim, json, sys; print(json.dumps({expression}))"
    result = run_python(code, *arguments, program=program)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@functools.cache
def _get_gensim_directory():
    return Path(evaluate_with_gensim("gensim.__path__[0]"))


def get_gensim_file(name):
    return str(_get_gensim_directory() / "test/test_data" / name)


def train_with_fasttext(input_path, path, **options):
    """Train a reproducible classifier with fastText, save it to `path`, and return that path."""
    call = f"train_supervised({input_path!r}, thread=1, verbose=0, **{options})"
    # With thread=1, fastText leaves most of its input matrix uninitialized. This zero-fills it.
    environment = os.environ | {"MALLOC_PERTURB_": "255"}
    run_python(
        f"import fasttext; fasttext.{call}.save_model({str(path)!r})", env=environment, check=True
    )
    return str(path)


def run_examples(page, language):
    """Run the code blocks of `page` tagged `language` as one program, and return their count."""
    blocks = re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)
    exec(compile("\n".join(blocks), str(page), "exec"), {})
    return len(blocks)


def assert_same_probabilities(actual, expected, loss):
    """Compare by label, within 1e-4, or one step of fastText's sigmoid table for ova and ns."""
    tolerance = 0.008 if loss in ("ova", "ns") else 1e-4
    for label, probability in actual.items():
        assert probability == pytest.approx(min(expected.get(label, 0), 1), abs=tolerance)
    assert expected.keys() <= actual.keys()


def assert_same_predictions(model, fasttext_model, texts):
    for text in texts:
        labels, probabilities = model.predict(text, k=-1)
        expected = {
            label: p for p, label in fasttext_model.f.predict(text + "\n", -1, 0.0, "strict")
        }
        assert len(labels) == (len(model.labels) if expected else 0)
        assert (np.diff(probabilities) <= 0).all()
        assert_same_probabilities(
            dict(zip(labels, probabilities, strict=True)), expected, model.loss.name
        )
