"""Timers, memory readings and the command line of studies. Peers import this without ftrs."""

import argparse
import multiprocessing
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Metrics = dict[str, float]
Rows = Iterator[tuple[str, Metrics]]


def time_call(call: Callable[[], Any]) -> tuple[Any, float]:
    """Return the value of `call` and its wall-clock time in seconds."""
    start = time.perf_counter()
    value = call()
    return value, time.perf_counter() - start


def time_fastest_run(call: Callable[[], Any], run_count: int = 3) -> float:
    return min(time_call(call)[1] for _ in range(run_count))


def _read_megabytes(path: str, field: str) -> float:
    return int(Path(path).read_text().split(f"{field}:")[1].split()[0]) / 1024


def get_peak_memory() -> float:
    """Return this process's peak resident set size, in megabytes."""
    return _read_megabytes("/proc/self/status", "VmHWM")


def get_proportional_set_size(process_id: str = "self") -> float:
    """Return the proportional set size of a process, in megabytes."""
    return _read_megabytes(f"/proc/{process_id}/smaps_rollup", "Pss")


def run_in_child_process(function: Callable[..., None], *arguments: Any) -> None:
    child = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    child.start()
    child.join()


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose first argument is the data directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the data directory; see docs/benchmarks.md")
    return parser


def get_study_name(study: Callable[..., Any]) -> str:
    """Return the command-line name of a study: `long-line` for `measure_long_line`."""
    return study.__name__.removeprefix("measure_").replace("_", "-")


def run_studies(description: str | None, *studies: Callable[[Path], Rows]) -> None:
    """Run and print the studies that the command line names, or all of them."""
    studies_by_name = {get_study_name(study): study for study in studies}
    parser = create_parser(description)
    parser.add_argument("studies", nargs="*", choices=studies_by_name)
    args = parser.parse_args()
    for study in map(studies_by_name.__getitem__, args.studies or studies_by_name):
        print(f"\n{study.__doc__}")
        for name, metrics in study(args.data):
            print(f"{name:14}", *(f"{key}: {x:.3f} " for key, x in metrics.items()), flush=True)
