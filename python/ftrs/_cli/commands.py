"""The subcommands. Those that fastText has print what it prints."""

import os
import re
import sys
from collections.abc import Iterator
from itertools import islice

from .. import _core
from .._files import format_path, parse_path
from .._input.sources import open_streams
from .._input.stream import Stream
from .._label_ids import parse_label_list
from .._messages import warn, write_stderr
from .._meter import compute_metrics, compute_micro_average, get_label_counts
from .._model import Model, load_model
from .._options import HEADER_OPTIONS, Options, Threshold, to_camel_case
from .._remote import RemotePath
from .._training import train_supervised, train_unsupervised
from .flags import MODEL_FLAGS, UsageError, parse_number, parse_threshold

# Tokens that are not UTF-8 pass through unchanged.
_UNICODE_ERRORS = "surrogateescape"


def _write_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def print_text(text: str, end: str = "\n") -> None:
    _write_stdout((text + end).encode("utf-8", _UNICODE_ERRORS))


def convert_repeated_flags(flags: Options) -> Options:
    """Return `flags` with each repeatable flag in the form that the Python API takes."""
    for name in ("input", "label_column"):
        if len(flags.get(name, ())) == 1:
            flags[name] = flags[name][0]
    if isinstance(flags.get("input"), list):
        flags["input"] = [parse_path(path) for path in flags["input"]]
    return flags


def _pop_output_prefix(positionals: list[str], flags: Options) -> str:
    if positionals:
        raise UsageError(f"Provided argument without a dash! ({positionals[0]})")
    if not flags.get("output"):
        raise UsageError("Empty input or output path.")
    return str(flags.pop("output"))


def check_writable(*paths: str) -> None:
    """Fail before training rather than after it. Opening a named pipe would block."""
    for path in map(parse_path, paths):
        if isinstance(path, RemotePath):
            path.validate_writable()
        elif not os.path.exists(path) or os.path.isfile(path) or os.path.isdir(path):
            _core.OutputFile(str(path))


def _report_written(paths: list[str], flags: Options) -> None:
    if flags.get("verbose", 2) >= 1:
        write_stderr(f"Wrote {', '.join(map(format_path, paths))}")


def run_training(command: str, positionals: list[str], flags: Options) -> None:
    prefix = _pop_output_prefix(positionals, convert_repeated_flags(flags))
    source, save_output = flags.pop("input", ""), flags.pop("save_output", False)
    if not source:
        raise UsageError("Empty input or output path.")
    validation = flags.get("validation", "")
    if re.fullmatch(r"\d*\.?\d+", validation) and not os.path.exists(validation):
        flags["validation"] = float(validation)
    is_quantized = flags.get("autotune_validation_file") and flags.get("autotune_model_size")
    paths = {
        "model": prefix + (".ftz" if is_quantized else ".bin"),
        "word_vectors": prefix + ".vec",
    }
    if save_output:
        paths["output_vectors"] = prefix + ".output"
    check_writable(*paths.values())
    train = train_supervised if command == "supervised" else train_unsupervised
    model = train(source, model=command, **flags)
    for part, path in paths.items():
        model._write(part, path)
    _report_written([*paths.values()], flags)


def run_quantization(command: str, positionals: list[str], flags: Options) -> None:
    prefix = _pop_output_prefix(positionals, convert_repeated_flags(flags))
    check_writable(prefix + ".ftz")
    label = flags.pop("label", "__label__")
    model = load_model(prefix + ".bin", label=label, thread=flags.get("thread", 0))
    flags.setdefault("epoch", 5)
    model.quantize(**flags)
    model.save_model(prefix + ".ftz")
    _report_written([prefix + ".ftz"], flags)


def get_loading_options(flags: Options) -> Options:
    """Return the flags that are arguments of `load_model`."""
    return {flag.name: flags[flag.name] for flag in MODEL_FLAGS if flag.name in flags}


def _load_model(positionals: list[str], flags: Options, min_count: int, max_count: int) -> Model:
    """Load the model that the first positional names, and remove the loading flags."""
    if not min_count <= len(positionals) <= max_count:
        raise UsageError(f"Too {'few' if len(positionals) < min_count else 'many'} arguments.")
    loading = {name: flags.pop(name) for name in get_loading_options(flags)}
    return load_model(positionals[0], **loading)


