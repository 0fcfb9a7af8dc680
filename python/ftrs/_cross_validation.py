"""K-fold cross-validation."""

from __future__ import annotations

import warnings
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any

from . import _core
from ._input.examples import Examples
from ._options import SUPERVISED_NAMES, parse_options
from ._tables.options import pop_table_arguments
from ._training import load_initial_weights, train_supervised
from ._training_data import read_training_data
from .errors import DataError, DataWarning, OptionError

if TYPE_CHECKING:
    from .report import Report


def cross_validate(
    input: Any,
    *,
    labels: Any = None,
    folds: int = 5,
    mistakes: int = 10,
    sample_weight: Any = None,
    class_weight: Any = None,
    encoding: str | None = None,
    **options: Any,
) -> Report:
    """Return a report on out-of-fold predictions. Its `mistakes` are the likely label errors.

    The input is read once, into memory, and duplicates of a text share a fold. The other arguments
    are those of `train_supervised`.
    """
    from .report import Report

    if not isinstance(folds, Integral) or folds < 2:
        raise OptionError(f"folds must be an integer from 2 up, not {folds!r}")
    table = pop_table_arguments(options)
    given = parse_options(SUPERVISED_NAMES, (), {"verbose": 0} | options)
    given, vectors = load_initial_weights(None, given)
    splitter = _core.ValidationSplitter(None)
    corpus, given["regression"], line_maps = read_training_data(
        input, labels, table, encoding, given, None, sample_weight=sample_weight, splitter=splitter
    )
    # Options are chosen once, so that every fold uses the same ones.
    chosen = given | corpus.choose_options(given, vectors)
    chosen["pretrained_vectors"] = vectors
    examples, reports = Examples(**splitter.take_examples()), []
    if (text_count := len(set(examples.hashes))) < folds:
        raise DataError(f"folds={folds} needs {folds} different texts, and there are {text_count}")
    example_folds = _core.assign_folds(examples.hashes, folds)
    for fold in range(folds):
        test = examples.select([index for index, own in enumerate(example_folds) if own == fold])
        train = examples.select([index for index, own in enumerate(example_folds) if own != fold])
        with warnings.catch_warnings():
            # Reading the whole input has already given these warnings.
            warnings.simplefilter("ignore", DataWarning)
            model = train_supervised(
                train.to_source(),
                sample_weight=None if sample_weight is None else train.weights,
                class_weight=class_weight,
                **chosen,
            )
            report = model.evaluate(test.to_source(), mistakes=mistakes, thread=chosen["thread"])
        reports.append(report._relocate_mistakes(partial(test.locate, line_maps)))
    return Report._merge(reports, mistakes)
