"""URLs: a real S3-compatible server, a web server that fails on request, and fsspec's memory."""

import gzip
import http.server
import os
import pickle
import socket
import sys
import threading
import traceback

import ftrs
import pytest
from ftrs import _remote
from ftrs._files import format_path, get_file_signature, open_output, parse_path
from ftrs._input.sources import open_streams
from ftrs.cli import main
from helpers import generate_examples, require_module, split_labels
from table_helpers import (
    assert_reads_as,
    create_workbook,
    format_csv,
    format_json_lines,
    format_parquet,
    serialize_workbook,
    train_model,
)

LINES = generate_examples(300)
TEXTS, LABELS = split_labels(LINES)
CONTENT = "".join(line + "\n" for line in LINES).encode()
COLUMNS = {"text_column": "text", "label_column": "y"}
CREDENTIALS, QUERY = "reader:hunter%402", "?X-Amz-Signature=0123abcd%2Fef&page=1"


@pytest.fixture(autouse=True)
def retry_without_delay(monkeypatch):
    require_module("fsspec")
    monkeypatch.setattr(_remote, "_RETRY_DELAYS", (0,) * len(_remote._RETRY_DELAYS))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(params=["s3", "memory"])
def directory(request, tmp_path):
    """An empty directory of an object store, or of a file system with directories."""
    if request.param == "s3":
        return request.getfixturevalue("s3").create_bucket()
    return f"memory://{tmp_path.name}"


def write_file(url, content):
    with open_output(url) as file:
        file.write(content)
    return url


def test_text_is_read_from_urls(directory):
    expected = train_model(LINES)
    url = write_file(f"{directory}/train.txt.gz", gzip.compress(CONTENT))
    assert train_model(url).to_bytes() == expected.to_bytes()
    assert expected.test([url, url]) == expected.test(LINES * 2)
    with pytest.raises(ftrs.MissingFileError, match=f"{directory}/none.txt cannot be opened"):
        train_model([url, f"{directory}/none.txt"])
    with pytest.raises(ftrs.FileError, match="a directory needs text_column="):
        train_model(directory)
    with pytest.raises(ftrs.DataError, match="has no bytes"):
        train_model(write_file(f"{directory}/empty.txt.gz", b""))


def test_command_line_reads_and_writes_urls(directory):
    urls = [write_file(f"{directory}/{x}", f"__label__{x} text".encode()) for x in "ab"]
    assert not main(["supervised", "-input", *urls, "-output", f"{directory}/model"])
    assert ftrs.load_model(f"{directory}/model.bin").labels == ["__label__a", "__label__b"]


def test_directory_of_tables_is_read_like_a_local_one(directory):
    rows = [["text", "y"], *map(list, zip(TEXTS, LABELS, strict=True))]
    files = {
        "a.csv": format_csv(rows[:101]),
        "b 中文/c+d.jsonl.gz": gzip.compress(format_json_lines(rows[:1] + rows[101:201]).encode()),
        "c.xlsx": serialize_workbook(create_workbook(Sheet=rows[:1] + rows[201:300])),
        f"y={LABELS[-1]}/d.parquet": format_parquet({"text": TEXTS[-1:]}),
        "_delta_log/0.json": b"{}",
        ".hidden/e.csv": b"",
        "_SUCCESS": b"",
        "notes.md": b"notes",
    }
    for name, content in files.items():
        write_file(f"{directory}/data/{name}", content)
    write_file(f"{directory}/data-other/f.csv", b"no,columns\n")
    with pytest.warns(ftrs.DataWarning, match=r"skipped 2 .*data/_delta_log, .*data/notes.md"):
        assert_reads_as(f"{directory}/data/", TEXTS, LABELS, **COLUMNS)


@pytest.mark.parametrize(
    ("source", "labels"), [("directory", ["ham", "spam"]), ("filename", ["a", "b"])]
)
def test_labels_come_from_urls(directory, source, labels):
    write_file(f"{directory}/ham/a.txt", b"hello")
    write_file(f"{directory}/spam/b.txt", b"buy")
    assert_reads_as(directory, ["hello", "buy"], labels, label_from_path=source)


