"""Filters documents in a Polars or `datasets` pipeline. To filter files, use `ftrs annotate`.

python examples/filter_corpus.py polars|datasets
"""

import sys
from pathlib import Path

import ftrs

TRAINING_PATH = Path(__file__).parent / "languages.txt"


def filter_with_polars(texts: list[str], model: ftrs.Model) -> list[str]:
    import polars as pl

    english_probability = pl.col("text").map_batches(
        lambda column: pl.Series(model.score(column, "en")), pl.Float64, is_elementwise=True
    )
    return list(pl.LazyFrame({"text": texts}).filter(english_probability > 0.5).collect()["text"])


def filter_with_datasets(texts: list[str], model: ftrs.Model) -> list[str]:
    from datasets import Dataset

    # Load a large model with pickle_as_path=True, so that the processes share it.
    filtered = Dataset.from_dict({"text": texts}).filter(
        lambda batch: model.score(batch["text"], "en", thread=1) > 0.5, batched=True, num_proc=2
    )
    return list(filtered["text"])


def main(engine: str) -> list[str]:
    model = ftrs.train_supervised(TRAINING_PATH, minn=1, maxn=4, verbose=0)
    texts = [line.split(" ", 1)[1] for line in TRAINING_PATH.read_text("utf-8").splitlines()]
    return {"polars": filter_with_polars, "datasets": filter_with_datasets}[engine](texts, model)


if __name__ == "__main__":
    print(*main(sys.argv[1]), sep="\n")
