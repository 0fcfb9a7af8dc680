"""Individual measurements of speed, memory and accuracy.

python benchmarks/studies.py DATA tree memory spill long-line weights ...

`traffic` and `long-line` need ftrs with the `test-hooks` feature.
"""

import copy
import gzip
import multiprocessing
import random
import resource
import tempfile
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import ftrs
import numpy as np
from corpora import read_lines, read_texts, write_lines
from ftrs import _core
from ftrs._input.corpus import read_corpus
from ftrs._input.sources import open_streams
from ftrs._options import SUPERVISED_NAMES, parse_options
from harness import (
    create_parser,
    get_peak_memory,
    get_proportional_set_size,
    get_study_name,
    run_in_child_process,
    time_call,
    time_fastest_run,
)
from peers import run_task
from run import CLASSIFIERS, get_model_path


def train_classifier(source: Any, **options: Any) -> ftrs.Model:
    return ftrs.train_supervised(source, verbose=0, **options)


def measure_tree(data: Path, output_directory: Path) -> None:
    """Hierarchical softmax compared with softmax, by label count."""
    texts = read_texts(data / "reddit/train.txt", 100_000)
    for label_count in (10, 100, 1000, 10_000):
        # The label is a function of the longest word, so it is learnable.
        labels = [
            zlib.crc32(max(text.split(" "), key=len).encode()) % label_count for text in texts
        ]
        line = f"{len(set(labels)):6} labels"
        for loss in ("softmax", "hs"):
            options = dict(labels=labels, loss=loss, recipe="auto", dim=100, epoch=5, thread=1)
            model, training_seconds = time_call(partial(train_classifier, texts, **options))
            prediction_seconds = time_fastest_run(partial(model.top_k, texts, thread=1))
            line += f"  {loss}: train {training_seconds:.2f} s,"
            line += f" predict {1e6 * prediction_seconds / len(texts):.1f} us"
        print(line)


def _measure_loaded_model(path: str, mmap: bool, test_path: str, barrier: Any, sizes: Any) -> None:
    model = ftrs.load_model(path, mmap=mmap)
    model.top_k(read_texts(test_path), thread=1)
    barrier.wait()
    sizes.put(get_proportional_set_size())
    barrier.wait()


def measure_memory(data: Path, output_directory: Path) -> None:
    """The total memory of eight processes that load one 1 GB model."""
    path = get_model_path(data, "langid")
    context = multiprocessing.get_context("spawn")
    for mmap in (False, True):
        barrier, sizes = context.Barrier(8), context.Queue()
        arguments = (path, mmap, str(data / "langid/test.txt"), barrier, sizes)
        workers = [context.Process(target=_measure_loaded_model, args=arguments) for _ in range(8)]
        for worker in workers:
            worker.start()
        print(f"mmap={mmap}: {sum(sizes.get() for _ in workers):.0f} MB")
        for worker in workers:
            worker.join()


def _train_with_memory_limit(data: Path, copy_count: int, limit_mb: int | None) -> None:
    if limit_mb:
        resource.setrlimit(resource.RLIMIT_DATA, (limit_mb << 20, limit_mb << 20))
    options = dict(loss="hs", lr=0.2, dim=50, thread=2)
    model, seconds = time_call(
        lambda: train_classifier([data / "reddit/train.txt"] * copy_count, **options)
    )
    quality = model.test(data / "reddit/test.txt")[1]
    print(
        f"{copy_count} copies, limit {limit_mb}: {seconds:.1f} s, "
        f"{get_peak_memory():.0f} MB, P@1 {quality}"
    )


def measure_spill(data: Path, output_directory: Path) -> None:
    """Copies of reddit, with and without a memory limit. Ten take about 700 MB encoded."""
    for copy_count, limit_mb in [
        (1, None),
        (3, None),
        (10, None),
        (10, 600),
        (10, 2000),
        (100, 2000),
    ]:
        run_in_child_process(_train_with_memory_limit, data, copy_count, limit_mb)


