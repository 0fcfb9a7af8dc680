"""Pretrained static embeddings, beside plain ftrs and model2vec with logistic regression.

Every system runs on one thread, and times are CPU seconds. It needs ftrs[hub], model2vec and
scikit-learn; the system `minilm` needs onnxruntime too.
"""

import os
import random
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from statistics import mean
from typing import Any

import ftrs
import numpy as np
from corpora import Dataset, read_train_and_test, sample_per_label, shuffle_and_split
from ftrs._hub import download_directory, download_file
from harness import Metrics, create_parser, get_peak_memory
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

SETS = ("20news", "ag", "banking77", "imdb", "sst2", "trec50", "yelp", "zh_hotels", "zh_news")
MINILM = "hf://Xenova/all-MiniLM-L6-v2"
Floats = np.ndarray[Any, np.dtype[np.float32]]


def get_embedding_directory(set_name: str) -> str:
    """Download the embedding for a data set, so that no timing includes the network."""
    name = "potion-multilingual-128M" if set_name.startswith("zh_") else "potion-base-32M"
    files = ("config.json", "tokenizer.json", "model.safetensors")
    return download_directory(f"hf://minishlab/{name}", files, show_progress=False)


@cache
def load_model2vec(directory: str) -> Callable[[list[str]], Floats]:
    from model2vec import StaticModel

    return StaticModel.from_pretrained(directory).encode


