"""Prediction and training on local Ray and Spark clusters, and the example pipelines."""

import os
import shutil
import signal
import subprocess
import sys
from itertools import zip_longest

import filter_corpus
import ftrs
import pyarrow as pa
import pytest
from clusters import local_ray, local_spark
from ftrs._engines import PredictOptions, prepare_for_workers
from helpers import (
    ROOT,
    compute_accuracy,
    generate_examples,
    require_dependency,
    require_module,
    run_examples,
    split_labels,
)

K_AND_THRESHOLD = [(1, 0.0), (1, 0.9), (3, 0.05), (-1, 0.0), (-1, {"0": 0.9, "1": 0.01})]


@pytest.fixture(scope="module")
def documents(texts):
    return [None, "", *texts, None]


@pytest.fixture(scope="module")
def loaded_model(model_path):
    """The shared model after loading. Before saving, its subspace weights round differently."""
    return ftrs.load_model(model_path)


@pytest.fixture(scope="module")
def filter_model():
    """A model with far fewer labels than dimensions, which is folded before broadcasting."""
    return ftrs.train_supervised(generate_examples(500, labels=2), lr=0.5, verbose=0)


def predict_locally(model, documents, k, threshold):
    labels, probabilities = model.predict(documents, k, threshold)
    pairs = [
        (row_labels, row_probabilities.tolist())
        for row_labels, row_probabilities in zip(labels, probabilities, strict=True)
    ]
    if k == 1:
        return [next(zip_longest(*pair), (None, None)) for pair in pairs]
    return [
        (None, None) if text is None else pair for text, pair in zip(documents, pairs, strict=True)
    ]


def create_kill_once(marker_path):
    """Return a function that kills the first process to call it, and creates `marker_path`."""

    def kill_once():
        try:
            os.close(os.open(marker_path, os.O_CREAT | os.O_EXCL))
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    return kill_once


@pytest.mark.parametrize(
    ("k", "threshold", "message"),
    [
        (0, 0.0, "k needs to be 1 or higher"),
        (1, float("nan"), "threshold is not a number"),
        (1, {"0": float("nan")}, "threshold is not a number"),
        (1, {"typo": 0.5}, "not one of the model's labels"),
    ],
)
def test_invalid_options_are_rejected_on_the_driver(model, k, threshold, message):
    with pytest.raises(ftrs.OptionError, match=message):
        PredictOptions(model, k, threshold)


def test_word_vectors_are_rejected_on_the_driver():
    vectors = ftrs.train_unsupervised(generate_examples(200), dim=4, bucket=100, verbose=0)
    with pytest.raises(ftrs.OptionError, match="needs to be supervised"):
        PredictOptions(vectors, 1, 0.0)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_serialized_model_keeps_lowercase_and_dtype(filter_model, dtype, texts):
    model = ftrs.load_model(filter_model.to_bytes(), lowercase=True, dtype=dtype)
    worker_model = ftrs.load_model(prepare_for_workers(model)._serialize())
    uppercase = [text.upper() for text in texts]
    expected = model.predict_proba([text.lower() for text in uppercase])
    assert worker_model.predict_proba(uppercase).tolist() == expected.tolist()


