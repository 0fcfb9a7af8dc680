"""Times every public call and subcommand against the peers, on tiny and large inputs.

python benchmarks/api_latency.py DATA [--parts train calls commands]
"""

import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from corpora import read_texts, write_lines
from harness import create_parser, time_fastest_run
from peers import FASTTEXT_AND_FORKS, ensure_environment, ensure_fasttext_model, run_task

# None of these configurations is among the workloads of run.py.
TRAINING_CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "tiny": ("tiny", {}),
    "2 labels, long lines, dim 10": ("imdb", dict(dim=10, epoch=2)),
    "2 labels, long lines, dim 300": ("imdb", dict(dim=300, epoch=2)),
    "20 labels, long lines, dim 50": ("20news", dict(dim=50)),
    "20 labels, one thread": ("20news", dict(thread=1)),
    "50 labels, short lines, dim 50": ("trec50", dict(dim=50, epoch=25)),
    "77 labels, short lines, dim 300": ("banking77", dict(dim=300, word_ngrams=2, bucket=200_000)),
    "4,912 labels, dim 10": ("wordnet", dict(dim=10, epoch=1)),
    "4,912 labels, hs, one thread": ("wordnet", dict(loss="hs", thread=1)),
    "Chinese, dim 100": ("zh_hotels", dict(minn=1, maxn=3, bucket=500_000)),
}
MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "tiny": ("tiny", {}),
    "news": ("20news", dict(dim=50, word_ngrams=2, bucket=500_000)),
    "chinese": ("zh_news", dict(dim=300, minn=1, maxn=2, bucket=100_000)),
    "many": ("wordnet", dict(dim=10, epoch=1)),
}


def print_comparison(
    name: str, ftrs_seconds: float, avx2_seconds: float | None, peers: dict[str, float]
) -> None:
    fastest_peer = min(peers, key=peers.__getitem__)
    avx2 = f"  AVX2 {peers[fastest_peer] / avx2_seconds:5.1f}x" if avx2_seconds else ""
    times = f"{ftrs_seconds * 1e3:10.3f} ms  {fastest_peer:14} {peers[fastest_peer] * 1e3:10.3f} ms"
    other_ratios = "".join(
        f"  {x} {peers[x] / ftrs_seconds:5.1f}x" for x in ("fasttext", "gensim") if x in peers
    )
    print(
        f"{name:44}{times} {peers[fastest_peer] / ftrs_seconds:7.1f}x{avx2}{other_ratios}",
        flush=True,
    )


def compare_task(title: str, task: str, peers: tuple[str, ...], **arguments: Any) -> None:
    """Print each time that a task of measure.py reports."""
    results = {x: run_task(x, task, **arguments) or {} for x in (*peers, "ftrs", "ftrs-avx2")}
    for name in results["ftrs"].keys() - {"mb", "quality"} if task == "train" else results["ftrs"]:
        peer_seconds = {x: results[x][name] for x in peers if name in results[x]}
        label = title if task == "train" else f"{title}: {name}"
        print_comparison(label, results["ftrs"][name], results["ftrs-avx2"].get(name), peer_seconds)


