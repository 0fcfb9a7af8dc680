"""`ftrs serve` reloads replaced models, and finishes its requests on SIGTERM."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import ftrs
import numpy as np
import pytest
from helpers import wait_until
from server_helpers import read_response, run_server


@pytest.fixture(scope="module")
def model_bytes():
    """Two model files, which predict the labels "old" and "new" for the text "a"."""
    options = dict(lr=1.0, dim=4, epoch=50, thread=1, verbose=0)
    return {
        label: ftrs.train_supervised(
            ["a", "b"] * 5, labels=[label, "other"] * 5, **options
        ).to_bytes()
        for label in ("old", "new")
    }


def predict_label(server):
    return server.call_model("m", "predict", ["a"])[0]["labels"][0]


def replace_by_renaming(path, contents):
    path.with_suffix(".tmp").write_bytes(contents)
    path.with_suffix(".tmp").replace(path)


def replace_in_place(path, contents):
    path.write_bytes(contents)


def replace_symlink(path, contents):
    target = path.with_name(f"version-{len(list(path.parent.iterdir()))}")
    target.write_bytes(contents)
    path.with_suffix(".tmp").symlink_to(target)
    path.with_suffix(".tmp").replace(path)


@pytest.mark.parametrize("replace_file", [replace_by_renaming, replace_in_place, replace_symlink])
def test_reload_drops_no_request(model_bytes, tmp_path, replace_file):
    path, is_finished = tmp_path / "model.bin", threading.Event()
    replace_file(path, model_bytes["old"])

    def collect_labels():
        labels = set()
        while not is_finished.wait(0.002):
            labels.add(predict_label(server))
        return labels

    with run_server(f"m={path}") as server, ThreadPoolExecutor() as executor:
        future = executor.submit(collect_labels)
        try:
            for label in ("new", "old"):
                replace_file(path, model_bytes[label])
                wait_until(lambda label=label: predict_label(server) == label)
        finally:
            is_finished.set()
        assert future.result() == {"old", "new"}
        assert server.send_request("GET", "/v1/models").parse_json()["models"][0]["version"] == 3


def test_invalid_replacement_is_logged_and_the_old_model_stays(model_bytes, vectors, tmp_path):
    path = tmp_path / "model.bin"
    path.write_bytes(model_bytes["old"])
    model = ftrs.load_model(model_bytes["new"])
    input_bytes = model.get_input_matrix().tobytes()
    nan_bytes = np.full(len(input_bytes) // 4, np.nan, np.float32).tobytes()
    replacements = [
        b"",
        b"not a model",
        model_bytes["new"][:-10],
        model_bytes["new"][: len(model_bytes["new"]) // 4],
        model_bytes["new"].replace(input_bytes, nan_bytes),
        vectors.to_bytes(),
        None,
    ]
    with run_server(f"m={path}") as server:
        for count, contents in enumerate(replacements, 1):
            if contents is None:
                path.unlink()
            else:
                replace_by_renaming(path, contents)
            wait_until(lambda count=count: server.read_log().count("\n") == count)
            assert server.read_log().count("Cannot reload m") == count
            assert predict_label(server) == "old"
        replace_by_renaming(path, model_bytes["new"])
        wait_until(lambda: "Reloaded m" in server.read_log())
        assert predict_label(server) == "new"
        metrics = server.send_request("GET", "/metrics").body.decode().splitlines()
    assert f'ftrs_reload_failures_total{{model="m"}} {len(replacements)}' in metrics
    assert 'ftrs_reloads_total{model="m"} 1' in metrics


def test_sigterm_finishes_the_request_in_flight(model_path):
    body = json.dumps({"texts": ["some text " * 100] * 1000}).encode()
    head = b"POST /v1/models/m/predict HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
    with (
        run_server(f"m={model_path}", "--timeout", 600) as server,
        server.connect() as idle_client,
        server.connect() as client,
    ):
        client.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body))
        assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        server.process.terminate()
        assert idle_client.recv(1) == b""
        assert server.process.poll() is None
        client.sendall(body)
        response = read_response(client)
        assert len(response.parse_json()["predictions"]) == 1000
        assert response.headers["connection"] == "close"
