"""Pathological tables are read or rejected within a limit on memory and processor time."""

import gzip
import io

import ftrs
import pyarrow as pa
import pytest
from helpers import run_python
from openpyxl.styles import Font
from table_helpers import create_workbook, serialize_workbook, train_model

# The limits are far above linear cost, and far below quadratic cost at these sizes.
RUN_WITH_LIMITS = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from ftrs.cli import main
sys.exit(main(sys.argv[1:]))
"""


def format_styled_workbook():
    book = create_workbook(Data=[["text", "label"], *[["a", "b"], ["c", "d"]] * 500])
    for row in range(1, 1001):
        book["Data"].cell(row, 16_384).font = Font(bold=True)
    return serialize_workbook(book)


# The file's name and content, and the error from training and from annotate, if any.
CASES = {
    "stray quotes in tsv": ("a.tsv", lambda: b"text\tlabel\n" + b'a"\t"b\n' * 200_000, "", ""),
    "stray quotes in csv": (
        "a.csv",
        lambda: b"text,label\n" + b'a","b\n' * 200_000,
        *["line 2 of"] * 2,
    ),
    "styled last column": ("a.xlsx", format_styled_workbook, "", ""),
    "wide header": (
        "a.csv",
        lambda: b"text,label" + b",x" * 16_000 + b"\n" + b"a,b\n" * 50_000,
        "",
        "the limit is 1000 omitted cells",
    ),
    "too many columns": ("a.csv", lambda: b"text,label" + b"," * 200_000, *["100,000 columns"] * 2),
    "unclosed quote": (
        "a.csv.gz",
        lambda: gzip.compress(b'text,label\n"') + gzip.compress(b"a,b\n" * 2_000_000) * 100,
        *["quote is not closed"] * 2,
    ),
    "huge json array": (
        "a.json.gz",
        lambda: gzip.compress(b"[") + gzip.compress(b'{"text": "a"},' * 1_000_000) * 100,
        *["over the limit of 256 MB"] * 2,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_pathological_table_is_read_or_rejected_within_limits(case, model_path, tmp_path):
    name, generate, *messages = CASES[case]
    (tmp_path / name).write_bytes(generate())
    commands = (
        f"supervised -input {name} -output m --label-column label -epoch 1 -lr 0.1 -thread 2",
        f"annotate {name} --output out --model y={model_path} -thread 2",
    )
    for command, message in zip(commands, messages, strict=True):
        result = run_python(RUN_WITH_LIMITS, *command.split(), cwd=tmp_path)
        assert (result.returncode, message in result.stderr) == (int(bool(message)), True), (
            result.stderr
        )
        assert "Traceback" not in result.stderr


def test_skipping_stray_quotes_takes_linear_time(tmp_path):
    (tmp_path / "a.csv").write_bytes(b"text,label\nfine,a\n" + b'a","b\n' * 200_000)
    command = "supervised -input a.csv -output m --label-column label --skip-malformed"
    assert (
        "skipped 200,000 malformed"
        in run_python(RUN_WITH_LIMITS, *command.split(), cwd=tmp_path).stderr
    )


def test_deeply_nested_label_is_an_error():
    nested_json, nested = b"[" * 1_000_000 + b"]" * 1_000_000, "a"
    for data in (b'{"text": "a", "y": %s}\n' % nested_json, b"text,y\na,%s\n" % nested_json):
        with pytest.raises(ftrs.DataError, match="nested too deeply"):
            train_model(io.BytesIO(data), label_column="y")
    for _ in range(1_000_000):
        nested = (nested,)
    with pytest.raises(ftrs.DataError, match="the labels are lists"):
        train_model(["a"], labels=[nested])


def test_consumed_arrow_capsule_is_an_error(model):
    class SingleUseArray:
        capsules = pa.array(["a"]).__arrow_c_array__()

        def __arrow_c_array__(self, requested_schema=None):
            return self.capsules

    assert model.predict_proba(SingleUseArray()).shape[0] == 1
    with pytest.raises(ftrs.DataError, match="already consumed"):
        model.predict_proba(SingleUseArray())
