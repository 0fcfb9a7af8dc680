"""`hf://` URLs, against a mock of the Hugging Face Hub on loopback."""

import hashlib
import json
import os
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import ftrs
import pytest
from helpers import require_module, run_python, write_lines

# The client reads its environment variables on import, so each test runs it in a subprocess.
LOAD_URLS = """
import json, sys, time, ftrs
time.sleep = lambda seconds: None  # Skips the client's backoff between retries.
def load(url):
    try:
        return ftrs.load_model(url).get_dimension()
    except ftrs.errors.Error as error:
        return f"{type(error).__name__}: {error}"
print(json.dumps([load(url) for url in sys.argv[1:]]))
"""
COMMITS = {"main": "a" * 40, "v1": "b" * 40}
REPOSITORY_ERRORS = {"acme/gated": (403, "GatedRepo"), "acme/outage": (503, "")}


class HubHandler(BaseHTTPRequestHandler):
    """Serves `server.files`, a dict from commit to file name to content, as acme/lid."""

    def do_GET(self):
        path = self.path.partition("?")[0].removeprefix("/api/models")
        owner, name, route, revision, file_name = (*path.split("/", 5)[1:], "", "", "", "")[:5]
        commit = COMMITS.get(revision, revision)
        files = self.server.files.get(commit)
        if (repository := f"{owner}/{name}") != "acme/lid":
            status, code = REPOSITORY_ERRORS.get(repository, (401, "RepoNotFound"))
            self.send_content(status, b"", {"X-Error-Code": code})
        elif files is None:
            self.send_content(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif route == "revision":
            self.send_content(200, json.dumps({"id": repository, "sha": commit}).encode(), {})
        elif route == "tree":
            tree = [dict(type="file", path=x, size=len(files[x]), oid="c" * 40) for x in files]
            self.send_content(200, json.dumps(tree).encode(), {})
        elif file_name not in files:
            self.send_content(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            if self.command == "GET":
                self.server.downloads.append(file_name)
            etag = hashlib.sha256(files[file_name]).hexdigest()
            self.send_content(200, files[file_name], {"X-Repo-Commit": commit, "ETag": etag})

    do_HEAD = do_GET

    def send_content(self, status, content, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(model, tmp_path, monkeypatch):
    require_module("huggingface_hub")
    server = ThreadingHTTPServer(("127.0.0.1", 0), HubHandler)
    server.downloads = []
    server.files = {
        COMMITS["main"]: {"model.bin": model.to_bytes(), "setup.py": b"raise SystemExit"},
        COMMITS["v1"]: {"small/model.bin": model.fold().to_bytes(), "small/setup.py": b"1"},
    }
    for name in [x for x in os.environ if x.startswith("HF_") or x.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server
        server.shutdown()


def load_urls(*urls):
    """Return the dimension of the model at each URL, or the error."""
    result = run_python(LOAD_URLS, *urls)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_timeout_of_decades_is_accepted(hub, monkeypatch):
    # The client waits with that timeout only when it connects to a host name.
    monkeypatch.setenv("HF_ENDPOINT", f"http://localhost:{hub.server_port}")
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1500000000")
    assert load_urls("hf://acme/lid/model.bin") == [20]


def test_a_file_is_downloaded_once_and_loads_without_the_network(hub, monkeypatch):
    main, old = "hf://acme/lid/model.bin", "hf://acme/lid@v1/small/model.bin"
    assert load_urls(main, old, main) == [20, 6, 20]
    assert hub.downloads == ["model.bin", "small/model.bin"]
    # A bound socket that does not listen refuses connections.
    with socket.socket() as unreachable:
        unreachable.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unreachable.getsockname()[1]}")
        dimension, error = load_urls(main, "hf://acme/lid/other.bin")
    assert dimension == 20
    assert error.startswith("FileError") and "the network request failed" in error
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE is set" in load_urls("hf://acme/lid/other.bin")[0]


def test_errors_say_what_is_missing(hub):
    expected = {
        "hf://acme/typo/model.bin": ("MissingFileError", "no repository acme/typo"),
        "hf://acme/lid@v9/model.bin": ("MissingFileError", "no revision 'v9'"),
        "hf://acme/lid/typo.bin": ("MissingFileError", "has no such file"),
        "hf://acme/gated/model.bin": ("FileError", "is gated"),
        "hf://acme/outage/model.bin": ("FileError", "HTTP status 503"),
        "hf://acme/lid": ("OptionError", ".ftz files: model.bin"),
        "hf://acme": ("OptionError", "hf://OWNER/REPOSITORY"),
        "hf://acme/lid/setup.py": ("ModelFileError", "setup.py"),
    }
    for error, (error_type, reason) in zip(load_urls(*expected), expected.values(), strict=True):
        assert error.startswith(f"{error_type}: ") and reason in error


def test_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ftrs.errors.OptionError, match=r"pip install 'ftrs\[hub\]'"):
        ftrs.load_model("hf://acme/lid/model.bin")


def test_a_directory_has_only_the_requested_files(hub):
    code = (
        "from ftrs import _hub; print(_hub.download_directory('hf://acme/lid@v1/small', ['*.bin']))"
    )
    result = run_python(code, check=True)
    assert os.listdir(result.stdout.strip()) == ["model.bin"]


def test_the_command_line_accepts_a_url(hub, model, test):
    code = "import sys, ftrs.cli; sys.exit(ftrs.cli.main())"
    result = run_python(code, "predict", "hf://acme/lid/model.bin", test, "-mmap", check=True)
    lines = Path(test).read_text("utf-8").splitlines()
    assert result.stdout.split() == [model.predict(line)[0][0] for line in lines]


def test_annotate_accepts_a_url_and_resumes(hub, model, texts, tmp_path):
    code = "import sys, ftrs.cli; sys.exit(ftrs.cli.main())"
    source = write_lines(tmp_path / "a.jsonl", [json.dumps({"text": text}) for text in texts])
    output, url = tmp_path / "b.jsonl", "hf://acme/lid/model.bin"
    words = ["annotate", source, "--output", output, "--json"]
    words += ["--model", f"y={url}", "--score", f"q={url}:1"]
    summaries = [json.loads(run_python(code, *words, check=True).stdout) for _ in range(2)]
    assert [x["skipped_files"] for x in summaries] == [0, 1] and hub.downloads == ["model.bin"]
    rows = [json.loads(line) for line in output.read_bytes().splitlines()]
    expected = ftrs.load_model(model.to_bytes())
    assert [[row["y"]] for row in rows] == ftrs.decode_label(expected.predict(texts)[0])
    assert [row["q"] for row in rows] == expected.score(texts, "1").tolist()
