"""Compares `dtype="int8"` with floats: predictions, CPU time on one thread, and peak memory.

python benchmarks/int8.py DATA [MODEL] [--documents 5000]

The default model is the OpenLID-shaped one of run.py.
"""

import time

import ftrs
import numpy as np
from corpora import read_texts
from harness import create_parser, get_peak_memory
from measure import read_web_documents
from run import get_model_path


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("--documents", type=int, help="the maximum number of texts of each kind")
    args = parser.parse_args()
    path = args.model or get_model_path(args.data, "langid")
    lines = read_texts(args.data / "langid/test.txt", args.documents)

    rounded = ftrs.load_model(path, dtype="int8")
    print(f"peak memory after loading: {get_peak_memory():.0f} MB")
    rounded.top_k(lines)
    print(f"peak memory after predicting {len(lines):,} lines: {get_peak_memory():.0f} MB")

    inputs = {"lines": lines, "web documents": read_web_documents(args.data)[: args.documents]}
    for name, texts in inputs.items():
        probabilities, seconds = [], []
        for dtype in ("float32", "int8"):
            # A new model starts with an empty word cache.
            model, start = ftrs.load_model(path, dtype=dtype), time.process_time()
            probabilities.append(model.predict_proba(texts, thread=1))
            seconds.append(time.process_time() - start)
        expected, actual = probabilities
        print(
            f"{name}: {np.mean(actual.argmax(1) == expected.argmax(1)):.4%} equal best labels, "
            f"probabilities within {np.abs(actual - expected).max():.4f}, "
            f"{seconds[1]:.3f} s against {seconds[0]:.3f} s with floats"
        )


if __name__ == "__main__":
    main()
