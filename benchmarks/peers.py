"""Installs each peer in a separate virtual environment, and runs measurements in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

CACHE_DIRECTORY = Path(os.environ.get("FTRS_BENCH_CACHE", Path.home() / ".cache" / "ftrs-bench"))
BENCHMARK_DIRECTORY = Path(__file__).parent

FASTTEXT_AND_FORKS = ("fasttext", "fasttext-turbo", "fasttext-new")
PACKAGES = {
    "fasttext": ["fasttext==0.9.3", "numpy<2"],
    "fasttext-turbo": ["fasttext-turbo"],
    "fasttext-new": ["fasttext-new"],
    "gensim": ["gensim"],
    "fastertext": ["fastertext"],
    "pecos": ["numpy<2", "scipy==1.13.*", "scikit-learn"],
}
# PECOS's linear models need none of the deep learning libraries that it depends on.
WITHOUT_DEPENDENCIES = {"pecos": "libpecos"}
# gensim does not build for the Python that ftrs requires, and fastText's predict(str) and PECOS
# need NumPy 1. fastertext needs Python 3.12 or later.
PEER_PYTHONS = dict.fromkeys(PACKAGES, "python3.11") | {"fastertext": sys.executable}
# For each task of run.py, every peer that implements it. fastertext only predicts.
PEERS_BY_TASK = {
    **dict.fromkeys(("train", "train_total", "quantize"), FASTTEXT_AND_FORKS),
    **dict.fromkeys(("single", "batch", "web", "load"), (*FASTTEXT_AND_FORKS, "fastertext")),
    "vectors": (*FASTTEXT_AND_FORKS, "gensim"),
}
# The environment variables of each variant.
FTRS_VARIANTS = {"ftrs": {}, "ftrs-avx2": {"FTRS_SIMD": "avx2"}}


def ensure_environment(library: str) -> str:
    """Install `library` if necessary, and return its Python's path. Exit if installation fails."""
    if library in FTRS_VARIANTS:
        return sys.executable
    directory = CACHE_DIRECTORY / "envs" / library
    python = directory / "bin" / "python"
    # An interrupted installation leaves a Python without the library.
    marker = directory / "installed"
    if not marker.exists():
        shutil.rmtree(directory, ignore_errors=True)
        try:
            subprocess.run([PEER_PYTHONS[library], "-m", "venv", directory], check=True)
            install_command = [str(python), "-m", "pip", "install", "-q"]
            subprocess.run([*install_command, *PACKAGES[library]], check=True)
            if library in WITHOUT_DEPENDENCIES:
                subprocess.run(
                    [*install_command, "--no-deps", WITHOUT_DEPENDENCIES[library]], check=True
                )
        except (OSError, subprocess.CalledProcessError) as error:
            raise SystemExit(f"{library} cannot be installed: {error}") from None
        marker.touch()
    return str(python)


def run_task(library: str, task: str, **arguments: Any) -> dict[str, Any]:
    """Run one task of measure.py in a new process, and return its result. Exit if it fails."""
    python = ensure_environment(library)
    # Without this, fastText 0.9.3 may train on stale heap memory.
    environment = FTRS_VARIANTS.get(library, {"MALLOC_MMAP_THRESHOLD_": "65536"})
    command = [
        python,
        str(BENCHMARK_DIRECTORY / "measure.py"),
        library,
        task,
        json.dumps(arguments),
    ]
    process = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    if process.returncode != 0:
        reason = process.stderr.strip().splitlines()[-1:] or [f"exit {process.returncode}"]
        raise SystemExit(f"{library} failed at {task}: {reason[0]}")
    result: dict[str, Any] = json.loads(process.stdout.splitlines()[-1])
    return result


def ensure_fasttext_model(
    name: str, directory: Path, options: dict[str, Any], task: str = "train"
) -> str:
    """Return the path of a cached model, which fastText trains on first use."""
    path = CACHE_DIRECTORY / "models" / f"{name}.bin"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        run_task("fasttext", task, directory=str(directory), options=options, output_path=str(path))
    return str(path)
