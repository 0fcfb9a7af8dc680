"""Defines the command line's flags once, for both parsing and help."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from .._options import (
    BOOLEAN_OPTIONS,
    FLOAT_OPTIONS,
    INTEGER_OPTIONS,
    OPTION_ALIASES,
    SUPERVISED_DEFAULTS,
    UNSUPERVISED_DEFAULTS,
    Options,
    Threshold,
    format_suggestion,
    loss_name,
)
from .._tables.options import NameOrIndex


class UsageError(Exception):
    """A command's arguments are invalid."""


class Flag(NamedTuple):
    # The spelling that the help shows.
    spelling: str
    # None for a switch.
    metavar: str | None
    help: str
    # Converts the value. By default a training option has its own type, and others are strings.
    convert: Callable[[str], Any] | None = None
    is_repeatable: bool = False

    @property
    def name(self) -> str:
        return _get_option_name(self.spelling)


_ALIASES = OPTION_ALIASES | {
    "saveOutput": "save_output",
    "classWeight": "class_weight",
    "autotune_validation": "autotune_validation_file",
    "autotune_modelsize": "autotune_model_size",
}
# The switches that also have a form with "no-".
_NEGATABLE = {*BOOLEAN_OPTIONS, "header", "quoting", "refit"}


def _get_option_name(spelling: str) -> str:
    """Return the Python name of a flag with one dash or two, in snake, kebab or camel case."""
    name = spelling.lstrip("-").replace("-", "_")
    return _ALIASES.get(name, name)


def _parse_column(word: str) -> str | int:
    return (
        NameOrIndex(word) if word.isascii() and word.isdigit() and str(int(word)) == word else word
    )


def _parse_loss(word: str) -> str:
    if word not in (*loss_name.__members__, "one-vs-all"):
        raise UsageError(f"Unknown loss: {word}; use softmax, hs, ns or ova.")
    return word


def parse_number[Number: (int, float)](number_type: type[Number], word: str, name: str) -> Number:
    try:
        return number_type(word)
    except ValueError:
        expected = "an integer" if number_type is int else "a number"
        raise UsageError(f"{name} must be {expected}, not {word!r}.") from None


def parse_assignments(subject: str, words: list[str], metavar: str = "PATH") -> dict[str, str]:
    """Parse `words` of the form NAME=VALUE. `subject` names one of them in the error message."""
    values = dict(word.partition("=")[::2] for word in words)
    if len(values) < len(words) or not all([*values, *values.values()]):
        raise UsageError(f"Each {subject} takes the form NAME={metavar}, with a unique NAME.")
    return values


def parse_threshold(word: str) -> Threshold:
    """Parse a number, or read the JSON file `word` that maps labels to numbers."""
    with suppress(ValueError):
        return float(word)
    import json

    try:
        with open(word, "rb") as file:
            thresholds = json.load(file)
    except FileNotFoundError:
        raise UsageError(f"The threshold must be a number or a JSON file, not {word!r}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The thresholds in {word} are not valid JSON: {error}.") from None
    if not isinstance(thresholds, dict) or {*map(type, thresholds.values())} - {int, float}:
        raise UsageError(f'{word} must map labels to numbers, such as {{"spam": 0.8}}.')
    return thresholds


