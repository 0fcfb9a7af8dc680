"""Runs one task with one library, in a separate process, and prints the result as JSON.

The task NAME is the function measure_NAME. `workers` above 1 needs ftrs with the `test-hooks`
feature.
"""

import importlib
import json
import random
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from corpora import read_lines, read_texts
from harness import get_peak_memory, time_call, time_fastest_run

MODULES = {
    "ftrs-avx2": "ftrs",
    "fasttext-turbo": "fasttext",
    "fasttext-new": "fasttext_new",
    "gensim": "gensim.models.fasttext",
}
Result = dict[str, Any]


def profile_call(call: Callable[[], Any]) -> tuple[Any, Result]:
    """Return the value of `call`, and a result with its time and the peak memory."""
    value, seconds = time_call(call)
    return value, {"seconds": seconds, "mb": get_peak_memory()}


def profile_best_of_three(call: Callable[[], Any]) -> Result:
    runs = [profile_call(call)[1] for _ in range(3)]
    return min(runs, key=lambda run: run["seconds"]) | {"first": runs[0]["seconds"]}


def configure_workers(module: Any, workers: int, options: Result) -> Result:
    """Add thread=2 to `options`; or thread=1 if ftrs simulates several `workers` in lockstep."""
    if workers > 1:
        module._core.Trainer = partial(module._core.Trainer, overrides={"lockstep": workers})
    return {"thread": 1 if workers > 1 else 2, "verbose": 0} | options


def measure_train(
    module: Any, directory: str, options: Result, output_path: str | None = None, workers: int = 1
) -> Result:
    options = configure_workers(module, workers, options)
    model, result = profile_call(
        lambda: module.train_supervised(f"{directory}/train.txt", **options)
    )
    if output_path:
        model.save_model(output_path)
    return result | {"quality": model.test(f"{directory}/test.txt")[1]}


def measure_train_total(module: Any, directories: list[str]) -> Result:
    """The total time and the mean P@1 of the call with no options."""
    runs = {Path(x).name: measure_train(module, x, {}) for x in directories}
    return {
        "seconds": sum(run["seconds"] for run in runs.values()),
        "mb": get_peak_memory(),
        "quality": np.mean([run["quality"] for run in runs.values()]),
        "details": {name: run["seconds"] for name, run in runs.items()},
    }


def measure_score(module: Any, model: str, directory: str) -> Result:
    """P@1, and the log loss and ten-bin calibration error for each example's first label."""
    loaded_model, path = module.load_model(model), f"{directory}/test.txt"
    expected_labels = [line.split()[0] for line in read_lines(path)]
    predictions = [loaded_model.predict(text, -1) for text in read_texts(path)[:10_000]]
    pairs = list(zip(predictions, expected_labels, strict=False))
    true_probabilities = [
        probabilities[labels.index(y)] if y in labels else 1e-5
        for (labels, probabilities), y in pairs
    ]
    confidence = np.array([probabilities[0] for _, probabilities in predictions])
    errors = confidence - [labels[0] == y for (labels, _), y in pairs]
    bin_errors = np.bincount(np.minimum(confidence * 10, 9).astype(int), errors)
    return {
        "quality": loaded_model.test(path)[1],
        "log loss": -np.log(true_probabilities).mean(),
        "calibration": np.abs(bin_errors).sum() / len(predictions),
    }


def compute_ranks(values: Any) -> Any:
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[inverse]


def normalize_rows(vectors: Any) -> Any:
    vectors = np.array(vectors)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def evaluate_similarity(get_vector: Callable[[str], Any], path: Path) -> float:
    """Spearman's correlation between human ratings and cosine similarities of word pairs."""
    lines = path.read_text().lower().splitlines()
    pairs = [line.split()[:3] for line in lines if line.strip() and not line.startswith("#")]
    left, right = (normalize_rows([get_vector(pair[side]) for pair in pairs]) for side in (0, 1))
    scores = [float(pair[2]) for pair in pairs]
    return float(
        np.corrcoef(compute_ranks((left * right).sum(axis=1)), compute_ranks(scores))[0, 1]
    )


