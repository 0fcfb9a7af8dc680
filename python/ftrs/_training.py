"""The training functions. They convert arguments; the core chooses options and runs the epochs."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

from . import _core
from ._credentials import redact_url
from ._input.corpus import compute_label_weights, get_memory_budget
from ._input.examples import Examples
from ._input.regression import copy_regression_bins
from ._input.sources import buffer_validation_data
from ._input.stream import BufferedSource
from ._messages import warn, write_stderr
from ._model import Model, load_model
from ._options import (
    AUTOTUNE_DEFAULTS,
    SUPERVISED_DEFAULTS,
    SUPERVISED_NAMES,
    UNSUPERVISED_DEFAULTS,
    UNSUPERVISED_NAMES,
    Options,
    parse_options,
    validate_option,
)
from ._pretrained import load_pretrained_vectors
from ._progress import TrainingProgress
from ._skill import warn_of_low_skill
from ._tables.options import LayoutArguments, pop_table_arguments
from ._training_data import read_training_data
from .errors import DataError, OptionError

Callback = Callable[[dict[str, Any]], object]
Init = Model | str | os.PathLike[str] | None
InitialWeights = _core.Model | _core.WordVectors | None

_PRINTED_OPTIONS = (
    *("recipe", "lr", "epoch", "min_count", "dim", "loss"),
    *("bucket", "word_ngrams", "minn", "maxn", "normalize"),
)


def train_supervised(
    input: Any,
    *args: Any,
    labels: Any = None,
    sample_weight: Any = None,
    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    validation: Any = None,
    refit: bool = True,
    patience: int | None = None,
    callback: Callback | None = None,
    init: Init = None,
    encoding: str | None = None,
    memory: int | None = None,
    **options: Any,
) -> Model:
    """Train a classifier. Options that are not given are chosen from the corpus.

    Args:
        input: Lines like `__label__sport some text`: a path, several paths, an open file or any
            iterable. With `labels`, a collection of plain texts.
        labels: For each text a string, an integer, a list of them, a float to predict, or a
            mapping from label to probability.
        sample_weight: A weight for each example.
        class_weight: A mapping from label to weight, or "balanced".
        validation: Examples to evaluate after each epoch, as lines or as a pair of texts and
            labels; or the fraction of each label's examples to hold out, whose results go to
            `model.report`.
        refit: After validation on a fraction, train the model again on all examples, for the best
            number of epochs if there is `patience`.
        patience: Stop after this many epochs without a better validation score, and return the
            best epoch's model.
        callback: Called with each epoch's history entry. A true result stops training.
        init: A model, or its path, to continue training from. It is not modified.
        encoding: The encoding of input files, if it is not UTF-8.
        memory: The maximum bytes of encoded text in memory; the rest spills to a temporary file.
        options: `recipe`, and fastText's options in snake_case or camelCase: `lr`, `dim`, `epoch`,
            `loss`, `word_ngrams`, `minn`, `maxn`, `bucket`, `autotune_validation_file`, ...
            A table option makes `input` a data frame, or CSV, TSV, JSON, Parquet or xlsx files or
            directories of them: `text_column` and `label_column` (names, indexes or lists),
            `label_separator`, `label_from_path`, `header`, `skip_rows`, `delimiter`, `quoting`,
            `sheet` and `skip_malformed`.
    """
    table = pop_table_arguments(options)
    given = parse_options(SUPERVISED_NAMES, args, options)
    if given.setdefault("model", "supervised") != "supervised":
        raise OptionError(f"use train_unsupervised for a {given['model']} model")
    autotune = {name: given.pop(name, default) for name, default in AUTOTUNE_DEFAULTS.items()}
    autotune_source = autotune["autotune_validation_file"]
    is_autotuned = not (isinstance(autotune_source, str) and autotune_source == "")
    if is_autotuned and isinstance(autotune_source, float):
        raise OptionError("autotune_validation_file takes a file or lines, not a fraction")
    if is_autotuned and not (validation is None and patience is None and callback is None):
        raise OptionError("validation, patience and callback cannot be used with autotune")
    if not is_autotuned and autotune["autotune_model_size"]:
        warn("autotune_model_size does nothing without autotune_validation_file; see quantize")
    if patience is not None and validation is None:
        raise OptionError("patience needs validation, to select the best epoch")
    patience = None if patience is None else validate_option("patience", patience)
    if refit not in (True, False):
        raise OptionError(f"refit must be True or False, not {refit!r}")
    _validate_callback(callback)
    given, start = load_initial_weights(init, given)
    prefix, splitter, tuner = (SUPERVISED_DEFAULTS | given)["label"], None, None
    if is_autotuned:
        from ._autotune import Autotuner

        tuner = Autotuner(
            autotune, buffer_validation_data(autotune_source, table, encoding, prefix), given, start
        )
    elif isinstance(validation, Real):
        if not 0 < (validation := float(validation)) < 1:
            raise OptionError(f"validation must be a fraction between 0 and 1, not {validation:g}")
        splitter = _core.ValidationSplitter(get_memory_budget(memory) // 4)
    elif validation is not None:
        validation = buffer_validation_data(validation, table, encoding, prefix)

    corpus, given["regression"], line_maps = read_training_data(
        input,
        labels,
        table,
        encoding,
        given,
        start,
        sample_weight=sample_weight,
        memory=memory,
        splitter=splitter,
    )
    label_weights = compute_label_weights(corpus, class_weight, prefix)
    if tuner is not None:
        return tuner.find_best_model(corpus, label_weights)
    options = _choose_options(corpus, given, start)
    fit = partial(_fit_model, given=given, start=start, label_weights=label_weights)
    if splitter is None:
        return fit(corpus, options, callback, validation, patience).model

    training_corpus, columns = corpus.split(splitter, validation, options)
    held_out = Examples(**columns)
    if not held_out.texts:
        raise DataError(
            f"validation={validation} selects no example of this corpus, since each label keeps "
            "one for training; raise the fraction or add examples"
        )
    if options["regression"]:
        copy_regression_bins(corpus, training_corpus, prefix)
    validation = held_out.to_source()
    model, epoch_count = fit(
        training_corpus, options, callback, validation, patience, is_final=not refit
    )
    report = model.evaluate(validation)._relocate_mistakes(partial(held_out.locate, line_maps))
    if options["verbose"] >= 1:
        write_stderr(f"\nOn {report.lines:,} held-out lines:\n{report}")
    if refit:
        history = model.history
        del model
        if options["verbose"] >= 1:
            write_stderr("\nTraining again on all examples")
        model = fit(corpus, options | {"epoch": epoch_count}).model
        model.history = history
    model._set_report(report)
    return model


def train_unsupervised(
    input: Any,
    *args: Any,
    callback: Callback | None = None,
    init: Init = None,
    encoding: str | None = None,
    memory: int | None = None,
    **options: Any,
) -> Model:
    """Train word vectors on space-separated text, with `model="skipgram"` or `model="cbow"`.

    The arguments are those of `train_supervised`. Options that are not given take fastText's
    defaults, except for CBOW's `lr`.
    """
    table = pop_table_arguments(options, LayoutArguments)
    given = parse_options(UNSUPERVISED_NAMES, args, options) | {"recipe": "fasttext"}
    is_classifier_requested = given.get("model") == "supervised"
    given, start = load_initial_weights(init, given)
    if is_classifier_requested:
        # fastText allows this, and keeps the defaults of word vectors.
        given = {name: UNSUPERVISED_DEFAULTS[name] for name in UNSUPERVISED_NAMES} | given
    elif given.setdefault("model", "skipgram") == "supervised":
        raise OptionError("init is a classifier; use train_supervised")
    _validate_callback(callback)
    corpus, given["regression"], _ = read_training_data(
        input, None, table, encoding, given, start, memory=memory
    )
    options = _choose_options(corpus, given, start)
    return _fit_model(corpus, options, callback, given=given, start=start).model


def _validate_callback(callback: object) -> None:
    if callback is not None and not callable(callback):
        raise OptionError(f"callback must be a function, not {callback!r}")


def load_initial_weights(init: Init, given: Options) -> tuple[Options, InitialWeights]:
    """Load `init` or the pretrained vectors, and add the options that they determine to `given`."""
    vectors, thread = given.get("pretrained_vectors"), given.get("thread", 0)
    start: InitialWeights = None
    if init is not None:
        if vectors:
            raise OptionError("init and pretrained_vectors cannot both be given")
        prefix = (SUPERVISED_DEFAULTS | given)["label"]
        model = init if isinstance(init, Model) else load_model(init, label=prefix, thread=thread)
        start = model._get_native_with_metadata()
    elif vectors:
        start = load_pretrained_vectors(given)
        given = given | {
            "pretrained_vectors": redact_url(vectors) if isinstance(vectors, str) else ""
        }
    return _core.inherit_options(given, start), start


def _choose_options(corpus: _core.Corpus, given: Options, start: InitialWeights) -> Options:
    options, size = corpus.choose_options(given, start), corpus.get_size()
    if size["unlabeled_count"] and options["loss"] != "ova":
        warn(
            f"skipped {size['unlabeled_count']:,} row(s) with no labels; loss='ova' trains on them"
        )
    return options


class _FitResult(NamedTuple):
    model: Model
    # The model's number of epochs, which early stopping may make less than `epoch`.
    epoch_count: int


def _fit_model(
    corpus: _core.Corpus,
    options: Options,
    callback: Callback | None = None,
    validation: BufferedSource | None = None,
    patience: int | None = None,
    *,
    given: Options,
    start: InitialWeights,
    label_weights: dict[bytes, float] | None = None,
    is_final: bool = True,
) -> _FitResult:
    size = corpus.get_size()
    trainer = _core.Trainer(corpus, options, start, label_weights, consume_corpus=True)
    if options["verbose"] >= 1:
        _print_summary(trainer, size["token_count"], options, given)
    with TrainingProgress(options, size["token_count"], trainer.thread_count) as progress:
        open_validation = None if validation is None else validation.open_streams
        native, history = trainer.fit(progress, callback, open_validation, patience)
    model = Model._from_native(native, options | {"thread": trainer.thread_count}, history)
    model._label_weights, model._thread = label_weights, options["thread"]
    # The skill of an update is measured on the new examples, which may be the model's mistakes.
    if is_final and not isinstance(start, _core.Model):
        examples_per_label = size["example_count"] / max(trainer.label_count, 1)
        warn_of_low_skill(trainer.skill, options, given, examples_per_label)
    return _FitResult(model, trainer.epoch_count)


def _print_summary(
    trainer: _core.Trainer, token_count: int, options: Options, given: Options
) -> None:
    write_stderr(f"Read {token_count // 10**6}M words\nNumber of words:  {trainer.word_count}")
    if options["maxn"]:
        write_stderr(f"Using n-grams of {options['minn']} to {options['maxn']} characters")
    write_stderr(f"Number of labels: {trainer.label_count}")
    write_stderr("Options: " + ", ".join(f"{name}={options[name]!r}" for name in _PRINTED_OPTIONS))
    if "lr" in given and "recipe" not in given:
        write_stderr(
            "lr selects fastText's recipe; add recipe='auto' to have the other options chosen"
        )
