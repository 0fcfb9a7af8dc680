"""`load_model` with `lowercase`, `dtype` and fsspec URLs."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import ftrs
import numpy as np
import pytest
from ftrs._engines import prepare_for_workers
from helpers import (
    APPENDIX,
    EDGE_CASE_TEXTS,
    LOSSES,
    ROOT,
    get_data_directory,
    require_dependency,
    require_module,
    run_python,
)
from hypothesis import given
from hypothesis import strategies as st


def copy_to_other_processes(path, **options):
    """Yield the model as pickling and the Ray and Spark workers restore it."""
    model = ftrs.load_model(path, **options)
    yield copy.deepcopy(model)
    yield pickle.loads(pickle.dumps(model))
    yield pickle.loads(pickle.dumps(ftrs.load_model(path, pickle_as_path=True, **options)))
    yield ftrs.load_model(prepare_for_workers(model)._serialize())


def predict_in_shell(path, texts, *flags):
    command = [sys.executable, "-m", "ftrs", "predict-prob", path, "-", *flags]
    output = subprocess.check_output(command, input="\n".join(texts) + "\n", encoding="utf-8")
    return [float(line.split()[1]) for line in output.splitlines()]


@pytest.fixture(scope="module")
def foreign_path(model, shared_directory):
    """A model file without an appendix, as fastText writes it."""
    path = shared_directory / "foreign.bin"
    path.write_bytes(model.to_bytes().partition(APPENDIX)[0])
    return path


@pytest.fixture(scope="module")
def original(foreign_path):
    return ftrs.load_model(foreign_path)


@pytest.fixture(scope="module")
def lowercasing(foreign_path):
    return ftrs.load_model(foreign_path, lowercase=True)


class TestLowercase:
    @given(st.text("ABcdÉÑẞİΣΑАБ中'. \t\0\udcffȺK") | st.text())
    def test_a_text_is_read_as_its_lower_case(self, original, lowercasing, text):
        for method in ("predict_proba", "get_sentence_vector"):
            actual, expected = getattr(lowercasing, method), getattr(original, method)
            assert np.array_equal(actual(text), expected(text.lower()))

    def test_labels_keep_their_case(self, lowercasing):
        assert lowercasing.normalize("__label__Big ÉTÉ, Paris") == "__label__Big été, paris"

    def test_explanations_point_into_the_original_text(self, lowercasing):
        text = "ȺİK ABCD"
        spans = {(x.feature, text[x.start : x.end]) for x in lowercasing.explain(text).parts}
        assert {("<ⱥ", "Ⱥ"), ("k>", "K"), ("bcd", "BCD")} <= spans

    def test_copies_and_files_lowercase_too(self, foreign_path, original, lowercasing, texts):
        upper = [text.upper() for text in texts]
        expected = original.predict_proba([text.lower() for text in upper])
        assert not np.allclose(original.predict_proba(upper), expected, atol=0.1)
        saved = [ftrs.load_model(x.to_bytes()) for x in (lowercasing, lowercasing.fold())]
        from_bytes = ftrs.load_model(original.to_bytes(), lowercase=True)
        for model in (*copy_to_other_processes(foreign_path, lowercase=True), *saved, from_bytes):
            assert model.predict_proba(upper) == pytest.approx(expected, abs=1e-5)
        actual = predict_in_shell(foreign_path, upper, "--lowercase")
        assert actual == pytest.approx(expected.max(axis=1), abs=1e-4)

    def test_further_training_lowercases_too(self, lowercasing, train, texts):
        lines = Path(train).read_text("utf-8").replace("ß", "ss").splitlines()
        upper = [line.upper().replace("__LABEL__", "__label__") for line in lines]
        options = dict(init=lowercasing, lr=0.1, epoch=1, thread=1, verbose=0)
        updated = [ftrs.train_supervised(examples, **options) for examples in (lines, upper)]
        assert updated[0].to_bytes() == updated[1].to_bytes()
        quantized = copy.copy(lowercasing)
        quantized.quantize(upper, cutoff=500, retrain=True, thread=1, verbose=0)
        for model in (updated[1], ftrs.load_model(quantized.to_bytes())):
            assert model.get_line("ABC")[0] == ["abc", "</s>"]

    def test_word_vectors_are_refused(self, vectors):
        with pytest.raises(ftrs.OptionError, match="only for classifiers"):
            ftrs.load_model(vectors.to_bytes(), lowercase=True)

    def test_lid176_identifies_upper_case_text(self):
        path, text = get_data_directory("models") / "lid.176.ftz", "WO IST DER NÄCHSTE BAHNHOF"
        assert ftrs.load_model(path, lowercase=True).score(text, "de") > 0.95


class TestInt8:
    @pytest.mark.parametrize("dim", [1, 3, 4, 7, 8, 9, 16, 17, 100, 256, 300])
    def test_rows_are_rounded_with_one_scale_each(self, model, dim, texts, tmp_path):
        model, rng = copy.copy(model), np.random.default_rng(dim)
        shape = len(model.get_input_matrix()), dim
        rows = (rng.normal(size=shape) * rng.choice([0, 1e-3, 1], (shape[0], 1))).astype("float32")
        model.set_matrices(rows, rng.normal(size=(len(model.labels), dim)))
        model.save_model(tmp_path / "model.bin")
        rounded = ftrs.load_model(tmp_path / "model.bin", dtype="int8", thread=2)
        actual, scales = rounded.get_input_matrix(), np.abs(rows).max(axis=1, keepdims=True) / 127
        assert (np.abs(actual - rows) <= 0.5001 * scales).all()
        assert rounded._serialize() == ftrs.load_model(model.to_bytes(), dtype="int8")._serialize()
        assert dim < 100 or len(rounded._serialize()) < 0.31 * len(model.to_bytes())
        model.set_matrices(actual, model.get_output_matrix())
        for method in ("embed", "predict_proba"):
            actual, expected = (
                getattr(x, method)(texts + EDGE_CASE_TEXTS) for x in (rounded, model)
            )
            assert actual == pytest.approx(expected, abs=1e-4)

    @pytest.mark.parametrize("loss", LOSSES)
    def test_probabilities_are_close_with_a_bias(self, train, texts, loss):
        model = ftrs.train_supervised(train, loss=loss, bucket=5003, thread=1, verbose=0)
        rounded = ftrs.load_model(model.to_bytes(), dtype="int8")
        expected = rounded.predict_proba(texts)
        assert expected == pytest.approx(model.predict_proba(texts), abs=0.01)
        assert np.array_equal(pickle.loads(pickle.dumps(rounded)).predict_proba(texts), expected)

    def test_copies_predict_the_same(self, model, model_path, texts):
        expected = ftrs.load_model(model_path, dtype="int8").predict_proba(texts)
        assert 0 < np.abs(expected - model.predict_proba(texts)).max() < 0.01
        for restored in copy_to_other_processes(model_path, dtype="int8"):
            assert np.array_equal(restored.predict_proba(texts), expected)
        actual = predict_in_shell(model_path, texts, "--dtype", "int8")
        assert actual == pytest.approx(expected.max(axis=1), abs=2e-5)

    def test_saving_is_refused(self, model_path, tmp_path):
        model, path = ftrs.load_model(model_path, dtype="int8"), tmp_path / "model.bin"
        path.write_bytes(b"original")
        calls = lambda: model.save_model(path), lambda: model.save_vectors(path)
        for call in (*calls, model.to_bytes, model.fold, lambda: ftrs.util.reduce_model(model, 2)):
            with pytest.raises(ftrs.OptionError, match="load it without dtype"):
                call()
        assert os.listdir(tmp_path) == ["model.bin"] and path.read_bytes() == b"original"

    def test_a_quantized_model_is_unchanged(self):
        path = ROOT / "tests/released/pruned.ftz"
        assert ftrs.load_model(path, dtype="int8").to_bytes() == ftrs.load_model(path).to_bytes()

    @pytest.mark.filterwarnings("ignore::ftrs.DataWarning")
    def test_a_dictionary_of_several_megabytes_is_read(self, tmp_path):
        lines = [f"__label__{i % 2} {i:0200}" for i in range(30_000)]
        model = ftrs.train_supervised(lines, lr=0.1, dim=4, epoch=1, thread=1, verbose=0)
        model.save_model(tmp_path / "model.bin")
        expected = ftrs.load_model(model.to_bytes(), dtype="int8")._serialize()
        assert ftrs.load_model(tmp_path / "model.bin", dtype="int8")._serialize() == expected

    @pytest.mark.parametrize("length", [0, 50, 200, 100_000, -600, -1])
    def test_a_truncated_file_gives_the_same_error(self, model, length, tmp_path):
        (tmp_path / "model.bin").write_bytes(model.to_bytes()[:length])
        messages = set()
        for dtype in ("float32", "int8"):
            with pytest.raises(ftrs.ModelFileError) as error:
                ftrs.load_model(tmp_path / "model.bin", dtype=dtype)
            messages.add(str(error.value))
        assert len(messages) == 1

    def test_a_pipe_is_read_once(self, model, tmp_path):
        require_dependency(hasattr(os, "mkfifo"), "named pipes")
        os.mkfifo(path := tmp_path / "pipe")
        threading.Thread(target=path.write_bytes, args=(model.to_bytes(),), daemon=True).start()
        assert ftrs.load_model(path, dtype="int8")._native.is_int8()

    @pytest.mark.parametrize("value", [np.nan, np.inf])
    def test_non_finite_weights_are_reported(self, model, value):
        model, rows = copy.copy(model), model.get_input_matrix()
        rows[model.get_word_id("</s>"), 3] = value
        model.set_matrices(rows, model.get_output_matrix())
        with pytest.raises(ftrs.Error, match="not all finite"):
            ftrs.load_model(model.to_bytes(), dtype="int8").predict("text")

    @pytest.mark.filterwarnings("ignore::ftrs.DataWarning")
    def test_the_floats_are_never_in_memory_whole(self, train, tmp_path):
        require_dependency(sys.platform == "linux", "/proc")
        options = dict(lr=0.1, epoch=1, dim=64, word_ngrams=2, bucket=500_000, verbose=0)
        ftrs.train_supervised(train, **options).save_model(path := tmp_path / "model.bin")
        code = (
            "import sys, ftrs, harness; start = harness.get_peak_memory();"
            "ftrs.load_model(sys.argv[1], dtype='int8', thread=2);"
            "print(harness.get_peak_memory() - start)"
        )
        growth = float(run_python(code, path, cwd=ROOT / "benchmarks", check=True).stdout)
        assert 0.2 < growth / (path.stat().st_size / 2**20) < 0.35

    def test_other_types_are_refused(self, model_path):
        with pytest.raises(ftrs.OptionError, match="'float32' or 'int8', not 'float16'"):
            ftrs.load_model(model_path, dtype="float16")


class TestUrls:
    @pytest.fixture
    def directory_url(self, tmp_path):
        require_module("fsspec")
        return f"memory://{tmp_path.name}"

    def test_a_model_is_saved_and_loaded(self, model, directory_url):
        model.save_model(url := f"{directory_url}/model.bin")
        assert ftrs.load_model(url, mmap=True).to_bytes() == model.to_bytes()
        assert ftrs.load_model(url, dtype="int8")._native.is_int8()
        with pytest.raises(ftrs.OptionError, match="local file"):
            ftrs.load_model(url, pickle_as_path=True)

    def test_errors_name_the_url(self, model, directory_url):
        with pytest.raises(ftrs.MissingFileError, match=r"memory://.*/model\.vec"):
            ftrs.load_model(url := f"{directory_url}/model.vec")
        model.save_vectors(url)
        with pytest.raises(ftrs.ModelFileError, match=r"memory://.*/model\.vec has wrong"):
            ftrs.load_model(url)

    def test_a_local_path_is_used_as_given(self, model, tmp_path):
        with pytest.raises(ftrs.FileError):
            model.save_model(f"{tmp_path}/missing/")
        assert not os.listdir(tmp_path)
        model.save_model(url := (tmp_path / "model.bin").as_uri())
        assert ftrs.load_model(url).to_bytes() == model.to_bytes()

    def test_the_hub_is_read_only(self, model):
        with pytest.raises(ftrs.OptionError, match="read-only"):
            model.save_model("hf://acme/lid/model.bin")


def test_handle_load_model_discards_the_state_of_the_previous_model(train, model, model_path):
    replaced = ftrs.train_supervised(train, validation=0.1, epoch=1, thread=1, verbose=0)
    replaced.metadata["owner"] = "support"
    replaced.f.loadModel(model_path)
    assert (replaced.metadata, replaced.report) == ({}, None)
    assert replaced.to_bytes() == model.to_bytes()