def time_command(command: list[Any], stdin: Path | None, run_count: int) -> float:
    def run_command() -> None:
        with open(stdin or "/dev/null", "rb") as input_file:
            quiet: dict[str, Any] = dict(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            subprocess.run(list(map(str, command)), stdin=input_file, check=True, **quiet)

    return time_fastest_run(run_command, run_count)


def compare_commands(data: Path, models: dict[str, str], output_directory: Path) -> None:
    """Time whole processes, excluding Python's start-up, against the `fasttext` program."""
    startup_seconds = time_command([sys.executable, "-c", "pass"], None, 20)
    print(f"Python's start-up: {startup_seconds * 1e3:.1f} ms")
    executable = [Path(sys.executable).with_name("ftrs")]
    import_seconds = {
        x: time_command([ensure_environment(x), "-c", f"import {x}"], None, 10) - startup_seconds
        for x in ("fasttext", "ftrs")
    }
    print_comparison("import", import_seconds.pop("ftrs"), None, import_seconds)
    words_path = output_directory / "words"
    queries_path = output_directory / "questions"
    output_prefix = output_directory / "out"
    words_path.write_text("\n".join((data / "20news/test.txt").read_text().split()[:100_000]))
    queries_path.write_text("\n".join(words_path.read_text().split()[1:301]))
    shutil.copy(models["news"], output_directory / "small.bin")
    training_flags = f"-output {output_prefix} -lr 0.1 -thread 2 -input"
    langid_path = data / "langid/train.txt"
    runs: dict[str, tuple[str, Path | None]] = {
        "supervised, tiny": (
            f"supervised {training_flags} {output_directory}/tiny/train.txt",
            None,
        ),
        "supervised": (f"supervised {training_flags} {data}/20news/train.txt", None),
        "supervised, 800 MB model": (
            f"supervised {training_flags} {data}/ag/train.txt -wordNgrams 2",
            None,
        ),
        "skipgram": (
            f"skipgram {training_flags} {data}/ag/train.txt -epoch 1 -bucket 200000",
            None,
        ),
        "cbow": (f"cbow {training_flags} {data}/ag/train.txt -epoch 1 -bucket 200000", None),
        "quantize": (f"quantize -input - -output {output_directory}/small -cutoff 20000", None),
        "predict, tiny": (f"predict {models['tiny']} {output_directory}/tiny/test.txt", None),
        "predict, 30 MB of lid": (f"predict {data}/models/lid.176.ftz {langid_path}", None),
        "predict-prob, from stdin": (f"predict-prob {data}/models/lid.176.ftz - 3", langid_path),
        "test": (f"test {models['news']} {data}/20news/test.txt", None),
        "test-label": (f"test-label {models['many']} {data}/wordnet/test.txt", None),
        "print-word-vectors": (f"print-word-vectors {models['vectors']}", words_path),
        "print-sentence-vectors": (
            f"print-sentence-vectors {models['vectors']}",
            data / "ag/test.txt",
        ),
        "print-ngrams": (f"print-ngrams {models['vectors']} example", None),
        "nn": (f"nn {models['vectors']}", queries_path),
        "dump dict": (f"dump {models['news']} dict", None),
        "dump output": (f"dump {models['vectors']} output", None),
    }
    for name, (line, stdin) in runs.items():
        run_count = 10 if "tiny" in name else 1
        peer_seconds = {"fasttext": time_command(["fasttext", *line.split()], stdin, run_count)}
        print_comparison(
            f"ftrs {name}",
            time_command([*executable, *line.split()], stdin, run_count + 1) - startup_seconds,
            None,
            peer_seconds,
        )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--parts", nargs="+", default=["train", "calls", "commands"])
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory)
        (output_directory / "tiny").mkdir()
        sample = random.Random(0).sample(
            (args.data / "sst2/train.txt").read_text().splitlines(), 200
        )
        for file, lines in [("train.txt", sample[:100]), ("test.txt", sample[100:])]:
            write_lines(output_directory / "tiny" / file, lines)

        def get_dataset_directory(name: str) -> Path:
            return output_directory / name if name == "tiny" else Path(args.data) / name

        models = {
            name: ensure_fasttext_model(
                f"latency-{name}", get_dataset_directory(dataset), {"lr": 0.5} | options
            )
            for name, (dataset, options) in MODELS.items()
        }
        vector_options = dict(model="skipgram", epoch=1, bucket=200_000)
        (output_directory / "unlabelled").mkdir()
        texts = read_texts(args.data / "imdb/train.txt")
        write_lines(output_directory / "unlabelled/train.txt", texts)
        (output_directory / "wordsim").symlink_to(args.data.resolve() / "wordsim")
        models["vectors"] = ensure_fasttext_model(
            "latency-unlabelled", output_directory / "unlabelled", vector_options, "vectors"
        )
        for title, (dataset, options) in TRAINING_CASES.items() if "train" in args.parts else ():
            options = {"lr": 0.1} | options
            compare_task(
                f"train: {title}",
                "train",
                FASTTEXT_AND_FORKS,
                directory=str(get_dataset_directory(dataset)),
                options=options,
            )
        if "calls" in args.parts:
            for name, (dataset, _) in MODELS.items():
                compare_task(
                    name,
                    "classifier_calls",
                    FASTTEXT_AND_FORKS,
                    model=models[name],
                    path=f"{get_dataset_directory(dataset)}/test.txt",
                )
            path = f"{args.data}/ag/test.txt"
            compare_task(
                "vectors",
                "vector_calls",
                (*FASTTEXT_AND_FORKS, "gensim"),
                model=models["vectors"],
                path=path,
            )
        if "commands" in args.parts:
            compare_commands(args.data, models, output_directory)


if __name__ == "__main__":
    main()
