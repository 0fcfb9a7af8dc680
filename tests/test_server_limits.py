"""`ftrs serve` rejects invalid, oversized, slow and unauthorized requests, and invalid flags."""

import json
import select
import socket
import subprocess

import pytest
from helpers import wait_until
from server_helpers import (
    SERVE_COMMAND,
    TIMEOUT_SECONDS,
    create_environment,
    read_response,
    run_server,
)

PREDICT = "/v1/models/m/predict"
REQUEST_HEAD = f"POST {PREDICT} HTTP/1.1\r\nHost: localhost\r\n".encode()
MAX_BODY_BYTES = 200_000


@pytest.fixture(scope="module")
def server(model_path):
    limits = ["--max-body-bytes", MAX_BODY_BYTES, "--max-batch-size", 3, "--max-k", 4]
    with run_server(f"m={model_path}", *limits, "--allow-host", "ftrs.test") as server:
        yield server
        assert server.call_model("m", "predict", ["a confidential text"])
        assert server.read_log() == ""


@pytest.fixture(scope="module")
def short_timeout_server(model_path):
    with run_server(f"m={model_path}", "--timeout", 0.5, "--max-batch-size", 100_000) as server:
        yield server


def assert_error(response, status, message_part):
    assert response.status == status
    assert message_part in response.parse_json()["error"]


def format_request(body):
    encoded = json.dumps(body).encode()
    return REQUEST_HEAD + b"Content-Length: %d\r\n\r\n" % len(encoded) + encoded