def parse_scoring_arguments(
    positionals: list[str], flags: Options
) -> tuple[Model, str, int, Threshold]:
    model = _load_model(positionals, flags, 2, 4)
    _, path, k, threshold = positionals + ["1", "0"][len(positionals) - 2 :]
    clamped_k = max(min(parse_number(int, k, "k"), 2**31), -2)
    return model, path, clamped_k, parse_threshold(threshold)


def _open_interactive(path: str, flags: Options) -> Iterator[Stream]:
    template = "Input file cannot be opened! {}:"
    return open_streams(
        path, encoding=flags.get("encoding"), error_template=template, is_interactive=True
    )


def print_predictions(command: str, positionals: list[str], flags: Options) -> None:
    model, path, k, threshold = parse_scoring_arguments(positionals, flags)
    if path.lower().endswith((".csv", ".tsv")):
        warn(f"each line of {path} is read as one text; for a table, use ftrs annotate")
    names = parse_label_list(model._native, flags["only"]) if "only" in flags else None
    only = model._select_labels(names)
    text_format = "probabilities" if command == "predict-prob" else "labels"
    line_format = "json" if "json" in flags else text_format
    query = k, model._resolve_threshold(threshold)
    model._native.print_predictions(
        _open_interactive(path, flags), query, only, line_format, model._thread, _write_stdout
    )


def print_scores(command: str, positionals: list[str], flags: Options) -> None:
    model, path, k, threshold = parse_scoring_arguments(positionals, flags)
    streams = model._open_test_streams(
        path, None, flags.pop("encoding", None), convert_repeated_flags(flags)
    )
    counts = model._count_predictions(streams, k=k, threshold=threshold, thread=model._thread)
    if command == "test-label":
        template, lines = "F1-Score : {f1score}  Precision : {precision}  Recall : {recall}   ", []
        for label, row in zip(
            model.get_labels(False, _UNICODE_ERRORS), get_label_counts(counts), strict=True
        ):
            fields = {
                name: f"{x:.6f}".replace("nan", "-" * 8)
                for name, x in compute_metrics(*row).items()
            }
            lines.append(template.format(**fields) + label)
        print_text("\n".join(lines))
    spec, scores = ".3f" if command == "test-label" else ".3g", compute_micro_average(counts)
    print_text(
        f"N\t{counts['example_count']}\nP@{k}\t{scores['precision']:{spec}}\nR@{k}\t{scores['recall']:{spec}}"
    )


def print_vectors(command: str, positionals: list[str], flags: Options) -> None:
    model, by_word = _load_model(positionals, flags, 1, 1), command != "print-sentence-vectors"
    model._native.print_vectors(
        _open_interactive("-", flags), by_word, model._thread, _write_stdout
    )


def print_ngrams(command: str, positionals: list[str], flags: Options) -> None:
    model = _load_model(positionals, flags, 2, 2)
    model._native.print_ngrams(os.fsencode(positionals[1]), _write_stdout)


def print_neighbors(command: str, positionals: list[str], flags: Options) -> None:
    model = _load_model(positionals, flags, 1, 2)
    k = parse_number(int, positionals[1], "k") if positionals[1:] else 10
    # fastText takes a negative k as all words in nn, and rejects it in analogies.
    _core.validate_query(min(max(k, 0) if command == "analogies" else abs(k), 1), 0.0)
    prompt, word_count = "Query word? ", 1
    if command == "analogies":
        prompt, word_count = "Query triplet (A - B + C)? ", 3
        print_text(f"Loading model {positionals[0]}")
    print_text(prompt, end="")
    words = (word for line in sys.stdin.buffer for word in line.split())
    while len(query := tuple(islice(words, word_count))) == word_count:
        neighbors = model._find_nearest(query, k, _UNICODE_ERRORS, model._thread)
        print_text("".join(f"{word} {cosine:g}\n" for cosine, word in neighbors) + prompt, end="")


def dump_model(command: str, positionals: list[str], flags: Options) -> None:
    model = _load_model(positionals, flags, 2, 2)
    part = positionals[1]
    if part == "args":
        aliases = {"ova": "one-vs-all", "skipgram": "sg", "supervised": "sup"}
        for name in HEADER_OPTIONS:
            value = model.options[name]
            text = f"{value:g}" if name == "t" else aliases.get(value, value)
            print_text(f"{to_camel_case(name)} {text}")
    elif part not in ("dict", "input", "output"):
        raise UsageError(f"Unknown part: {part}.")
    elif part != "dict" and model.is_quantized():
        write_stderr("Not supported for quantized models.")
    else:
        model._native.write(part, model._thread, _write_stdout)
