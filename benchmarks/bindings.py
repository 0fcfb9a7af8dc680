"""Times prediction from Python, C and WebAssembly, in CPU microseconds per text on one thread.

python benchmarks/bindings.py DATA [--texts 3000]

First build the C library and the WebAssembly module, as docs/bindings.md describes.
"""

import gzip
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from timeit import repeat
from typing import Any

import ftrs
import numpy as np
from corpora import read_lines, read_texts
from harness import create_parser

BENCHMARKS = Path(__file__).resolve().parent
BINDINGS = BENCHMARKS.parent / "bindings"
# Each round starts every interface once, so that a change in the machine's load affects them alike.
ROUND_COUNT = 3
RUN_COUNT = 7
# The data set and the training options of each model.
TRAINED_MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "short texts": ("banking77", {}),
    "long texts": ("imdb", {}),
    "Chinese": ("zh_hotels", {}),
    "large": ("langid", dict(lr=0.5, epoch=1, dim=64, minn=2, maxn=4, bucket=1_000_000)),
}


def create_models(data: Path, output_directory: Path) -> Iterator[tuple[str, Path, str]]:
    """Yield the name, the path and the data set of each model."""
    path = output_directory / "model.bin"
    for name, (dataset, options) in TRAINED_MODELS.items():
        lines = read_lines(data / dataset / "train.txt")
        ftrs.train_supervised(lines[:: len(lines) // 3000], verbose=0, **options).save_model(path)
        yield name, path, dataset
    yield "lid.176.ftz", data / "models/lid.176.ftz", "langid"


def time_python(path: Path, texts: list[str]) -> list[float]:
    model = ftrs.load_model(path)

    def predict_each() -> None:
        for text in texts:
            model.predict(text)

    calls: list[Callable[[], Any]] = [predict_each, lambda: model.predict(texts, thread=1)]
    return [min(repeat(x, timer=time.thread_time, repeat=RUN_COUNT, number=1)) for x in calls]


def time_program(command: list[str | Path], path: Path, texts: list[str]) -> list[float]:
    lines = "".join(f"{text}\n" for text in texts).encode()
    output = subprocess.check_output([*command, path, str(RUN_COUNT)], input=lines)
    return list(map(float, output.split()))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--texts", type=int, default=3000, help="the number of texts per model")
    args = parser.parse_args()

    library = BINDINGS / "target/release/libftrs_c.so"
    for path in (library, BINDINGS / "wasm/pkg/ftrs_bg.wasm", BINDINGS / "wasm/pkg/ftrs.js"):
        contents = path.read_bytes()
        print(f"{path.name}: {len(contents):,} bytes, {len(gzip.compress(contents)):,} with gzip")
    titles = "".join(f"{title:>14}{'batch':>8}" for title in ("Python", "C", "WebAssembly"))
    print(f"\n{'model':12}{'MB':>7}{'bytes/text':>12}{titles}")
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory) / "bindings"
        flags = ["-O2", f"-I{BINDINGS}/c/include", "-lm"]
        subprocess.check_call(["cc", BENCHMARKS / "bindings.c", library, *flags, "-o", program])
        for name, path, dataset in create_models(args.data, Path(directory)):
            texts = read_texts(args.data / dataset / "test.txt", args.texts)
            rounds = [
                [
                    time_python(path, texts),
                    time_program([program], path, texts),
                    time_program(["node", BENCHMARKS / "bindings.mjs"], path, texts),
                ]
                for _ in range(ROUND_COUNT)
            ]
            microseconds = np.min(rounds, axis=0) * 1e6 / len(texts)
            cells = "".join(f"{single:14.2f}{batch:8.2f}" for single, batch in microseconds)
            text_bytes = len("".join(texts).encode()) / len(texts)
            print(f"{name:12}{path.stat().st_size / 1e6:7.1f}{text_bytes:12.0f}{cells}", flush=True)


if __name__ == "__main__":
    main()