def test_downloads_do_not_accumulate(directory, tmp_path, monkeypatch):
    for index in range(4):
        write_file(f"{directory}/{index}.parquet", format_parquet({"text": ["a"], "y": [index]}))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    streams = open_streams(directory, table=COLUMNS)
    assert [len(os.listdir(tmp_path)) for stream in streams for _ in stream.parts] == [1] * 4
    assert not os.listdir(tmp_path)


def test_output_appears_only_when_it_is_complete(directory):
    path = parse_path(write_file(f"{directory}/a/b.bin", b"old"))
    signature = get_file_signature(path)
    with pytest.raises(KeyboardInterrupt), open_output(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert (path.read_bytes(), get_file_signature(path)) == (b"old", signature)
    write_file(path, b"new")
    assert path.read_bytes() == b"new"
    assert get_file_signature(path) != signature
    assert parse_path(directory).list_files() == [path]
    path.unlink()
    path.unlink(missing_ok=True)
    assert not path.exists()


def test_killed_server_is_an_error_and_not_a_missing_file(s3, monkeypatch):
    monkeypatch.setattr(_remote, "_REQUEST_BYTES", 5 << 20)
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    content = os.urandom(11 << 20)
    path = parse_path(write_file(f"{s3.create_bucket()}/a.bin", content))
    chunks = path.read_chunks()
    first = next(chunks)
    s3.kill()
    for request in (path.exists, path.parent.list_files, lambda: write_file(path, b"new")):
        with pytest.raises(ftrs.FileError, match="after 4 attempts"):
            request()
    # The server returns during the first delay.
    monkeypatch.setattr(_remote, "sleep", lambda _: s3.start())
    assert first + b"".join(chunks) == content


def test_object_that_changes_while_it_is_read_is_an_error(s3, monkeypatch):
    monkeypatch.setattr(_remote, "_REQUEST_BYTES", 4)
    chunks = parse_path(url := write_file(f"{s3.create_bucket()}/a", b"old old")).read_chunks()
    assert next(chunks) == b"old "
    write_file(url, b"new new")
    with pytest.raises(ftrs.FileError, match="changed while it was being read"):
        list(chunks)


def test_presigned_url_is_read(s3):
    url = write_file(f"{s3.create_bucket()}/a b.csv", b"text,y\nhello,ham\nbuy,spam\n")
    signer = type(s3.fs)(config_kwargs={"signature_version": "s3v4"})
    assert_reads_as(signer.url(url), ["hello", "buy"], ["ham", "spam"], **COLUMNS)


class FlakyHandler(http.server.BaseHTTPRequestHandler):
    """Serves `CONTENT` with no ranges. Each of the server's `failures` spoils one GET request."""

    def do_HEAD(self, failure=None):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        failure = self.server.status or failure
        self.send_response(failure if isinstance(failure, int) else 200)
        self.send_header("Content-Length", len(CONTENT))
        self.send_header("Location", "/target?token=redirect-secret")
        self.end_headers()

    def do_GET(self):
        failure = next(self.server.failures, None)
        self.do_HEAD(failure)
        self.wfile.write(CONTENT[: len(CONTENT) // 2 if failure == "truncate" else None])

    def log_message(self, *_):
        pass


@pytest.fixture
def web_server():
    require_module("aiohttp")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), FlakyHandler) as server:
        server.requests, server.failures, server.status = [], iter(()), None
        server.url = f"http://{CREDENTIALS}@127.0.0.1:{server.server_port}/train.txt{QUERY}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_failed_download_is_resumed(web_server):
    web_server.failures = iter([503, "truncate", 429])
    assert train_model(web_server.url).to_bytes() == train_model(LINES).to_bytes()
    assert next(web_server.failures, None) is None
    assert {x[1:] for x in web_server.requests} == {
        (f"/train.txt{QUERY}", "Basic cmVhZGVyOmh1bnRlckAy")
    }


def assert_has_no_credentials(error):
    """Also check the exceptions that a traceback would not show."""
    while error is not None:
        text = repr(error) + "".join(traceback.format_exception_only(error))
        assert not any(x in text for x in ("reader", "hunter", "0123abcd", "redirect-secret"))
        error = error.__cause__ or error.__context__


@pytest.mark.parametrize(
    ("status", "message"),
    [(403, "opened: .*403"), (404, "no such file"), (500, "after 4 attempts"), (302, "Redirects")],
)
def test_http_error_has_no_credentials(web_server, status, message, caplog):
    web_server.status = status
    with pytest.raises(ftrs.FileError, match=rf"/train\.txt cannot be.*{message}") as caught:
        train_model(web_server.url)
    assert_has_no_credentials(caught.value)
    assert not caplog.text
    assert isinstance(caught.value, FileNotFoundError) == (status == 404)
    assert status not in (403, 404) or len(web_server.requests) == 2


def test_model_file_has_no_credentials():
    url = write_file(f"memory://{CREDENTIALS}@vectors/a.vec", b"1 2\nword 1 0\n")
    model = train_model(LINES, pretrained_vectors=url, dim=2)
    assert model.options["pretrained_vectors"] == "memory://vectors/a.vec"
    assert b"hunter" not in model.to_bytes()


def test_other_errors_have_no_credentials(s3, web_server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        sources = [
            f"http://{CREDENTIALS}@127.0.0.1:{closed.getsockname()[1]}/a.csv{QUERY}",
            f"s3://{CREDENTIALS}@bucket/a.csv",
            f"{s3.create_bucket()}/a.csv{QUERY}",
            f"unknown://{CREDENTIALS}@127.0.0.1/a.csv{QUERY}",
            f"simplecache::{web_server.url}",
            f"zip://a.csv::{web_server.url}",
            f"file://{CREDENTIALS}@127.0.0.1/a.csv",
            # This one is read, and lacks the columns.
            web_server.url,
        ]
        for source in sources:
            with pytest.raises(ftrs.Error) as caught:
                train_model(source, **COLUMNS)
            assert_has_no_credentials(caught.value)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://user:pass@host:80/a@b//c?sig=1", "https://host:80/a@b//c"),
        ("https://token@host/a", "https://host/a"),
        ("sftp://user:p@ss@host/a", "sftp://host/a"),
        ("s3://key:sec/ret@bucket/a", "s3://bucket/a"),
        ("http://[::1]:80/a@b?sig=1", "http://[::1]:80/a@b"),
        ("abfs://data@x.dfs.core.windows.net/a?sig=1", "abfs://data@x.dfs.core.windows.net/a"),
    ],
)
def test_url_is_shown_without_credentials(url, expected):
    path = pickle.loads(pickle.dumps(parse_path(url)))
    assert [format_path(url), format_path(path), str(path)] == [expected] * 3
    assert repr(path) == f"RemotePath({expected!r})"


def test_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    with pytest.raises(ftrs.FileError, match=r"(?i)install gcsfs"):
        train_model("gs://bucket/a.txt")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ftrs.FileError, match=r"pip install 'ftrs\[remote\]'"):
        train_model("s3://bucket/a.txt")


def test_web_addresses_in_a_list_are_texts(web_server):
    url = f"http://127.0.0.1:{web_server.server_port}/page"
    model = ftrs.train_unsupervised([url] * 9, min_count=1, maxn=0, dim=4, thread=1, verbose=0)
    assert url in model.words
    assert not web_server.requests


def test_http_is_read_only(web_server):
    with pytest.raises(ftrs.FileError, match="HTTP is read-only"):
        write_file(web_server.url, b"")


def test_file_url_is_a_local_path(tmp_path):
    path = tmp_path / "a b.txt"
    write_file(path.as_uri(), CONTENT)
    assert path.read_bytes() == CONTENT