def measure_shards(data: Path, output_directory: Path) -> None:
    """reddit in sixteen files, plain and compressed, and the time of decompression alone."""
    lines = read_lines(data / "reddit/train.txt")
    for index in range(16):
        text = "\n".join(lines[index::16]).encode()
        (output_directory / f"{index}.txt").write_bytes(text)
        (output_directory / f"{index}.gz").write_bytes(gzip.compress(text, 6))
    plain, compressed = (sorted(output_directory.glob(pattern)) for pattern in ("*.txt", "*.gz"))
    calls: dict[str, Callable[[], Any]] = {
        "plain": lambda: train_classifier(plain, loss="hs", lr=0.2),
        "gzip": lambda: train_classifier(compressed, loss="hs", lr=0.2),
        "decompression": lambda: [gzip.decompress(path.read_bytes()) for path in compressed],
    }
    print({name: round(time_fastest_run(call), 2) for name, call in calls.items()})


def measure_serial(data: Path, output_directory: Path) -> None:
    """The speedup from a second thread, and the serial fraction of the work.

    Two independent one-thread runs share only the hardware, so their speedup is the limit that the
    cache and the memory set. Any further loss is serial work or contention.
    """
    runs: dict[str, tuple[str, dict[str, Any]]] = {
        "train-hs": ("reddit", dict(loss="hs", lr=0.2)),
        "reddit, dim 16": ("reddit", dict(loss="hs", lr=0.2, dim=16, word_ngrams=2)),
        "langid, no options": ("langid", {}),
        "subjects, hs": ("subjects", dict(loss="hs")),
    }
    for name, (directory, options) in runs.items():
        train = partial(train_classifier, data / directory / "train.txt", **options)
        one_thread_seconds = time_call(partial(train, thread=1))[1]
        cpu_start = time.process_time()
        two_thread_seconds = time_call(partial(train, thread=2))[1]
        cpu_seconds = time.process_time() - cpu_start
        speedup = one_thread_seconds / two_thread_seconds
        serial_fraction = (2 * two_thread_seconds - cpu_seconds) / cpu_seconds
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(time_call, partial(train, thread=1)) for _ in range(2)]
        limit = sum(one_thread_seconds / job.result()[1] for job in jobs)
        print(
            f"{name}: speedup {speedup:.2f}, serial fraction {serial_fraction:.3f}, "
            f"two independent runs {limit:.2f}"
        )


def measure_traffic(data: Path, output_directory: Path) -> None:
    """Per example: the bytes merged, the shared cache lines written and the bytes read."""
    runs: dict[str, tuple[str, dict[str, Any]]] = {
        f"train-{name}": CLASSIFIERS[name] for name in ("paper", "softmax", "hs", "langid")
    }
    runs |= {
        "langid, no options": ("langid", {}),
        "reddit, softmax": ("reddit", dict(lr=0.2)),
        "reddit, no options": ("reddit", {}),
    }
    for name, (directory, options) in runs.items():
        explicit_options = parse_options(SUPERVISED_NAMES, (), options)
        corpus = read_corpus(open_streams(data / directory / "train.txt"), explicit_options).corpus
        resolved_options = corpus.choose_options(explicit_options, None)
        for workers in (2, 16, 64):
            resolved_options["thread"] = workers
            counts = _core.Trainer(
                corpus, resolved_options, None, None, consume_corpus=False
            ).estimate_traffic()
            print(name, workers, {key: round(count) for key, count in counts.items()})


def measure_long_line(data: Path, output_directory: Path) -> None:
    """Word vectors from one 100 MB line, and with many simulated workers."""
    (output_directory / "wiki").mkdir()
    (output_directory / "wordsim").symlink_to(data.resolve() / "wordsim")
    (output_directory / "wiki/train.txt").write_bytes(
        (data / "wiki/train.txt").read_bytes().replace(b"\n", b" ")
    )
    for architecture in ("skipgram", "cbow"):
        for directory, workers in [(output_directory, 1), (data, 8), (data, 16), (data, 64)]:
            options = {"model": architecture, "epoch": 1}
            result = run_task(
                "ftrs", "vectors", directory=f"{directory}/wiki", options=options, workers=workers
            )
            print(architecture, "one line" if workers == 1 else f"{workers} workers", result)