@pytest.mark.parametrize(
    ("body", "status", "message_part"),
    [
        ("", 400, "JSON object"),
        ('[["a"]]', 400, "JSON object"),
        ('{"texts": ["a"', 400, "line 1 column 14"),
        ('{"texts": []} x', 400, "trailing"),
        ('{"texts": ["中文"]}'.encode("gbk"), 400, "not UTF-8"),
        ('{"texts": [], "threshold": NaN}', 400, "not valid JSON"),
        ('{"texts": [], "threshold": ' + "[" * 10_000, 400, "recursion limit"),
        ({}, 422, "missing field `texts`"),
        ({"text": "a"}, 422, "unknown field `text`"),
        ({"texts": "a"}, 422, "expected a sequence"),
        ({"texts": [None]}, 422, "expected a string"),
        ({"texts": [[97]]}, 422, "expected a string"),
        ({"texts": [], "k": 0}, 422, "k needs to be 1 or higher"),
        ({"texts": [], "k": 1.5}, 422, "k must be an integer"),
        ({"texts": [], "k": 5}, 422, "--max-k"),
        ({"texts": [], "k": -1}, 422, "--max-k"),
        ({"texts": [], "threshold": "high"}, 422, "threshold must be a number"),
        ({"texts": [], "threshold": {"spam": 0.5}}, 422, "'spam' is not one of"),
        ({"texts": [], "only": ["spam"]}, 422, "'spam' is not one of"),
        ({"texts": [], "only": []}, 422, "at least one"),
        ({"texts": ["a"] * 4}, 422, "--max-batch-size"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_body_is_rejected(server, body, status, message_part):
    assert_error(server.send_request("POST", PREDICT, body), status, message_part)


def test_request_at_every_limit_is_accepted(server):
    body = json.dumps({"texts": ["a"] * 3, "k": 4}).ljust(MAX_BODY_BYTES)
    assert server.send_request("POST", PREDICT, body).status == 200


@pytest.mark.parametrize("size", [MAX_BODY_BYTES + 1, 20_000_000])
@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_is_rejected(server, size, is_chunked):
    body = iter([b" " * size]) if is_chunked else b" " * size
    assert_error(server.send_request("POST", PREDICT, body), 413, "--max-body-bytes")


def test_explain_has_a_lower_size_limit(server):
    response = server.send_request("POST", "/v1/models/m/explain", {"texts": ["a" * 50_001] * 2})
    assert_error(response, 413, "at most 100000 bytes")


@pytest.mark.parametrize(
    ("message", "status"),
    [
        (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        (REQUEST_HEAD + b"Content-Length: -1\r\n\r\n", 400),
        (REQUEST_HEAD + b"Content-Length: 99999999999999\r\n\r\n", 413),
        (REQUEST_HEAD + b"Content-Length: 10\r\n\r\n{}", 400),
        (REQUEST_HEAD + b"Transfer-Encoding: chunked\r\n\r\nxyz\r\n", 400),
        (REQUEST_HEAD + b"Cookie: " + b"x" * 40_000 + b"\r\n\r\n", 431),
        (format_request({"texts": ["a"]}), 200),
    ],
    ids=range(7),
)
def test_raw_message_gets_its_status(server, message, status):
    with server.connect() as client:
        client.sendall(message)
        client.shutdown(socket.SHUT_WR)
        assert read_response(client).status == status


def test_unknown_routes_and_methods_are_rejected(server, model_path):
    for path in ("/v1/models/x/predict", f"/v1/models/{model_path}/predict", "/../Cargo.toml"):
        assert_error(server.send_request("POST", path, {"texts": []}), 404, "one of: m")
    response = server.send_request("GET", PREDICT)
    assert_error(response, 405, "POST")
    assert response.headers["allow"] == "POST"
    assert server.send_request("HEAD", "/healthz").status == 200


@pytest.mark.parametrize(
    ("partial_request", "part"),
    [(REQUEST_HEAD, "headers"), (REQUEST_HEAD + b"Content-Length: 1000\r\n\r\n", "body")],
    ids=["headers", "body"],
)
def test_slow_request_times_out(short_timeout_server, partial_request, part):
    with short_timeout_server.connect() as client:
        client.sendall(partial_request)
        # Each byte arrives within the timeout, but the whole request does not.
        for _ in range(500):
            if select.select([client], [], [], 0.1)[0]:
                break
            client.sendall(b"x")
        else:
            pytest.fail("the server sent no response while the request was arriving")
        assert_error(read_response(client), 408, f"{part} did not arrive within 0.5 s")


def test_idle_connection_is_closed(short_timeout_server):
    with short_timeout_server.connect() as client:
        assert client.recv(1) == b""


def test_client_that_does_not_read_is_disconnected(short_timeout_server):
    def has_one_connection():
        return (
            b"\nftrs_connections 1\n" in short_timeout_server.send_request("GET", "/metrics").body
        )

    with short_timeout_server.connect() as client:
        client.sendall(format_request({"texts": ["a"] * 100_000, "k": -1}) * 2)
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_until(has_one_connection)


def test_connection_over_the_limit_is_rejected(model_path):
    with run_server(f"m={model_path}", "--max-connections", 2) as server:
        with server.connect(), server.connect():
            assert_error(server.send_request("GET", "/healthz"), 503, "--max-connections")
        wait_until(lambda: server.send_request("GET", "/healthz").status == 200)


def test_large_requests_do_not_block_small_ones(model_path):
    arguments = [f"m={model_path}", "--thread", 1, "--max-body-bytes", 50_000_000]
    with run_server(*arguments) as server, server.connect() as client:
        client.sendall(format_request({"texts": ["abcdefgh " * 5000] * 1000}))
        # If the large request held the only thread, only a few of these would precede its response.
        for _ in range(20):
            assert server.call_model("m", "predict", ["a"])
            assert server.send_request("GET", "/healthz").status == 200
        assert not select.select([client], [], [], 0)[0]
        assert read_response(client).status == 200


@pytest.mark.parametrize("host", ["LocalHost", "localhost:1", "127.0.0.1", "[::1]:80", "ftrs.test"])
def test_local_host_header_is_accepted(server, host):
    assert server.send_request("GET", "/v1/models", headers={"Host": host}).status == 200


@pytest.mark.parametrize("host", ["other.test", "localhost.test:80", "127.0.0.1.test", "é", ""])
def test_other_host_header_is_rejected(server, host):
    assert_error(server.send_request("GET", "/", headers={"Host": host}), 403, "--allow-host")


def test_token_is_required_except_for_the_page_and_the_health_check(model_path):
    with run_server(f"m={model_path}", token="secret\n") as server:
        for method, path in [("POST", PREDICT), ("GET", "/metrics"), ("GET", "/v1/models")]:
            for value in ("", "secret", "Bearer secre", "Bearer secrets", "Basic secret"):
                response = server.send_request(method, path, headers={"Authorization": value})
                assert_error(response, 401, "Bearer")
            headers = {"Authorization": "bearer secret"}
            assert server.send_request(method, path, {"texts": []}, headers).status == 200
        assert [server.send_request("GET", path).status for path in ("/", "/healthz")] == [200, 200]


def run_failing_server(*arguments, token=None):
    command, environment = [*SERVE_COMMAND, *arguments], create_environment(token)
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert (result.returncode, result.stdout) == (1, "") and "Traceback" not in result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("arguments", "message_part"),
    [
        ("m={} --host 0.0.0.0", "FTRS_TOKEN"),
        ("{}", "NAME=PATH"),
        ("m={0} m={0}", "NAME=PATH"),
        ("a/b={}", "model name 'a/b'"),
        ("m={}.missing", "cannot be opened"),
        ("m={} --port 65536", "--port"),
        ("m={} --timeout nan", "--timeout"),
        ("m={} --max-k 0", "--max-k"),
    ],
)
def test_invalid_arguments_are_rejected(model_path, arguments, message_part):
    words = [word.format(model_path) for word in arguments.split()]
    assert message_part in run_failing_server("--port", "0", *words)


def test_empty_token_is_rejected(model_path):
    assert "FTRS_TOKEN" in run_failing_server(f"m={model_path}", "--port", "0", token="")


def test_port_in_use_is_reported(server, model_path):
    message = run_failing_server(f"m={model_path}", "--port", str(server.port))
    assert f"cannot listen on 127.0.0.1, port {server.port}" in message


@pytest.mark.parametrize(("flags", "token"), [([], "secret"), (["--allow-unauthenticated"], None)])
def test_token_or_flag_permits_another_address(server, model_path, flags, token):
    # The port is in use, so the server passes its check without listening beyond loopback.
    arguments = [f"m={model_path}", "--host", "0.0.0.0", "--port", str(server.port), *flags]
    assert "cannot listen on 0.0.0.0" in run_failing_server(*arguments, token=token)
