"""A small model, and shards of texts that it can classify."""

import functools
import json
from compression import zstd

import ftrs
from helpers import generate_examples, split_labels

TEXTS, LABEL_IDS = split_labels(generate_examples(300, labels=3))
LABELS = [{"0": "=1+1", "1": "a, b", "2": "中文"}[label_id] for label_id in LABEL_IDS]


@functools.cache
def get_model():
    return ftrs.train_supervised(TEXTS, labels=LABELS, verbose=0, thread=1)


def predict_labels(texts):
    return [label for (label,) in ftrs.decode_label(get_model().predict(texts)[0])]


def run_annotate(inputs, output, **options):
    return ftrs.annotate(
        inputs, output, **{"model": {"topic": get_model()}, "verbose": 0} | options
    )


def generate_json_lines(count):
    rows = (
        f'{{"id":{i}, "n": 1.50e3,"text": {json.dumps(TEXTS[i % 300])} }}\n' for i in range(count)
    )
    return "".join(rows).encode()


def write_shards(directory, file_count, row_count):
    directory.mkdir(parents=True)
    for index in range(file_count):
        (directory / f"{index}.jsonl").write_bytes(generate_json_lines(row_count))
    return directory


def read_json_lines(path):
    content = zstd.decompress(path.read_bytes()) if path.suffix == ".zst" else path.read_bytes()
    return [json.loads(line) for line in content.splitlines()]


def write_json_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    path.write_bytes(zstd.compress(content) if path.suffix == ".zst" else content)
    return path


def read_visible_files(directory):
    """Return the content of each file that is not hidden, by relative path."""
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