def evaluate_analogies(get_vector: Callable[[str], Any], words: list[str], path: Path) -> float:
    """Accuracy on the questions whose words are all among the 30,000 most frequent."""
    ids = {word: i for i, word in enumerate(words[:30_000])}
    embeddings = normalize_rows([get_vector(word) for word in ids])
    lines = [line.split() for line in path.read_text().lower().splitlines()]
    questions = np.array(
        [[ids[w] for w in q] for q in lines if len(q) == 4 and set(q) <= ids.keys()]
    )
    correct_count = 0
    for batch in np.array_split(questions, 20):
        scores = (
            embeddings[batch[:, 1]] - embeddings[batch[:, 0]] + embeddings[batch[:, 2]]
        ) @ embeddings.T
        np.put_along_axis(scores, batch[:, :3], -1, axis=1)
        correct_count += int((scores.argmax(axis=1) == batch[:, 3]).sum())
    return correct_count / len(questions)


def train_gensim_vectors(path: str, options: Result) -> Any:
    models = importlib.import_module("gensim.models")
    model_class = models.Word2Vec if options.get("maxn") == 0 else models.FastText
    fasttext_defaults = {"alpha": 0.05, "sample": 1e-4, "ns_exponent": 0.5, "workers": 2}
    skipgram = options["model"] == "skipgram"
    return model_class(
        corpus_file=path, sg=skipgram, epochs=options["epoch"], **fasttext_defaults
    ).wv


def measure_vectors(
    module: Any, directory: str, options: Result, output_path: str | None = None, workers: int = 1
) -> Result:
    path = f"{directory}/train.txt"
    if module.__name__.startswith("gensim"):
        model, result = profile_call(lambda: train_gensim_vectors(path, options))
        words = model.index_to_key

        def get_vector(word: str) -> Any:
            return model[word] if word in model else np.zeros(model.vector_size)
    else:
        options = configure_workers(module, workers, options)
        model, result = profile_call(lambda: module.train_unsupervised(path, **options))
        words, get_vector = model.words, model.get_word_vector
    if output_path:
        model.save_model(output_path)
    wordsim_directory = Path(directory).parent / "wordsim"
    correlations = {
        n: evaluate_similarity(get_vector, wordsim_directory / f"{n}.txt")
        for n in ("ws353", "simlex999", "rw")
    }
    analogy_accuracy = evaluate_analogies(
        get_vector, words, wordsim_directory / "questions-words.txt"
    )
    return result | {
        "quality": np.mean(list(correlations.values())),
        "details": correlations | {"analogies": analogy_accuracy},
    }


def measure_quantize(module: Any, model: str, directory: str, options: Result) -> Result:
    loaded_model = module.load_model(model)
    _, result = profile_call(lambda: loaded_model.quantize(thread=2, **options))
    quantized_path = Path(model).with_suffix(".ftz")
    loaded_model.save_model(str(quantized_path))
    quality = loaded_model.test(f"{directory}/test.txt")[1]
    return result | {"quality": quality, "details": {"bytes": quantized_path.stat().st_size}}


def get_single_predictor(model: Any) -> Any:
    if hasattr(model, "predict"):
        return model.predict
    # fastertext predicts only batches, and has no k=-1.
    label_count = len(model.get_labels())
    return lambda text, k: model.batch([text], label_count if k < 0 else k)


def measure_single(module: Any, model: str, k: int, **text_options: Any) -> Result:
    predict, texts = get_single_predictor(module.load_model(model)), read_texts(**text_options)

    def predict_each() -> None:
        for text in texts:
            predict(text, k)

    return profile_best_of_three(predict_each)


def get_batch_predictor(model: Any) -> Any:
    names = ("predict_batch", "batch", "predict")
    return next(getattr(model, name) for name in names if hasattr(model, name))


def measure_batch(module: Any, model: str, k: int, **text_options: Any) -> Result:
    loaded_model, texts = module.load_model(model), read_texts(**text_options)
    return profile_best_of_three(lambda: get_batch_predictor(loaded_model)(texts, k))


def read_web_documents(data: str | Path) -> list[str]:
    """Return shuffled documents from five data sets."""
    files = ("subjects/test", "yelp/train", "imdb/test", "zh_hotels/test")
    texts = [text for name in files for text in read_texts(f"{data}/{name}.txt")]
    texts += read_texts(f"{data}/langid/test.txt", lines_per_text=20)
    random.Random(0).shuffle(texts)
    return texts


def measure_web(
    module: Any, model: str, data: str, k: int, one_by_one: bool, dtype: str = "float32"
) -> Result:
    """Time one pass over the web documents. Only ftrs has `dtype`."""
    texts = read_web_documents(data)
    loaded_model = module.load_model(model, **{"dtype": dtype} if module.__name__ == "ftrs" else {})
    if one_by_one:
        predict = get_single_predictor(loaded_model)
        return profile_call(lambda: sum(len(predict(text, k)) for text in texts))[1]
    return profile_call(lambda: get_batch_predictor(loaded_model)(texts, k))[1]