@pytest.mark.parametrize("engine", ["polars", "datasets"])
def test_filter_example_runs_locally(engine, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    require_module(engine)
    kept = filter_corpus.main(engine)
    assert len(kept) == 6 and "Please send me the receipt when you have a moment." in kept


class TestRay:
    @pytest.fixture(scope="class")
    def ray(self):
        require_module("ray")
        with local_ray(nodes=2, cpus=1):
            import ray

            assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"] * 2
            yield ray

    @pytest.fixture
    def dataset(self, ray, documents):
        table = pa.table({"id": range(len(documents)), "body": documents})
        return ray.data.from_arrow([table[:1], table[1:90], table[:0], table[90:150], table[150:]])

    def collect_predictions(self, dataset):
        tables = dataset.iter_batches(batch_format="pyarrow")
        rows = sorted(
            (row for table in tables for row in table.to_pylist()), key=lambda row: row["id"]
        )
        return [(row["label"], row["probability"]) for row in rows]

    @pytest.mark.parametrize(("k", "threshold"), K_AND_THRESHOLD)
    def test_predictions_match_local_predictions(
        self, dataset, documents, loaded_model, model_path, filter_model, k, threshold
    ):
        for broadcast_model, local_model in [
            (model_path, loaded_model),
            (filter_model, filter_model),
        ]:
            actual = ftrs.ray.predict(
                dataset, broadcast_model, column="body", k=k, threshold=threshold
            )
            assert self.collect_predictions(actual) == predict_locally(
                local_model, documents, k, threshold
            )

    def test_predictions_survive_a_killed_worker(self, dataset, documents, loaded_model, tmp_path):
        kill_once = create_kill_once(str(tmp_path / "killed"))
        actual = ftrs.ray.predict(dataset, loaded_model, column="body")
        actual = actual.map_batches(
            lambda table: kill_once() or table, batch_format="pyarrow", batch_size=None
        )
        assert self.collect_predictions(actual) == predict_locally(loaded_model, documents, 1, 0.0)
        assert (tmp_path / "killed").exists()

    def test_training_from_a_dataset(self, ray, test):
        texts, labels = split_labels(generate_examples(3000))
        dataset = ray.data.from_arrow(pa.table({"text": texts, "y": labels})).repartition(5)
        model = ftrs.train_supervised(
            ftrs.ray.training_input(dataset, labels="y"), thread=1, verbose=0
        )
        assert model.get_labels(True)[1].sum() == 3000 and compute_accuracy(model, test) > 0.88

    def test_documented_example_runs(self, ray):
        assert run_examples(ROOT / "docs/scaling.md", "python ray") == 1


class TestSpark:
    @pytest.fixture(scope="class")
    def spark(self):
        require_module("pyspark")
        require_dependency(shutil.which("java"), "Java")
        with local_spark(executors=2, cores=1) as session:
            yield session

    @pytest.fixture
    def frame(self, spark, documents):
        all_rows = spark.createDataFrame(list(enumerate(documents)), "id int, body string")
        return all_rows.union(all_rows.where("id < 0 and body = 'x'").repartition(2))

    def collect_predictions(self, frame, udf):
        return [
            tuple(row.prediction)
            for row in sorted(frame.select("id", udf("body").alias("prediction")).collect())
        ]

    @pytest.mark.parametrize(("k", "threshold"), K_AND_THRESHOLD)
    def test_predictions_match_local_predictions(
        self, frame, documents, loaded_model, model_path, filter_model, k, threshold
    ):
        for broadcast_model, local_model in [
            (model_path, loaded_model),
            (filter_model, filter_model),
        ]:
            actual = self.collect_predictions(
                frame, ftrs.spark.predict_udf(broadcast_model, k=k, threshold=threshold)
            )
            assert actual == predict_locally(local_model, documents, k, threshold)

    def test_predictions_survive_a_killed_worker(self, frame, documents, loaded_model, tmp_path):
        from pyspark.sql.functions import udf

        kill_once, predict = (
            create_kill_once(str(tmp_path / "killed")),
            ftrs.spark.predict_udf(loaded_model),
        )
        killing_udf = udf(lambda text: kill_once() or text, "string")
        actual = self.collect_predictions(frame, lambda column: predict(killing_udf(column)))
        assert actual == predict_locally(loaded_model, documents, 1, 0.0)
        assert (tmp_path / "killed").exists()

    def test_training_from_a_dataframe(self, spark, test):
        frame = spark.createDataFrame(
            list(zip(*split_labels(generate_examples(3000)), strict=True)), "text string, y string"
        )
        rows = ftrs.spark.training_input(frame, labels="y")
        model = ftrs.train_supervised(rows, thread=1, verbose=0)
        assert model.test(rows)[0] == 3000
        assert model.get_labels(True)[1].sum() == 3000 and compute_accuracy(model, test) > 0.88

    @pytest.mark.parametrize("keep", [(), "topic=0"])
    def test_annotate_preserves_spark_parquet_schema_and_values(
        self, spark, model, texts, keep, tmp_path
    ):
        frame = spark.createDataFrame(list(enumerate(texts)), "id int, text string").selectExpr(
            "*",
            "id % 2 as shard",
            "timestamp'9999-12-31 00:00:00' as valid_until",
            "timestamp_ntz'2027-01-02 03:04:05' as local_time",
            "cast(id / 4 as decimal(9, 2)) as price",
            "map('ids', array(id, null)) as links",
        )
        frame.write.partitionBy("shard").parquet(str(tmp_path / "in"))
        options = {"model": {"topic": model}, "keep": keep, "k": 2, "verbose": 0}
        ftrs.annotate(tmp_path / "in", tmp_path / "out", **options)
        source, result = (spark.read.parquet(str(tmp_path / name)) for name in ("in", "out"))
        labels = ftrs.decode_label(model.predict(texts, 2)[0])
        expected_ids = [index for index, top in enumerate(labels) if not keep or top[0] == "0"]
        assert [tuple(row) for row in sorted(result.select("id", "topic").collect())] == [
            (index, labels[index]) for index in expected_ids
        ]
        expected = source.where(source.id.isin(expected_ids)).orderBy("id")
        original_columns = result.select(source.columns).orderBy("id")
        assert original_columns.schema == source.schema
        assert original_columns.toJSON().collect() == expected.toJSON().collect()

    def test_documented_example_runs(self, spark):
        assert run_examples(ROOT / "docs/scaling.md", "python spark") == 1


def test_import_needs_only_the_spark_connect_client():
    client = ROOT / "target/pyspark-client"
    require_dependency(client.exists(), "pyspark-client")
    code = "import sys; sys.path.insert(0, sys.argv[1]); import ftrs.spark, pyspark; "
    code += "assert not hasattr(pyspark, 'SparkFiles')"
    subprocess.run([sys.executable, "-c", code, client], check=True, timeout=300)


def test_training_and_prediction_over_spark_connect():
    require_module("pyspark")
    require_module("grpc")
    require_dependency(shutil.which("java"), "Java")
    # Classic and Spark Connect sessions cannot coexist in one process.
    script = """
import os, sys
os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost")
os.environ["PYSPARK_PYTHON"] = sys.executable
import ftrs.spark
from pyspark.sql import SparkSession
spark = (
    SparkSession.builder.remote("local[1]")
    .config("spark.connect.grpc.binding.address", "127.0.0.1")
    .config("spark.ui.enabled", "false")
    .getOrCreate()
)
frame = spark.createDataFrame([("good", "a"), ("bad", "b")] * 9, "text string, y string")
model = ftrs.train_supervised(ftrs.spark.training_input(frame, labels="y"), verbose=0)
uppercase = spark.createDataFrame([("GOOD",), ("BAD",)], "text string")
rows = uppercase.select(ftrs.spark.predict_udf(model)("text")).collect()
assert [row[0].label for row in rows] == ["__label__a", "__label__b"]
spark.stop()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