def measure_weights(data: Path, output_directory: Path) -> None:
    """Each label's recall on imdb, with one positive review for fifty negative ones."""
    majority, minority = (
        [x for x in read_lines(data / "imdb/train.txt") if x.startswith(f"__label__{y}")]
        for y in ("neg", "pos")
    )
    for options in [{}, {"lr": 0.1}]:
        for weight in (None, "balanced"):
            model = train_classifier(
                majority + minority[: len(majority) // 50], class_weight=weight, **options
            )
            scores = model.test_label(data / "imdb/test.txt")
            print(options, weight, {label: round(x["recall"], 3) for label, x in scores.items()})


def measure_pruning(data: Path, output_directory: Path) -> None:
    """P@1 of untuned models: unpruned, pruned to 100,000 rows, and pruned and retrained."""
    for name in ("20news", "ag", "imdb", "zh_hotels", "zh_news"):
        model, test = train_classifier(data / name / "train.txt"), data / name / "test.txt"
        scores = [model.test(test)[1]]
        for retrain in (False, True):
            pruned = copy.copy(model)
            pruned.quantize(data / name / "train.txt", cutoff=100_000, qnorm=True, retrain=retrain)
            scores.append(pruned.test(test)[1])
        print(name, np.round(scores, 3))


def measure_autotune(data: Path, output_directory: Path) -> None:
    """30 seconds of autotune against fastText's 300, on one thread, with 20% for validation."""

    def compare_libraries(name: str) -> None:
        directory, corpus = output_directory / name, read_lines(data / name / "train.txt")
        directory.mkdir()
        random.Random(0).shuffle(corpus)
        write_lines(directory / "valid.txt", corpus[: len(corpus) // 5])
        write_lines(directory / "train.txt", corpus[len(corpus) // 5 :])
        (directory / "test.txt").write_bytes((data / name / "test.txt").read_bytes())
        for library, seconds in [("ftrs", 0), ("ftrs", 30), ("fasttext", 300)]:
            tuning = {
                "autotuneValidationFile": f"{directory}/valid.txt",
                "autotuneDuration": seconds,
            }
            options = {"thread": 1} | (tuning if seconds else {})
            result = run_task(library, "train", directory=str(directory), options=options)
            print(name, library, seconds, result, flush=True)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(compare_libraries, ["cooking", "20news"]))


def measure_overhead(data: Path, output_directory: Path) -> None:
    """The overhead of columns over a file, and of the scikit-learn classifier over direct calls."""
    from ftrs.sklearn import FastTextClassifier

    path = data / "ag/train.txt"
    texts, labels = read_texts(path), [line.split()[0] for line in read_lines(path)]
    model, classifier = train_classifier(path), FastTextClassifier().fit(texts, labels)
    calls: dict[str, Callable[[], Any]] = {
        "train from the file": lambda: train_classifier(path),
        "train from columns": lambda: train_classifier(texts, labels=labels),
        "sklearn fit": lambda: classifier.fit(texts, labels),
        "predict": lambda: model.predict(texts),
        "top_k": lambda: model.top_k(texts),
        "sklearn predict": lambda: classifier.predict(texts),
    }
    for name, call in calls.items():
        print(f"{name:20} {time_fastest_run(call, 9):.4f} s")


def measure_bandwidth(data: Path, output_directory: Path) -> None:
    """One core's sequential memory bandwidth, for reading and for reading and writing."""
    values = np.ones(1 << 28, np.uint32)
    calls: dict[str, Callable[[], Any]] = {
        "read": values.max,
        "read and write": partial(np.invert, values, values),
    }
    for name, call in calls.items():
        print(name, f"{values.nbytes / time_fastest_run(call) / 1e9:.1f} GB/s")


STUDIES = {
    get_study_name(study): study
    for study in (
        measure_tree,
        measure_memory,
        measure_spill,
        measure_shards,
        measure_serial,
        measure_traffic,
        measure_long_line,
        measure_weights,
        measure_pruning,
        measure_autotune,
        measure_overhead,
        measure_bandwidth,
    )
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    args = parser.parse_args()
    for name in args.studies:
        print(f"\n{STUDIES[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as directory:
            STUDIES[name](args.data, Path(directory))
