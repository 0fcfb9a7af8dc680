"""A real S3-compatible server on loopback: SeaweedFS, whose program is `weed`."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
from helpers import ROOT, require_dependency, require_module

ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
_PORT_FLAGS = [f"-{x}.port{y}" for x in ("s3", "master", "volume", "filer") for y in ("", ".grpc")]
_STARTUP_TIMEOUT_SECONDS = 120


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [x.getsockname()[1] for x in sockets]


class S3Server:
    """A server that keeps its ports and its data when it is killed and started again."""

    def __init__(self, program, directory):
        self._directory, self._process, self._bucket_numbers = directory, None, itertools.count()
        ports = find_free_ports(len(_PORT_FLAGS))
        identity = {
            "name": "test",
            "credentials": [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}],
            "actions": ["Admin", "Read", "List", "Write"],
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._command = [
            *(program, "-logtostderr", "server", "-s3", "-s3.config=s3.json", f"-dir={directory}"),
            *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"),
            *(f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, ports, strict=True)),
            *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
            # Each bucket takes a volume. A single master needs no election.
            *("-volume.max=2000", "-volume.minFreeSpace=0", "-master.peers=none"),
        ]
        # With these, the client reads no file of the user's and asks no metadata service.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
            "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{ports[0]}",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            # botocore's own retries would make each request to a killed server take a minute.
            "AWS_MAX_ATTEMPTS": "1",
            "no_proxy": "127.0.0.1",
        }

    @property
    def fs(self):
        import s3fs

        return s3fs.S3FileSystem(use_listings_cache=False)

    def start(self):
        """Start the server unless it is running, and wait until it stores an object."""
        if self._process is not None:
            return
        log_path = self._directory / "server.log"
        # By default, each bucket would get seven volumes.
        environment = os.environ | {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        with log_path.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, env=environment, cwd=self._directory, stdout=log, stderr=log
            )
        deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
        while True:
            try:
                self.fs.makedirs("health", exist_ok=True)
                self.fs.pipe_file("health/check", b"x")
                return
            except Exception as error:
                if self._process.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"weed did not start: {error}\n{log_path.read_text()[-3000:]}")
                time.sleep(0.2)

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def create_bucket(self):
        """Return the URL of a new, empty bucket."""
        self.fs.mkdir(name := f"bucket-{next(self._bucket_numbers)}")
        return f"s3://{name}"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    require_module("s3fs")
    program = shutil.which("weed") or shutil.which("weed", path=ROOT / "target/seaweedfs/bin")
    server = S3Server(require_dependency(program, "SeaweedFS"), tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A running `S3Server`, to which the environment directs every client."""
    for name in [x for x in os.environ if x.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    s3_server.start()
    return s3_server
