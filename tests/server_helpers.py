"""Runs `ftrs serve` on a free loopback port, and sends requests to it."""

import http.client
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

TIMEOUT_SECONDS = 60
SERVE_COMMAND = [sys.executable, "-m", "ftrs", "serve"]


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def parse_json(self):
        assert self.headers["content-type"] == "application/json"
        return json.loads(self.body)


def read_response(client):
    """Read one response from the socket `client`."""
    with closing(http.client.HTTPResponse(client)) as response:
        response.begin()
        return Response(response.status, response.headers, response.read())


class Server:
    def __init__(self, process, port, log_path):
        self.process, self.port, self.log_path = process, port, log_path
        self.url = f"http://127.0.0.1:{port}"

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), TIMEOUT_SECONDS)

    def send_request(self, method, path, body=None, headers=None):
        """Send `body` on a new connection. A dict is sent as JSON."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, TIMEOUT_SECONDS)
        with closing(connection):
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())

    def call_model(self, name, operation, texts, **fields):
        """Return the list of results, one for each of `texts`."""
        path = f"/v1/models/{name}/{operation}"
        response = self.send_request("POST", path, {"texts": texts, **fields})
        assert response.status == 200, response.body
        (results,) = response.parse_json().values()
        return results

    def read_log(self):
        return self.log_path.read_text("utf-8")


def create_environment(token=None):
    environment = {name: value for name, value in os.environ.items() if name != "FTRS_TOKEN"}
    return environment if token is None else environment | {"FTRS_TOKEN": token}


@contextmanager
def run_server(*arguments, token=None):
    """Run `ftrs serve` with `arguments`, and check that SIGTERM ends it with status 0."""
    command = [*SERVE_COMMAND, *map(str, arguments), "--port", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=log, text=True, env=create_environment(token)
        ) as process,
    ):
        try:
            line, log_path = process.stdout.readline(), Path(log.name)
            assert line.startswith("Listening on http://"), log_path.read_text("utf-8")
            yield Server(process, int(line.rpartition(":")[2]), log_path)
            process.terminate()
            assert process.wait(TIMEOUT_SECONDS) == 0, log_path.read_text("utf-8")
        finally:
            process.kill()