def measure_load(module: Any, model: str, mmap: bool = False) -> Result:
    options = {"mmap": True} if mmap and module.__name__ == "ftrs" else {}
    models = []

    def load_and_predict() -> None:
        models.append(module.load_model(model, **options))
        get_single_predictor(models[-1])("what language is this", 1)

    return profile_best_of_three(load_and_predict) | {"mb": None}


def time_calls(calls: dict[str, Callable[[], Any]]) -> Result:
    """Return the minimum time of each call that the library implements."""
    times = {}
    for name, call in calls.items():
        with suppress(AttributeError, NotImplementedError):
            times[name] = time_fastest_run(call)
    return times


def measure_classifier_calls(module: Any, model: str, path: str) -> Result:
    loaded_model, texts = module.load_model(model), read_texts(path, 2000)
    words = " ".join(texts).split()[:5000]
    predict_batch = getattr(loaded_model, "predict_batch", loaded_model.predict)
    matrices = loaded_model.get_input_matrix(), loaded_model.get_output_matrix()
    with tempfile.TemporaryDirectory() as output_directory:
        calls: dict[str, Callable[[], Any]] = {
            "load_model": lambda: module.load_model(model),
            "predict": lambda: [loaded_model.predict(text) for text in texts],
            "predict, 5 words x 1000": lambda: [
                loaded_model.predict("is it a good one") for _ in range(1000)
            ],
            "predict, k=-1": lambda: [loaded_model.predict(text, -1) for text in texts[:200]],
            "predict, batch": lambda: predict_batch(texts),
            "test": lambda: loaded_model.test(path),
            "test_label": lambda: loaded_model.test_label(path),
            "get_meter": lambda: loaded_model.get_meter(path, 3).precision_at_recall(0.5),
            "get_sentence_vector": lambda: [
                loaded_model.get_sentence_vector(text) for text in texts
            ],
            "get_line": lambda: loaded_model.get_line(texts),
            "tokenize": lambda: [module.tokenize(text) for text in texts],
            "get_words": loaded_model.get_words,
            "get_word_id": lambda: [loaded_model.get_word_id(word) for word in words],
            "get_input_vector": lambda: [loaded_model.get_input_vector(i) for i in range(500)],
            "get_input_matrix": loaded_model.get_input_matrix,
            "save_model": lambda: loaded_model.save_model(f"{output_directory}/m.bin"),
            "set_matrices": lambda: loaded_model.set_matrices(*matrices),
        }
        return time_calls(calls)


def measure_vector_calls(module: Any, model: str, path: str) -> Result:
    words = " ".join(read_texts(path, 500)).split()
    with tempfile.TemporaryDirectory() as output_directory:
        if module.__name__.startswith("gensim"):
            loaded_model = module.load_facebook_vectors(model)
            return time_calls(
                {
                    "word vectors": lambda: [loaded_model[word] for word in words],
                    "word vectors, batch": lambda: loaded_model[words],
                    "neighbours": lambda: [loaded_model.most_similar(word) for word in words[:200]],
                    "analogies": lambda: [
                        loaded_model.most_similar(words[i : i + 2], words[i + 2])
                        for i in range(200)
                    ],
                    "write .vec": lambda: loaded_model.save_word2vec_format(
                        f"{output_directory}/m.vec"
                    ),
                }
            )
        loaded_model = module.load_model(model)
        calls: dict[str, Callable[[], Any]] = {
            "word vectors": lambda: [loaded_model.get_word_vector(word) for word in words],
            "neighbours": lambda: [
                loaded_model.get_nearest_neighbors(word) for word in words[:200]
            ],
            "analogies": lambda: [
                loaded_model.get_analogies(*words[i : i + 3]) for i in range(200)
            ],
            "get_subwords": lambda: [loaded_model.get_subwords(word) for word in words],
            "get_subword_id": lambda: [loaded_model.get_subword_id(word) for word in words],
            "write .vec": lambda: loaded_model.save_vectors(f"{output_directory}/m.vec"),
        }
        if module.__name__ == "ftrs":
            calls["word vectors, batch"] = lambda: loaded_model.get_word_vector(words)
        return time_calls(calls)


if __name__ == "__main__":
    library, task, arguments = sys.argv[1:]
    module = importlib.import_module(MODULES.get(library, library))
    print(json.dumps(globals()[f"measure_{task}"](module, **json.loads(arguments))))