@cache
def load_minilm() -> Callable[[list[str]], Floats]:
    import onnxruntime
    from tokenizers import Tokenizer

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(download_file(f"{MINILM}/onnx/model.onnx"), options)
    tokenizer = Tokenizer.from_file(download_file(f"{MINILM}/tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    @cache
    def encode_text(text: str) -> Any:
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        vector = session.run(None, inputs)[0][0].mean(axis=0)
        return vector / np.linalg.norm(vector)

    return lambda texts: np.array([encode_text(text) for text in texts])


class FtrsClassifier:
    def __init__(self, train: Dataset, directory: str | None) -> None:
        self.model = ftrs.train_supervised(
            train.texts, labels=train.labels, pretrained_vectors=directory, thread=1, verbose=0
        )

    def predict(self, texts: list[str]) -> tuple[list[str], Any]:
        labels, probabilities = self.model.predict(texts, thread=1)
        return [top[0] for top in labels], probabilities


class EncoderClassifier:
    """Logistic regression on centred and normalized embeddings."""

    def __init__(self, train: Dataset, encode: Callable[[list[str]], Floats]) -> None:
        steps = StandardScaler(with_std=False), Normalizer(), LogisticRegression(alpha=0.1)
        self.encode, labels = encode, [labels[0] for labels in train.labels]
        self.pipeline = make_pipeline(*steps).fit(encode(train.texts), labels)

    def predict(self, texts: list[str]) -> tuple[list[str], Any]:
        probabilities = self.pipeline.predict_proba(self.encode(texts))
        return self.pipeline.classes_[probabilities.argmax(1)].tolist(), probabilities.max(1)


Classifier = FtrsClassifier | EncoderClassifier
SYSTEMS: dict[str, Callable[[Dataset, str], Classifier]] = {
    "plain": lambda train, _: FtrsClassifier(train, None),
    "model2vec": lambda train, directory: EncoderClassifier(train, load_model2vec(directory)),
    "pretrained": FtrsClassifier,
    "minilm": lambda train, _: EncoderClassifier(train, load_minilm()),
}


def add_typos(texts: list[str]) -> list[str]:
    """Delete, double or swap a character in a tenth of the words, or of a Chinese text's pairs."""
    rng = random.Random(0)

    def corrupt(word: str) -> str:
        if len(word) < 2 or rng.random() >= 0.1:
            return word
        index = rng.randrange(len(word) - 1)
        first, second = word[index], word[index + 1]
        replacement = rng.choice([second, first + first + second, second + first])
        return word[:index] + replacement + word[index + 2 :]

    def corrupt_token(token: str) -> str:
        if token.isascii():
            return corrupt(token)
        return "".join(corrupt(token[start : start + 2]) for start in range(0, len(token), 2))

    return [" ".join(map(corrupt_token, text.split())) for text in texts]


def score_classifier(classifier: Classifier, test: Dataset) -> Metrics:
    """Return P@1, P@1 with typos, and the mean confidence minus P@1."""

    def compute_precision(predicted: list[str]) -> float:
        return mean(top in labels for top, labels in zip(predicted, test.labels, strict=True))

    predicted, probabilities = classifier.predict(test.texts)
    precision = compute_precision(predicted)
    return {
        "P@1": precision,
        "typos": compute_precision(classifier.predict(add_typos(test.texts))[0]),
        "overconfidence": float(np.mean(probabilities)) - precision,
    }


def sample_examples(train: Dataset, size: str, sample_count: int) -> Iterator[Dataset]:
    for seed in range(1 if size == "all" else sample_count):
        if size == "few":
            yield sample_per_label(train, 10, seed)
        else:
            yield train if size == "all" else shuffle_and_split(train, int(size), seed)[0]


def measure_cpu_time(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return call(), time.process_time() - start


def measure_cost(system: str, train: Dataset, texts: list[str], directory: str) -> Metrics:
    """Run in a new process, so that the time includes loading the embedding."""
    import model2vec  # noqa: F401  (Imports are not timed.)

    classifier, seconds = measure_cpu_time(lambda: SYSTEMS[system](train, directory))
    metrics = {"training s": seconds}
    metrics["peak MB"] = get_peak_memory()
    with tempfile.TemporaryDirectory() as output_directory:
        path = os.path.join(directory, "model.safetensors")
        if isinstance(classifier, FtrsClassifier):
            classifier.model.save_model(path := os.path.join(output_directory, "model.bin"))
            classifier.model = ftrs.load_model(path)
        metrics["file MB"] = os.path.getsize(path) / 1e6
    seconds = min(measure_cpu_time(lambda: classifier.predict(texts))[1] for _ in range(3))
    return metrics | {"prediction us": 1e6 * seconds / len(texts)}


def compute_means(rows: list[Metrics]) -> Metrics:
    return {key: mean(row[key] for row in rows) for key in rows[0]}


def print_row(name: str, system: str, metrics: Metrics) -> None:
    print(f"{name:10} {system:11}", *(f"{key}: {x:.3f} " for key, x in metrics.items()), flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("study", choices=("accuracy", "cost"))
    parser.add_argument("--size", default="1000", help="a count, 'few' (10 per label) or 'all'")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS)[:3])
    parser.add_argument("--samples", type=int, default=2, help="the number of training samples")
    parser.add_argument("--test-size", type=int, default=10_000, help="the most test examples")
    parser.add_argument("--split", action="store_true", help="test on part of the training file")
    args = parser.parse_args()
    results: dict[str, list[Metrics]] = {system: [] for system in args.systems}
    for name in args.sets:
        train, test = read_train_and_test(args.data / name)
        if args.split:
            test, train = shuffle_and_split(train, len(train.texts) // 4, seed=100)
        test, directory = shuffle_and_split(test, args.test_size)[0], get_embedding_directory(name)
        samples = list(sample_examples(train, args.size, args.samples))
        for system, rows in results.items():
            if args.study == "cost":
                with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                    job = executor.submit(measure_cost, system, samples[0], test.texts, directory)
                rows.append(job.result())
            else:
                classifiers = (SYSTEMS[system](sample, directory) for sample in samples)
                rows.append(compute_means([score_classifier(x, test) for x in classifiers]))
            print_row(name, system, rows[-1])
    for system, rows in results.items():
        print_row("mean", system, compute_means(rows))


if __name__ == "__main__":
    os.environ.update(RAYON_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
    main()