THREAD = Flag("-thread", "N", "number of threads; by default all cores")
ENCODING = Flag("-encoding", "NAME", "encoding of the text, if it is not UTF-8")
LABEL_PREFIX = Flag("-label", "PREFIX", "prefix that marks a label [__label__]")
VERBOSE = Flag("-verbose", "N", "0 is quiet, 1 prints a summary, 2 also shows progress [2]")
LOADING_FLAGS = (
    Flag("--lowercase", None, "lowercase each text, for a case-sensitive classifier"),
    Flag("--dtype", "NAME", "float32, or int8 for a quarter of the memory [float32]"),
)
MODEL_FLAGS = (
    THREAD,
    LABEL_PREFIX,
    Flag("-mmap", None, "memory-map the model instead of copying it"),
    *LOADING_FLAGS,
)
LAYOUT_FLAGS = (
    Flag(
        "--text-column",
        "NAME",
        "name or zero-based index of the text column; repeat it to join several",
        _parse_column,
        True,
    ),
    Flag("--header", None, "the first row is a header; by default only if a column is named"),
    Flag("--skip-rows", "N", "number of lines above the table", int),
    Flag("--delimiter", "CHAR", "delimiter of CSV; \\t is a tab"),
    Flag("--quoting", None, "quotes enclose cells; with --no-quoting they are text"),
    Flag("--backslash-quoting", None, "a backslash escapes a quote, as Spark and R write it"),
    Flag("--sheet", "NAME", "name or zero-based index of the worksheet", _parse_column),
    Flag("--skip-malformed", None, "count and skip malformed rows instead of stopping"),
)
TABLE_FLAGS = (
    *LAYOUT_FLAGS,
    Flag(
        "--label-column",
        "NAME",
        "name or index of the label column; repeat it for one 0/1 column per label",
        _parse_column,
        True,
    ),
    Flag("--label-separator", "TEXT", "separator of several labels in a cell; '' never splits"),
    Flag("--label-from-path", "PART", "take each file's label from its 'directory' or 'filename'"),
)
OUTPUT_FLAGS = (
    Flag("-output", "PREFIX", "write PREFIX.bin and PREFIX.vec"),
    Flag("-saveOutput", None, "also write the output matrix, as PREFIX.output"),
)
_INPUT = Flag(
    "-input", "FILE", "the training text, plain, gzip or zstd; - is standard input", str, True
)
# The options that the automatic recipe chooses for a classifier.
_CHOSEN_FLAGS = (
    Flag("-lr", "X", "initial learning rate"),
    Flag("-dim", "N", "dimension of the vectors"),
    Flag("-epoch", "N", "number of epochs"),
    Flag("-loss", "NAME", "softmax, hs, ns or ova", _parse_loss),
    Flag("-wordNgrams", "N", "maximum length of word n-grams"),
    Flag("-minn", "N", "minimum length of character n-grams"),
    Flag("-maxn", "N", "maximum length of character n-grams"),
    Flag("-bucket", "N", "number of hash buckets for n-grams"),
    Flag("-minCount", "N", "minimum count of a word"),
)
_COMMON_TRAINING_FLAGS = (
    Flag("-minCountLabel", "N", "minimum count of a label [0]"),
    Flag("-neg", "N", "negative samples per target, under ns [5]"),
    Flag("-ws", "N", "radius of the context window, for word vectors [5]"),
    Flag("-t", "X", "frequency above which words are subsampled, for word vectors [0.0001]"),
    Flag("-lrUpdateRate", "N", "stored only; the learning rate decays with every example [100]"),
    Flag(
        "-pretrainedVectors",
        "SOURCE",
        "hf://OWNER/REPOSITORY, a model2vec directory, or a .vec or .bin file",
    ),
    Flag("-seed", "N", "random seed [0]"),
    LABEL_PREFIX,
    ENCODING,
    THREAD,
    VERBOSE,
)


def _add_defaults(defaults: Options, prefix: str = "") -> list[Flag]:
    return [x._replace(help=f"{x.help} [{prefix}{defaults[x.name]}]") for x in _CHOSEN_FLAGS]


WORD_VECTOR_FLAGS = (_INPUT, *_add_defaults(UNSUPERVISED_DEFAULTS), *_COMMON_TRAINING_FLAGS)
CLASSIFIER_FLAGS = (
    _INPUT,
    Flag("-recipe", "NAME", "auto or fasttext [auto, unless -lr is given]"),
    *_add_defaults(SUPERVISED_DEFAULTS, "auto / "),
    Flag("-label-noise", "X", "fraction of labels that may be wrong, under softmax [auto / 0]"),
    Flag("-normalize", None, "normalize case, punctuation and Unicode forms [on under auto]"),
    Flag("-portable", None, "predict the same in every reader of fastText's format"),
    Flag("-regression", None, "the labels are numbers to predict, even if they are integers"),
    Flag("-classWeight", "balanced", "weight labels inversely to their frequency"),
    *_COMMON_TRAINING_FLAGS,
)
INIT = Flag("-init", "MODEL", "a model to continue training")
MEMORY = Flag("-memory", "BYTES", "encoded text to hold in memory before spilling to disk")
# These apply to training one classifier, and not to cross-validation.
FITTING_FLAGS = (
    INIT,
    MEMORY,
    Flag("-validation", "FILE", "examples to score after each epoch; or a fraction to hold out"),
    Flag("-refit", None, "after validation on a fraction, train again on all examples [true]"),
    Flag("-patience", "N", "stop after N epochs without a better validation score"),
)
AUTOTUNE_FLAGS = (
    Flag("-autotune-validation", "FILE", "search for the options that score best on this file"),
    Flag(
        "-autotune-metric",
        "NAME",
        "f1, f1:LABEL, precisionAtRecall:X[:LABEL] or recallAtPrecision:X[:LABEL] [f1]",
    ),
    Flag("-autotune-predictions", "K", "labels to predict per example [1]"),
    Flag("-autotune-duration", "S", "duration of the search in seconds [300]"),
    Flag("-autotune-modelsize", "SIZE", "write PREFIX.ftz of at most this size, such as 2M"),
)
QUANTIZE_FLAGS = (
    Flag("-output", "PREFIX", "read PREFIX.bin, and write PREFIX.ftz"),
    Flag("-cutoff", "N", "number of words and n-grams to keep; 0 keeps all [0]"),
    Flag("-qnorm", None, "quantize the rows' norms separately"),
    Flag("-qout", None, "quantize the output matrix too"),
    Flag("-dsub", "N", "dimension of each subvector [2]"),
    LABEL_PREFIX,
    THREAD,
    VERBOSE,
)
RETRAINING_FLAGS = (
    Flag("-retrain", None, "after -cutoff, fine-tune the remaining rows on -input"),
    _INPUT,
    Flag("-epoch", "N", "number of epochs [5]"),
    Flag("-lr", "X", "initial learning rate; by default it is derived from the model"),
    ENCODING,
)


