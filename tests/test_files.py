"""Saving and loading, including I/O failures and corrupt files."""

import copy
import gzip
import os
import random
import stat
import struct
import sys
import threading
import weakref

import ftrs
import numpy as np
import pytest
from ftrs import _core
from helpers import APPENDIX, ROOT, generate_examples, run_python, serialize_model


def parse_model(data):
    native = _core.Model.from_array(np.frombuffer(data, np.uint8), True, "__label__")
    return ftrs.Model._from_native(native, {"label": "__label__"})


@pytest.fixture(scope="module", params=["dense", "quantized"])
def small_model_bytes(request):
    options = dict(lr=0.5, dim=3, loss="hs", word_ngrams=2, minn=2, maxn=3, bucket=50, verbose=0)
    model = ftrs.train_supervised(generate_examples(4, labels=3), **options)
    if request.param == "quantized":
        model.quantize(cutoff=40, qnorm=True, qout=True)
    return serialize_model(model)


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("padding_length", range(4))
def test_matrices_load_at_every_byte_alignment(tmp_path, texts, padding_length, mmap):
    corpus = [*generate_examples(300), "__label__0 " + "z" * (7 + padding_length)]
    model = ftrs.train_supervised(corpus, lr=0.5, dim=13, word_ngrams=2, bucket=7, verbose=0)
    model.save_model(tmp_path / "m.bin")
    loaded = ftrs.load_model(tmp_path / "m.bin", mmap=mmap)
    assert (loaded.predict_proba(texts) == model.predict_proba(texts)).all()
    assert (loaded.get_input_matrix() == model.get_input_matrix()).all()
    assert (loaded.dim, loaded.wordNgrams, loaded.word_ngrams, loaded.loss) == (
        13,
        2,
        2,
        model.loss,
    )


def test_model_trained_in_a_subspace_matches_its_saved_file(model, model_path, texts):
    saved_copy = ftrs.load_model(model_path)
    np.testing.assert_allclose(
        saved_copy.predict_proba(texts), model.predict_proba(texts), atol=1e-6
    )


def test_saving_over_a_mapped_file_does_not_change_the_mapped_model(
    model, vectors, texts, tmp_path
):
    model.save_model(tmp_path / "m.bin")
    mapped = ftrs.load_model(tmp_path / "m.bin", mmap=True)
    before = mapped.predict_proba(texts)
    mapped.save_model(tmp_path / "m.bin")
    vectors.save_model(tmp_path / "m.bin")
    assert (mapped.predict_proba(texts) == before).all()
    assert os.listdir(tmp_path) == ["m.bin"]


def test_copied_model_is_unaffected_by_truncation_of_its_file(model, texts, tmp_path):
    model.save_model(tmp_path / "m.bin")
    loaded = ftrs.load_model(tmp_path / "m.bin")
    before = loaded.predict_proba(texts)
    (tmp_path / "m.bin").write_bytes(b"")
    assert (loaded.predict_proba(texts) == before).all()


def test_save_follows_symlinks_and_preserves_permissions(model, tmp_path):
    (tmp_path / "link").symlink_to("real.bin")
    model.save_model(tmp_path / "link")
    (tmp_path / "plain").touch()
    assert (tmp_path / "real.bin").stat().st_mode == (tmp_path / "plain").stat().st_mode
    (tmp_path / "real.bin").chmod(0o640)
    model.save_model(tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "real.bin").stat().st_mode) == 0o640


def test_save_and_load_through_a_named_pipe(model, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=model.save_model, args=[tmp_path / "pipe"])
    writer.start()
    assert serialize_model(ftrs.load_model(tmp_path / "pipe")) == serialize_model(model)
    writer.join()


