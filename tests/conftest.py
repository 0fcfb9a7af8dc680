import functools
import os
import signal

import ftrs
import pytest
from clusters import RAY_SETTINGS
from ftrs import _autotune, _core
from helpers import generate_examples, split_labels, train_with_fasttext, write_lines
from hypothesis import HealthCheck, settings
from object_storage import s3, s3_server  # noqa: F401

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

# Ray reads these once, and an earlier test may import it before any cluster is started.
os.environ.update(RAY_SETTINGS)

# A shell starts background jobs with SIGINT ignored, and child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

ORIGINAL_TRAINER = _core.Trainer


def pytest_collection_modifyitems(items):
    """Run Ray's tests last: a child forked after them can crash while freeing gRPC clients."""
    items.sort(key=lambda item: "::TestRay::" in item.nodeid)


@pytest.fixture(autouse=True)
def autotune_clock(monkeypatch):
    """Replace autotune's clock with one that advances by 1/64 second in each epoch."""
    epochs, run_epoch = [], _autotune.Autotuner._run_epoch

    def run_and_count_epoch(tuner, trainer):
        run_epoch(tuner, trainer)
        epochs.append(None)

    monkeypatch.setattr(_autotune.Autotuner, "_run_epoch", run_and_count_epoch)
    monkeypatch.setattr(_autotune, "monotonic", lambda: len(epochs) / 64)


@pytest.fixture
def set_test_overrides(monkeypatch):
    """Return a function that sets the trainer's test overrides."""

    def set_overrides(**overrides):
        monkeypatch.setattr(
            _core, "Trainer", functools.partial(ORIGINAL_TRAINER, overrides=overrides)
        )

    return set_overrides


@pytest.fixture(scope="session")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="session")
def train(shared_directory):
    return write_lines(shared_directory / "train.txt", generate_examples(3000))


@pytest.fixture(scope="session")
def test(shared_directory):
    return write_lines(shared_directory / "test.txt", generate_examples(1000, seed=1))


@pytest.fixture(scope="session")
def texts():
    return split_labels(generate_examples(200, seed=2))[0]


@pytest.fixture(scope="session")
def unlabeled_path(shared_directory):
    return write_lines(
        shared_directory / "unlabeled.txt", split_labels(generate_examples(6000, length=30))[0]
    )


@pytest.fixture(scope="session")
def model(train):
    """A classifier that all tests share, and must not modify."""
    options = dict(lr=0.5, dim=20, word_ngrams=2, minn=2, maxn=4, bucket=5003)
    return ftrs.train_supervised(train, thread=1, verbose=0, **options)


@pytest.fixture(scope="session")
def model_path(model, shared_directory):
    model.save_model(shared_directory / "model.bin")
    return str(shared_directory / "model.bin")


@pytest.fixture(scope="session")
def vectors(unlabeled_path):
    return ftrs.train_unsupervised(unlabeled_path, dim=24, t=0.01, bucket=5003, thread=1, verbose=0)


@pytest.fixture(scope="session")
def fasttext_model_path(shared_directory, train):
    """Return a function from a loss to the path of a classifier that fastText trained with it."""

    @functools.cache
    def train_reference_model(loss):
        options = dict(lr=0.4, dim=21, wordNgrams=3, minn=1, maxn=4, bucket=10007, minCount=2)
        return train_with_fasttext(
            train, shared_directory / f"fasttext-{loss}.bin", loss=loss, **options
        )

    return train_reference_model