class CommandParser(argparse.ArgumentParser):
    """Parses one command. Its errors are worded like fastText's, which scripts may match."""

    def __init__(
        self, groups: dict[str, Sequence[Flag]], ignored_flags: Sequence[Flag] = ()
    ) -> None:
        """Those of `ignored_flags` that are in no group are parsed, and then discarded."""
        super().__init__(
            "ftrs",
            argparse.SUPPRESS,
            add_help=False,
            exit_on_error=False,
            argument_default=argparse.SUPPRESS,
        )
        # Outside a group, adding an argument imports the help formatter, which takes 20 ms.
        self.add_argument_group().add_argument(
            "positionals", nargs="*", default=[], help=argparse.SUPPRESS
        )
        self._spellings: dict[str, str] = {}
        for title, flags in groups.items():
            self._add_flags(self.add_argument_group(title), flags)
        self._ignored_flags = {x.name: x for x in ignored_flags if x.name not in self._spellings}
        self._add_flags(self.add_argument_group(), self._ignored_flags.values())

    def _add_flags(self, group: Any, flags: Iterable[Flag]) -> None:
        for flag in flags:
            name, spelling = flag.name, flag.spelling
            self._spellings[name] = spelling
            if flag.metavar is not None:
                settings = {"action": "append"} if flag.is_repeatable else {}
                # The shell expands `-input *.txt` to several words.
                settings = {"action": "extend", "nargs": "+"} if name == "input" else settings
                convert = _get_converter(flag)
                group.add_argument(
                    spelling,
                    dest=name,
                    metavar=flag.metavar,
                    help=flag.help,
                    type=convert,
                    **settings,
                )
                continue
            group.add_argument(spelling, dest=name, action="store_true", help=flag.help)
            if name in _NEGATABLE:
                stem = spelling.lstrip("-")
                self._spellings[f"no_{name}"] = negated = f"{spelling.removesuffix(stem)}no-{stem}"
                group.add_argument(
                    negated, dest=name, action="store_false", help=f"disable {spelling}"
                )

    def parse_words(self, words: Sequence[str]) -> tuple[list[str], Options]:
        """Return the positional arguments, and the flags that were given by their Python names."""
        try:
            flags = vars(self.parse_intermixed_args([self._normalize_flag(word) for word in words]))
        except argparse.ArgumentError as error:
            is_missing = error.message.startswith("expected")
            self.error(
                f"{error.argument_name} is missing an argument" if is_missing else str(error)
            )
        flags = {name: value for name, value in flags.items() if name not in self._ignored_flags}
        if flags.pop("backslash_quoting", False):
            flags["quoting"] = "backslash"
        return flags.pop("positionals"), flags

    def _normalize_flag(self, word: str) -> str:
        """Return `word`, or if it is a flag in any spelling, the spelling that argparse knows."""
        if not (word.startswith("-") and word.lstrip("-")[:1].isalpha()):
            return word
        flag, equals, value = word.partition("=")
        if (spelling := self._spellings.get(_get_option_name(flag))) is None:
            hint = format_suggestion(flag, self._spellings.values())
            raise UsageError(f"Unknown argument: {flag}{hint or '.'}")
        return spelling + equals + value

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.")


def _get_converter(flag: Flag) -> Callable[[str], Any]:
    convert = flag.convert or (
        int if flag.name in INTEGER_OPTIONS else float if flag.name in FLOAT_OPTIONS else str
    )
    number_type: Any = convert
    return (
        (lambda word: parse_number(number_type, word, flag.spelling))
        if convert in (int, float)
        else convert
    )