@pytest.mark.parametrize(
    ("failure_setup", "expected_stderr"),
    [
        ("resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))", "cannot write"),
        ("signal_number = signal.SIGINT", "KeyboardInterrupt"),
        ("signal_number = signal.SIGKILL", ""),
    ],
    ids=["full disk", "ctrl-c", "kill"],
)
def test_failed_save_leaves_the_old_file_intact(train, tmp_path, failure_setup, expected_stderr):
    (tmp_path / "m.bin").write_bytes(b"old")
    code = f"""
import os, resource, signal, sys, ftrs
sys.path.append({str(ROOT / "tests")!r})
from interrupts import call_at_every_poll
def signal_during_write():
    # On Linux the temporary file is anonymous, and is visible only as a descriptor.
    paths = filter(os.path.isfile, (f"/dev/fd/{{name}}" for name in os.listdir("/dev/fd")))
    if signal_number and any(os.path.getsize(path) > 10**6 for path in paths):
        signal.raise_signal(signal_number)
model = ftrs.train_supervised({train!r}, lr=0.1, epoch=1, word_ngrams=2, verbose=0)
signal_number = None
{failure_setup}
with call_at_every_poll(signal_during_write):
    model.save_model("m.bin")
"""
    result = run_python(code, cwd=tmp_path)
    assert result.returncode != 0 and expected_stderr in result.stderr
    assert (tmp_path / "m.bin").read_bytes() == b"old"
    assert (not expected_stderr and sys.platform != "linux") or os.listdir(tmp_path) == ["m.bin"]


def test_directory_or_missing_parent_raises_value_error(model, tmp_path):
    for path in (tmp_path, tmp_path / "no" / "m.bin"):
        with pytest.raises(ValueError, match="cannot be opened for saving"):
            model.save_model(path)
        with pytest.raises(ValueError, match="cannot be opened for loading"):
            ftrs.load_model(path)


@pytest.mark.parametrize(
    ("data", "hint"),
    [
        (b"", "empty"),
        (b"3 2\nthe 0.1 0.2\n", "text"),
        (gzip.compress(b"x"), "decompress"),
        (b"\xff" * 99, "not a fastText model"),
    ],
)
def test_error_for_a_non_model_file_names_its_format(tmp_path, data, hint):
    (tmp_path / "x.bin").write_bytes(data)
    with pytest.raises(ftrs.ModelFileError, match=rf"x\.bin has wrong file format.*{hint}"):
        ftrs.load_model(tmp_path / "x.bin")


def test_truncation_at_any_byte_raises_model_file_error(small_model_bytes):
    for end in set(range(len(small_model_bytes))) - {small_model_bytes.index(APPENDIX)}:
        with pytest.raises(ftrs.ModelFileError):
            parse_model(small_model_bytes[:end])


@pytest.mark.parametrize("offset", [4, 8, 64, 68, 72, 84, 88])
@pytest.mark.parametrize("value", [-7, 2**31 - 1, 77_777])
def test_corrupt_size_field_raises_model_file_error(small_model_bytes, offset, value):
    with pytest.raises(ftrs.ModelFileError):
        parse_model(
            small_model_bytes[:offset] + struct.pack("<i", value) + small_model_bytes[offset + 4 :]
        )


def test_random_corruption_gives_a_model_or_a_typed_error(small_model_bytes):
    rng, outcomes = random.Random(0), set()
    for _ in range(4000):
        data, offset = (
            bytearray(small_model_bytes),
            int(rng.random() ** 3 * (len(small_model_bytes) - 4)),
        )
        data[offset : offset + 4] = struct.pack(
            "<i", rng.choice([0, 1, -1, 255, 2**31 - 1, -(2**31)])
        )
        try:
            model = parse_model(bytes(data))
            model.predict("some text 日本", -1, 0, "replace")
            model.get_nearest_neighbors("text", 2, "replace")
            outcomes.add(parse_model(serialize_model(model)).dim)
        except ftrs.Error as error:
            outcomes.add(type(error))
    assert {3, ftrs.ModelFileError} <= outcomes


def test_out_of_range_rows_and_wrong_matrix_shapes_raise(model):
    model, inputs, outputs = copy.copy(model), model.get_input_matrix(), model.get_output_matrix()
    for row in (-1, len(inputs)):
        with pytest.raises(ValueError, match="outside"):
            model.get_input_vector(row)
    for pair in [
        (inputs[1:], outputs),
        (inputs, outputs[:, 1:]),
        (inputs[0], outputs),
        (inputs[:, :0], outputs[:, :0]),
    ]:
        with pytest.raises(ValueError, match="matrices must have"):
            model.set_matrices(*pair)
    model.set_matrices(np.asfortranarray(inputs, np.float64), outputs)
    assert (model.get_input_matrix() == inputs).all()


