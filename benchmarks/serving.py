"""Loads `ftrs serve` with wrk on loopback, which shares the machine's cores with the server.

`throughput` compares it with FastAPI, uvicorn (uvloop, httptools, one worker per core) and a fork
of fastText, on the same model file. `soak` sends a million requests during twenty reloads.
"""

import argparse
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import ftrs
import psutil
from harness import Metrics, create_parser
from measure import MODULES
from peers import BENCHMARK_DIRECTORY, FASTTEXT_AND_FORKS, ensure_environment

PREDICT_PATH = "/v1/models/m/predict"
BATCH_SIZES = (1, 100)
RELOAD_COUNT = 20
TIMEOUT_SECONDS = 600


class Server(NamedTuple):
    process: psutil.Process
    port: int

    def fetch(self, path: str, body: str | None = None) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as connection:
            headers = {"Content-Type": "application/json"}
            connection.request("POST" if body else "GET", path, body, headers)
            return connection.getresponse().read().decode()

    def is_ready(self) -> bool:
        with suppress(ConnectionError):
            return "predictions" in self.fetch(PREDICT_PATH, '{"texts": ["a"]}')
        return False

    def get_cpu_seconds(self) -> float:
        return sum(sum(x.cpu_times()[:2]) for x in [self.process, *self.process.children()])

    def get_metric(self, name: str) -> int:
        lines = self.fetch("/metrics").splitlines()
        return sum(int(line.split()[-1]) for line in lines if line.startswith(name))

    def wait_for_metric(self, name: str, value: int) -> None:
        wait_until(lambda: self.get_metric(name) >= value)


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.02)


@contextmanager
def run_server(library: str, model_path: Path) -> Iterator[Server]:
    if library == "ftrs":
        command = [sys.executable, "-m", "ftrs", "serve", f"m={model_path}"]
    else:
        python = ensure_environment(library) or sys.exit(1)
        subprocess.run(
            [python, "-m", "pip", "install", "-q", "fastapi", "uvicorn[standard]"], check=True
        )
        command = [python, "-m", "uvicorn", "serving_peer:app", f"--app-dir={BENCHMARK_DIRECTORY}"]
        command += ["--loop=uvloop", "--http=httptools", "--no-access-log", "--log-level=error"]
        command += [f"--workers={os.process_cpu_count()}"]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "MODEL_PATH": str(model_path),
        "FASTTEXT_MODULE": MODULES.get(library, library),
    }
    with subprocess.Popen(
        [*command, "--port", str(port)], env=environment, stdout=subprocess.DEVNULL
    ) as process:
        try:
            server = Server(psutil.Process(process.pid), port)
            wait_until(lambda: process.poll() is not None or server.is_ready())
            if process.returncode is not None:
                sys.exit(f"the server of {library} did not start")
            yield server
        finally:
            process.terminate()


def write_bodies(path: Path, data_directory: Path, batch_size: int) -> Path:
    """Write one request body per line, with 2,000 texts from the whole test set."""
    lines = (data_directory / "test.txt").read_text("utf-8").removesuffix("\n").split("\n")
    texts = [lines[i * len(lines) // 2000].partition(" ")[2] for i in range(2000)]
    batches = (texts[start : start + batch_size] for start in range(0, len(texts), batch_size))
    bodies = (json.dumps({"texts": batch}, ensure_ascii=False) for batch in batches)
    path.write_text("\n".join(bodies), "utf-8")
    return path


def start_wrk(
    server: Server, bodies_path: Path, seconds: int, connections: int
) -> subprocess.Popen[str]:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "10"]
    command += ["-s", str(BENCHMARK_DIRECTORY / "serving.lua")]
    command += [f"http://127.0.0.1:{server.port}{PREDICT_PATH}", "--", str(bodies_path)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def read_summary(wrk: subprocess.Popen[str]) -> Any:
    return json.loads(wrk.communicate()[0].splitlines()[-1])


def train_default_model(data: Path, directory: Path) -> Path:
    model = ftrs.train_supervised(data / "banking77/train.txt", verbose=0)
    model.save_model(directory / "default.bin")
    return directory / "default.bin"


def measure_load(server: Server, bodies_path: Path, args: argparse.Namespace) -> Metrics:
    read_summary(start_wrk(server, bodies_path, 1, args.connections))
    cpu_start = server.get_cpu_seconds()
    summary = read_summary(start_wrk(server, bodies_path, args.seconds, args.connections))
    return {
        "requests/s": summary["requests"] / summary["seconds"],
        "CPU µs/request": 1e6 * (server.get_cpu_seconds() - cpu_start) / summary["requests"],
        **{name: summary[name] for name in ("p50_ms", "p99_ms", "errors")},
    }


def measure_throughput(args: argparse.Namespace, directory: Path) -> None:
    workloads = {
        "lid.176": (args.data / "models/lid.176.ftz", args.data / "langid"),
        "default": (train_default_model(args.data, directory), args.data / "banking77"),
    }
    for name, (model_path, data_directory) in workloads.items():
        peer_rates: dict[int, float] = {}
        for library in (args.peer, "ftrs"):
            with run_server(library, model_path) as server:
                for batch_size in BATCH_SIZES:
                    bodies_path = write_bodies(directory / "bodies", data_directory, batch_size)
                    metrics = measure_load(server, bodies_path, args)
                    rate = metrics["requests/s"]
                    metrics["ratio"] = rate / peer_rates.setdefault(batch_size, rate)
                    fields = (f"{key}: {value:,.2f} " for key, value in metrics.items())
                    print(f"{name}, {batch_size:3} text(s), {library:14}", *fields, flush=True)


def run_soak_test(args: argparse.Namespace, directory: Path) -> None:
    sources = [train_default_model(args.data, directory), args.data / "models/lid.176.ftz"]
    model_path = Path(shutil.copy(sources[0], directory / "served.bin"))
    bodies_path = write_bodies(directory / "bodies", args.data / "banking77", 1)
    reload_seconds, megabytes = [], []
    with run_server("ftrs", model_path) as server:
        wrk = start_wrk(server, bodies_path, TIMEOUT_SECONDS, args.connections)
        try:
            for count in range(1, RELOAD_COUNT + 1):
                Path(shutil.copy(sources[count % 2], directory / "next.bin")).replace(model_path)
                start = time.monotonic()
                server.wait_for_metric("ftrs_reloads_total", count)
                reload_seconds.append(time.monotonic() - start)
                server.wait_for_metric("ftrs_texts_total", args.requests * count // RELOAD_COUNT)
                megabytes.append(server.process.memory_info().rss / 2**20)
        finally:
            wrk.send_signal(signal.SIGINT)
        summary = read_summary(wrk)
    print(f"{summary['requests']:,} requests, {summary['errors']} errors, {RELOAD_COUNT} reloads")
    print(f"slowest reload: {max(reload_seconds):.2f} s")
    print("resident MB with lid.176:", *(f"{x:.1f}" for x in megabytes[::2]))
    print("resident MB with the default model:", *(f"{x:.1f}" for x in megabytes[1::2]))
    sys.exit(summary["errors"] > 0)


def main() -> None:
    studies = {"throughput": measure_throughput, "soak": run_soak_test}
    parser = create_parser(__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--peer", choices=FASTTEXT_AND_FORKS, default="fasttext-new")
    parser.add_argument("--seconds", type=int, default=4, help="duration of each measurement")
    parser.add_argument("--connections", type=int, default=64)
    parser.add_argument("--requests", type=int, default=1_000_000, help="size of the soak test")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        studies[args.study](args, Path(directory))


if __name__ == "__main__":
    main()
