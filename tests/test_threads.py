"""Thread limits, fork and Ctrl-C."""

import gzip
import os
import signal
import sys
from pathlib import Path

import ftrs
import pytest
from ftrs import _core
from ftrs._input.corpus import read_corpus
from ftrs._input.sources import open_streams
from helpers import generate_examples, run_python
from interrupts import call_at_every_poll


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_thread_1_spawns_no_threads(train, tmp_path):
    program = """
import os, sys, numpy, ftrs, ftrs.util
initial_threads = os.listdir("/proc/self/task")
model = ftrs.train_supervised(sys.argv[1], lr=0.1, word_ngrams=2, bucket=50_000, thread=1)
model.save_model(sys.argv[2])
for instance in (model, ftrs.load_model(sys.argv[2], thread=1)):
    instance.predict("a text"), instance.get_input_matrix()
    instance.fold().save_vectors(sys.argv[2])
    ftrs.util.reduce_model(instance, 10)
assert os.listdir("/proc/self/task") == initial_threads
"""
    run_python(program, train, tmp_path / "model", check=True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_during_lazy_initialization_does_not_deadlock(unlabeled_path):
    # With this switch interval, the main thread regains the GIL only when the other thread enters
    # the native call that initializes the unit vectors, and keeps it through all the forks.
    program = """
import os, signal, sys, threading, numpy, ftrs
model = ftrs.train_unsupervised(sys.argv[1], dim=5000, bucket=2000, epoch=0, verbose=0)
sys.setswitchinterval(1000)
threading.Thread(target=model.get_nearest_neighbors, args=["a"]).start()
children = []
for _ in range(5):
    if not (child := os.fork()):
        signal.alarm(120)
        os._exit(len(model.get_nearest_neighbors("a")) - 10)
    children.append(child)
assert [os.waitpid(child, 0)[1] for child in children] == [0] * 5
"""
    run_python(program, unlabeled_path, check=True)


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs SIGUSR1")
def test_signal_handlers_run_during_prediction_on_one_long_text(model):
    def count_polls(text):
        polls = []
        with call_at_every_poll(lambda: polls.append(None)):
            model.predict(text)
        return len(polls)

    model.predict("warm up")
    # Both texts execute the same bytecode, so the additional polls are in native code.
    short_count, long_count = (count_polls("some more words " * n) for n in (30_000, 3_000_000))
    assert long_count - short_count > 10


def test_parallel_reading_of_many_files_matches_sequential_reading(tmp_path):
    examples, paths = generate_examples(9000), [tmp_path / f"{i}.gz" for i in range(300)]
    for i, path in enumerate(paths):
        path.write_bytes(gzip.compress("\n".join(examples[30 * i : 30 * i + 30]).encode()))
    open_file_count = len(os.listdir("/dev/fd"))
    options = dict(validation=0.2, lr=0.5, verbose=0)
    from_list = ftrs.train_supervised(examples, thread=1, **options)
    from_files = ftrs.train_supervised(paths, thread=8, **options)
    assert len(os.listdir("/dev/fd")) <= open_file_count
    assert from_files.words == from_list.words and from_files.report.lines == from_list.report.lines
    assert (from_files.get_words(True)[1] == from_list.get_words(True)[1]).all()
    report = ftrs.cross_validate(paths, folds=2, lr=0.01, epoch=1, thread=8)
    assert report.mistakes and f" of {report.mistakes[0].file}: " in str(report)
    for x in report.mistakes:
        assert examples[30 * int(Path(x.file).stem) + x.line - 1].endswith(x.text)


def test_merge_traffic_is_under_one_percent_of_read_traffic():
    given, source = {"lr": 0.5, "dim": 64}, generate_examples(200_000, labels=600, length=4)
    corpus = read_corpus(open_streams(source), given).corpus
    for worker_count in (2, 16, 64):
        options = corpus.choose_options(given | {"thread": worker_count}, None)
        traffic = _core.Trainer(
            corpus, options, None, None, consume_corpus=False
        ).estimate_traffic()
        assert 0 < traffic["merged_bytes"] < 0.01 * traffic["read_bytes"]