def test_non_utf8_tokens_follow_on_unicode_error(tmp_path):
    (tmp_path / "t").write_bytes(b"__label__\xe9 caf\xe9\n" * 3)
    with pytest.warns(ftrs.DataWarning):
        model = ftrs.train_supervised(tmp_path / "t", encoding="utf-8", verbose=0)
    for call in (model.get_words, lambda: model.predict("x")):
        with pytest.raises(UnicodeDecodeError):
            call()
    assert model.predict("x", on_unicode_error="replace")[0] == ("__label__\ufffd",)


def test_load_model_accepts_a_label_prefix(tmp_path):
    ftrs.train_supervised(["#a x", "#b y"], label="#", verbose=0).save_model(tmp_path / "m")
    assert ftrs.load_model(tmp_path / "m", label="#").get_line("#a #new x") == (
        ["x", "</s>"],
        ["#a"],
    )
    assert ftrs.load_model(tmp_path / "m").test(["#a x"]) == (1, 1, 1)


def test_save_and_load_succeed_when_no_thread_can_start(train, tmp_path):
    code = """if True:
        import sys, ftrs
        options = dict(lr=0.5, word_ngrams=2, bucket=50_000, thread=2, verbose=0)
        ftrs.train_supervised(sys.argv[1], **options).save_model(sys.argv[2])
        print(ftrs.load_model(sys.argv[2]).test(sys.argv[1])[1])
    """
    # No system can allocate a stack of this size, so no thread can start.
    environment = os.environ | {"RUST_MIN_STACK": str(2**60)}
    result = run_python(code, train, tmp_path / "m.bin", env=environment, check=True)
    assert float(result.stdout) > 0.8


LIMIT_ADDRESS_SPACE = """
import resource, sys, ftrs
def limit_address_space(byte_count):
    resource.setrlimit(resource.RLIMIT_AS, (byte_count, byte_count))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore RLIMIT_AS")
@pytest.mark.parametrize("thread", [1, 2])
@pytest.mark.parametrize(
    "call",
    [
        "train_supervised(path, **options)",
        "train_supervised(path, lr=0.1, **options)",
        "train_unsupervised(path, **options)",
    ],
)
def test_too_many_buckets_raise_memory_error(train, call, thread):
    code = f"""{LIMIT_ADDRESS_SPACE}
path, options = sys.argv[1], dict(bucket=2_000_000_000, word_ngrams=2, epoch=1, thread={thread})
limit_address_space(4 << 30)
ftrs.{call}
"""
    result = run_python(code, train)
    assert result.returncode == 1
    assert "MemoryError" in result.stderr and "Lower bucket=2000000000" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="other systems ignore RLIMIT_AS")
def test_pruned_index_too_large_for_memory_raises_memory_error(tmp_path):
    bucket = 2_000_000_000
    header = struct.pack("<14id", _core.MAGIC, 12, 2, 5, 5, 1, 5, 2, 3, 3, bucket, 0, 0, 100, 1e-4)
    dictionary = struct.pack("<3i2q2i", 0, 0, 0, 0, 1, bucket - 1, 0)
    (tmp_path / "m.ftz").write_bytes(header + dictionary)
    code = f"{LIMIT_ADDRESS_SPACE}limit_address_space(600 << 20)\nftrs.load_model(sys.argv[1])"
    result = run_python(code, tmp_path / "m.ftz")
    assert result.returncode == 1
    assert "MemoryError" in result.stderr and "has bucket=2000000000" in result.stderr


def load_without_copy(array):
    return ftrs.Model._from_native(
        _core.Model.from_array(array, False, "__label__"), {"label": "__label__"}
    )


def make_read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "create_view",
    [
        lambda owner: owner,
        make_read_only,
        lambda owner: make_read_only(owner[:]),
        lambda owner: np.frombuffer(memoryview(owner).toreadonly(), np.uint8),
    ],
    ids=["writable", "read-only owner", "read-only view", "read-only memoryview"],
)
def test_array_with_mutable_memory_is_copied(model, create_view):
    expected = model.to_bytes()
    owner = np.frombuffer(expected, np.uint8).copy()
    loaded = load_without_copy(create_view(owner))
    owner.flags.writeable = True
    owner[:] = 0
    assert loaded.to_bytes() == expected


def test_array_with_immutable_memory_is_borrowed(model):
    array = np.frombuffer(model.to_bytes(), np.uint8)
    reference, loaded = weakref.ref(array), load_without_copy(array)
    del array
    assert reference() is not None and loaded.to_bytes() == model.to_bytes()
