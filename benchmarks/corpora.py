"""Reads and slices data sets in fastText's format. Peers import this module without ftrs."""

import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple


class Dataset(NamedTuple):
    texts: list[str]
    labels: list[list[str]]


def read_lines(path: str | Path) -> list[str]:
    """Split only at line feeds, as fastText does."""
    return Path(path).read_text("utf-8").split("\n")[:-1]


def write_lines(path: Path, lines: Sequence[str]) -> None:
    path.write_text("\n".join(lines) + "\n", "utf-8")


def split_labels(line: str) -> tuple[str, list[str]]:
    """Return the text and the labels of a line that starts with its labels."""
    words = line.split(" ")
    label_count = sum(word.startswith("__label__") for word in words)
    return " ".join(words[label_count:]), words[:label_count]


def read_texts(path: str | Path, limit: int | None = None, lines_per_text: int = 1) -> list[str]:
    """Return the first `limit` lines without their labels, joined in groups of `lines_per_text`."""
    texts = [split_labels(line)[0] for line in read_lines(path)[:limit]]
    starts = range(0, len(texts), lines_per_text)
    return [" ".join(texts[start : start + lines_per_text]) for start in starts]


@cache
def read_dataset(path: Path) -> Dataset:
    dataset = Dataset([], [])
    for text, labels in map(split_labels, read_lines(path)):
        dataset.texts.append(text)
        dataset.labels.append(labels)
    return dataset


def read_train_and_test(directory: Path) -> tuple[Dataset, Dataset]:
    return read_dataset(directory / "train.txt"), read_dataset(directory / "test.txt")


def select_examples(dataset: Dataset, indices: Sequence[int]) -> Dataset:
    return Dataset([dataset.texts[i] for i in indices], [dataset.labels[i] for i in indices])


def take_first(dataset: Dataset, count: int) -> Dataset:
    return Dataset(dataset.texts[:count], dataset.labels[:count])


def shuffle_and_split(dataset: Dataset, count: int, seed: int = 0) -> tuple[Dataset, Dataset]:
    """Return `count` random examples and the remaining examples, both in random order."""
    order = random.Random(seed).sample(range(len(dataset.texts)), len(dataset.texts))
    return select_examples(dataset, order[:count]), select_examples(dataset, order[count:])


def sample_per_label(dataset: Dataset, max_count: int, seed: int = 0) -> Dataset:
    """Return a random sample with at most `max_count` examples for each first label."""
    order, indices_by_label = list(range(len(dataset.texts))), dict[str, list[int]]()
    random.Random(seed).shuffle(order)
    for index in order:
        indices_by_label.setdefault(dataset.labels[index][0], []).append(index)
    sampled = [index for indices in indices_by_label.values() for index in indices[:max_count]]
    return select_examples(dataset, sampled)


def truncate_to_characters(dataset: Dataset, length: int | None) -> Dataset:
    return dataset._replace(texts=[text[:length] for text in dataset.texts])


def truncate_to_words(dataset: Dataset, length: int | None) -> Dataset:
    return dataset._replace(texts=[" ".join(text.split()[:length]) for text in dataset.texts])
