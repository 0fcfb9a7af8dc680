"""The command line, compared with the `fasttext` program."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import ftrs
import pytest
from ftrs.cli import main
from helpers import assert_same_probabilities, require_dependency, run_python

FTRS_PROGRAM = [sys.executable, "-m", "ftrs"]


def run_command(*arguments, program=FTRS_PROGRAM, stdin="", **options):
    command = [*program, *map(str, arguments)]
    return subprocess.run(
        command, input=stdin, capture_output=True, encoding="utf-8", timeout=120, **options
    )


@pytest.fixture(scope="module")
def fasttext_program():
    return [require_dependency(shutil.which("fasttext"), "the fasttext program")]


def assert_same_output(actual, expected):
    """Assert that text and whitespace are identical, and that numbers agree within 1e-4."""
    fields = [
        re.split(r"(?<!\S)(-?\d[\d.]*(?:e[-+]\d+)?)(?!\S)", text) for text in (actual, expected)
    ]
    assert fields[0][::2] == fields[1][::2] != [""]
    assert [*map(float, fields[0][1::2])] == pytest.approx(
        [*map(float, fields[1][1::2])], abs=1e-4, rel=1e-4
    )


@pytest.mark.parametrize(
    "command",
    [
        "test MODEL FILE",
        "test MODEL FILE -1 0.3",
        "test-label MODEL FILE 2",
        "test-label MODEL FILE 1 1.5",
        "predict MODEL FILE",
        "predict MODEL - 3 0.2",
        "predict-prob MODEL FILE 2",
        "print-word-vectors MODEL",
        "print-sentence-vectors MODEL",
        "print-ngrams MODEL 日本é",
        "nn MODEL 3",
        "dump MODEL args",
        "dump MODEL dict",
        "dump MODEL input",
        "dump MODEL output",
    ],
)
def test_output_matches_fasttext(fasttext_program, fasttext_model_path, test, texts, command):
    arguments = (
        command.replace("MODEL", fasttext_model_path("softmax")).replace("FILE", test).split()
    )
    actual, expected = (
        run_command(*arguments, program=program, stdin="\n".join(texts[:5]) + "\n\n")
        for program in (FTRS_PROGRAM, fasttext_program)
    )
    assert (actual.returncode, actual.stderr) == (0, "")
    outputs = [actual.stdout, expected.stdout]
    if arguments[0] == "test-label":
        # fastText 0.9.2 miscomputes per-label recall and F1. test_compatibility.py checks them.
        outputs = [re.sub(r"(F1-Score|Recall) : \S+", r"\1", text) for text in outputs]
    assert_same_output(*outputs)


def test_analogies_match_fasttext_and_exit_at_end_of_input(fasttext_program, model, model_path):
    actual = run_command("analogies", model_path, 4, stdin=" ".join(model.words[1:4]) + "\n").stdout
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
    with subprocess.Popen([*fasttext_program, "analogies", model_path, "4"], **pipes) as child:
        child.stdin.write(" ".join(model.words[1:4]) + "\n")
        child.stdin.flush()
        expected = "".join(child.stdout.readline() for _ in range(5))
        child.kill()
    assert_same_output(actual, expected + "Query triplet (A - B + C)? ")


@pytest.mark.parametrize("command", ["supervised", "skipgram", "cbow"])
def test_training_writes_the_same_file_layout_as_fasttext(
    fasttext_program, train, tmp_path, command
):
    flags = [
        "-input",
        train,
        "-dim",
        5,
        "-lr",
        0.1,
        "-bucket",
        999,
        "-maxn",
        3,
        "-saveOutput",
        "-qnorm",
    ]
    for name, program in [("ftrs", FTRS_PROGRAM), ("fasttext", fasttext_program)]:
        result = run_command(command, *flags, "-output", tmp_path / name, program=program)
        assert (result.returncode, result.stdout) == (0, "")
    for suffix in ("vec", "output"):
        actual, expected = (
            (tmp_path / f"{x}.{suffix}").read_text("utf-8").splitlines()
            for x in ("ftrs", "fasttext")
        )
        assert actual[0] == expected[0]
        assert {(x.split()[0], x.count(" ")) for x in actual} == {
            (x.split()[0], x.count(" ")) for x in expected
        }
    dumps = [
        run_command("dump", tmp_path / x, "args", program=fasttext_program).stdout
        for x in ("ftrs.bin", "fasttext.bin")
    ]
    assert dumps[0] == dumps[1] != ""


def test_train_quantize_and_evaluate_accept_single_and_double_dashes(train, test, tmp_path):
    text = "A title\n" + Path(train).read_text("utf-8")
    result = run_command(
        "supervised",
        "--input",
        "-",
        "--output=m",
        "--word-ngrams",
        2,
        "--thread=1",
        "--verbose",
        0,
        stdin=text,
        cwd=tmp_path,
    )
    assert result.stderr.startswith("Warning: skipped 1 line") and result.stderr.count("\n") == 1
    assert (
        run_command(
            "quantize",
            "-input",
            train,
            "-output",
            "m",
            "-cutoff",
            999,
            "-retrain",
            "-thread",
            1,
            cwd=tmp_path,
        ).returncode
        == 0
    )
    run_command(
        "supervised",
        "-input",
        train,
        "-output",
        "t",
        "-autotune-validation",
        test,
        # All searched options are fixed, so autotune runs exactly one trial.
        *["-lr", 0.5, "-epoch", 2, "-dim", 8, "-loss", "softmax", "-minCount", 1, "-bucket", 0],
        "-autotune-modelsize",
        "50k",
        cwd=tmp_path,
    )
    assert sorted(os.listdir(tmp_path)) == ["m.bin", "m.ftz", "m.vec", "t.ftz", "t.vec"]
    output_fields = run_command(
        "test", tmp_path / "m.ftz", "-", stdin=Path(test).read_text("utf-8")
    ).stdout.split()
    assert output_fields[:3] == ["N", "1000", "P@1"] and float(output_fields[3]) > 0.85
    assert (
        run_command("evaluate", tmp_path / "m.bin", test).stdout
        == f"{ftrs.load_model(tmp_path / 'm.bin').evaluate(test)}\n"
    )
    assert run_command("print-vectors", tmp_path / "m.bin", stdin="a b").stdout.count("\n") == 2


@pytest.mark.parametrize("thread", [1, 5])
def test_predict_writes_one_line_per_input_line_in_order(model, model_path, texts, thread):
    input_lines = ["", "one </s> two", "\r", *texts] * 300
    output_lines = run_command(
        "predict-prob", model_path, "-", "-thread", thread, stdin="\n".join(input_lines)
    ).stdout.splitlines()
    for line, labels, probabilities in zip(output_lines, *model.predict(input_lines), strict=True):
        label, probability = line.split()
        assert_same_probabilities(
            {label: float(probability)}, {labels[0]: probabilities[0]}, "softmax"
        )


def test_predict_flushes_each_line_and_exits_cleanly_on_a_broken_pipe(model, model_path, test):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with subprocess.Popen([*FTRS_PROGRAM, "predict", model_path, "-"], bufsize=0, **pipes) as child:
        for text in ["", "a", model.words[9]]:
            child.stdin.write(f"{text}\n".encode())
            assert child.stdout.readline().decode() == model.predict(text)[0][0] + "\n"
        child.stdout.close()
        child.stdin.write(b"more\n")
        child.stdin.close()
        assert (child.wait(60), child.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    ("command", "expected_prefix"),
    [
        ("tran", "Unknown command: tran. Usage"),
        ("cross-validate -input TRAIN -patience 3", "Unknown argument: -patience"),
        (
            "supervised -input TRAIN -output m -epochs 3",
            "Unknown argument: -epochs; did you mean '-epoch'",
        ),
        ("supervised -input TRAIN -output m -dim", "-dim is missing an argument"),
        ("supervised -input TRAIN -output m -dim x", "-dim must be an integer"),
        ("supervised -input TRAIN -output m -loss x", "Unknown loss: x"),
        ("supervised input", "Provided argument without a dash!"),
        ("supervised -input TRAIN", "Empty input or output path."),
        ("supervised -input gone -output m", "ftrs: gone cannot be opened for training!"),
        (
            "supervised -input TRAIN -output no/m -epoch 999999999",
            "ftrs: no/m.bin cannot be opened for saving!",
        ),
        ("supervised -input TRAIN -output m -lr 1e9 -verbose 0", "ftrs: Encountered NaN."),
        ("predict m.bin -", "ftrs: m.bin has wrong file format!"),
        ("predict MODEL gone", "ftrs: Input file cannot be opened!"),
        ("predict MODEL - 0", "ftrs: k needs to be 1 or higher!"),
        ("test MODEL", "Too few arguments."),
    ],
)
def test_errors_print_one_line_and_preserve_the_existing_model(
    train, model_path, tmp_path, command, expected_prefix
):
    (tmp_path / "m.bin").write_text("old")
    result = run_command(
        *command.replace("TRAIN", train).replace("MODEL", model_path).split(), cwd=tmp_path
    )
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert result.stderr.startswith(expected_prefix)
    assert os.listdir(tmp_path) == ["m.bin"] and (tmp_path / "m.bin").read_text() == "old"


def test_help_and_version_are_printed():
    assert run_command("--version").stdout == f"ftrs {ftrs.__version__}\n"
    assert (
        "predict-prob" in run_command("--help").stdout
        and "-wordNgrams" in run_command("cbow", "-h").stdout
    )
    assert run_command().returncode == 1


def test_commands_do_not_import_numpy(train, model_path, tmp_path):
    code = f"""
import sys
from ftrs.cli import main
for command in ("supervised -input FILE -output m", "quantize -output m", "predict-prob m.ftz FILE",
              "test-label m.bin FILE", "nn m.bin"):
    assert main(command.replace("FILE", {train!r}).split()) == 0
assert "numpy" not in sys.modules
"""
    assert run_python(code, cwd=tmp_path, input="word").returncode == 0


def test_all_input_paths_are_read(tmp_path, capsys):
    paths = [tmp_path / f"{name}.txt" for name in ("a", "b", "c", "empty")]
    for path in paths[:3]:
        path.write_text(f"__label__{path.stem} some words")
    paths[3].touch()
    arguments = [
        "supervised",
        "-input",
        *paths[:2],
        "-output",
        tmp_path / "m",
        "-input",
        *paths[2:],
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        assert main([str(argument) for argument in arguments]) == 0
    assert len(ftrs.load_model(tmp_path / "m.bin").labels) == 3
    assert f"1 of 4 files have no text; the first is {paths[3]}" in capsys.readouterr().err
