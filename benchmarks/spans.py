"""Measures the accuracy and the cost of `predict_spans` on documents joined from langid's test set.

python benchmarks/spans.py DATA [--model langid.bin] [--documents 2000]
"""

import random
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import ftrs
import numpy as np
from corpora import read_dataset
from ftrs._core import Column
from harness import Metrics, create_parser

LinesByLabel = dict[str, list[str]]


def read_lines_by_label(path: Path) -> LinesByLabel:
    """Return the second half of each label's lines. The constants were tuned on the first half."""
    lines: LinesByLabel = defaultdict(list)
    for text, labels in zip(*read_dataset(path), strict=True):
        lines[labels[0]].append(text)
    return {label: texts[len(texts) // 2 :] for label, texts in lines.items()}


def evaluate_documents(
    model: ftrs.Model, lines: LinesByLabel, max_line_count: int, document_count: int = 2000
) -> Metrics:
    """Score documents of two or three languages, and of one, with up to so many lines of each."""
    rng, is_correct, has_second_language = random.Random(0), [], []

    def sample_block(label: str, min_line_count: int) -> str:
        count = rng.randint(min_line_count, max(min_line_count, max_line_count))
        return "\n".join(rng.sample(lines[label], count)) + "\n"

    for _ in range(document_count):
        blocks = {x: sample_block(x, 1) for x in rng.sample(list(lines), rng.randint(2, 3))}
        spans = model.predict_spans("".join(blocks.values()), thread=1)
        expected = np.repeat(list(blocks), [len(block) for block in blocks.values()])
        actual = np.repeat([x.label for x in spans], [x.end - x.start for x in spans])
        is_correct.append(actual == expected)
        spans = model.predict_spans(sample_block(rng.choice(list(lines)), 2), thread=1)
        has_second_language.append(sum(x > 0.1 for x in spans.fractions.values()) > 1)
    return {
        "correct characters": float(np.concatenate(is_correct).mean()),
        "false second language": float(np.mean(has_second_language)),
    }


def compare_cpu_time(model: ftrs.Model, lines: LinesByLabel, document_count: int) -> float:
    """Return the CPU time of spans by line over that of one label, for documents of 20 lines."""
    rng, pools = random.Random(0), list(lines.values())
    documents = ["\n".join(rng.sample(rng.choice(pools), 20)) for _ in range(document_count)]
    column = Column(documents, 0)

    def measure_cpu_time(call: Callable[[], object]) -> float:
        start = time.process_time()
        call()
        return time.process_time() - start

    calls = (
        lambda: model._predict_span_arrays(column, "line"),
        lambda: model.top_k(column, thread=1),
    )
    spans, whole = np.min([[measure_cpu_time(call) for call in calls] for _ in range(5)], axis=0)
    return float(spans / whole)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--model", help="a model of langid; by default one is trained")
    parser.add_argument("--documents", type=int, default=2000)
    args = parser.parse_args()
    lines = read_lines_by_label(args.data / "langid/test.txt")
    if args.model:
        model = ftrs.load_model(args.model)
    else:
        model = ftrs.train_supervised(args.data / "langid/train.txt", thread=1, verbose=0)
    for max_line_count in (1, 5, 20):
        metrics = evaluate_documents(model, lines, max_line_count, args.documents)
        print(f"up to {max_line_count:2} lines", *(f" {k}: {x:.4f}" for k, x in metrics.items()))
    models = {"langid": model, "lid.176.ftz": ftrs.load_model(args.data / "models/lid.176.ftz")}
    for name, timed_model in models.items():
        print(f"{name}: {compare_cpu_time(timed_model, lines, args.documents):.2f}x the CPU time")


if __name__ == "__main__":
    main()
