"""Loads the models that `annotate` is given, and creates their predictors."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from .._core import validate_query
from .._files import AnyPath, get_file_signature, is_path, parse_path
from .._hub import download_file, is_hub_url
from .._label_ids import find_label_id, require_label_id
from .._model import Model, load_model
from .._options import Threshold
from ..errors import OptionError
from .predictors import Array, InScopePredictor, LabelPredictor, Predictor, ScorePredictor

# As in `Model.predict`, the threshold of a label that a mapping omits.
_DEFAULT_LABEL_THRESHOLD = 0.5


class ModelLoader:
    """Loads each model once."""

    def __init__(self, thread_count: int, lowercase: bool, dtype: str) -> None:
        self._thread_count, self._lowercase, self._dtype = thread_count, lowercase, dtype
        self._models: dict[Any, Model] = {}
        self.paths: list[AnyPath] = []
        self._fingerprints: dict[int, Any] = {}

    def load(self, source: Any) -> Model:
        if not (isinstance(source, Model) or is_path(source)):
            raise OptionError(f"a model must be a Model, a path or a URL, not {source!r}")
        if source not in self._models:
            self._models[source] = self._load_new(source)
        return self._models[source]

    def _load_new(self, source: Any) -> Model:
        if isinstance(source, Model):
            if self._lowercase or self._dtype != "float32":
                raise OptionError(
                    "lowercase and dtype apply to models given as paths; for a Model, pass them "
                    "to load_model"
                )
            self._fingerprints[id(source)] = hashlib.sha256(source._serialize()).hexdigest()
            return source
        source = download_file(source) if is_hub_url(source) else source
        model = load_model(
            source, thread=self._thread_count, lowercase=self._lowercase, dtype=self._dtype
        )
        self.paths.append(path := parse_path(source).absolute())
        signature = get_file_signature(path)
        self._fingerprints[id(model)] = str(path), signature, self._lowercase, self._dtype
        return model

    def get_fingerprint(self, model: Model) -> Any:
        """Return a value that changes when the predictions of a loaded model may."""
        return self._fingerprints[id(model)]


def get_items(
    argument: str, value: Mapping[str, Any] | None, content: str
) -> list[tuple[str, Any]]:
    if value is not None and not isinstance(value, Mapping):
        raise OptionError(f"{argument} must be a dict, from each column's name to its {content}")
    validate_names(argument, value or ())
    return list((value or {}).items())


def validate_names(argument: str, names: Iterable[Any]) -> None:
    for name in names:
        if not (isinstance(name, str) and name):
            raise OptionError(f"{argument} takes column names as non-empty strings, not {name!r}")


def create_predictors(
    loader: ModelLoader,
    model: Mapping[str, Any] | None,
    score: Mapping[str, Any] | None,
    in_scope: Mapping[str, Any] | None,
    k: int,
    threshold: Threshold,
    segment: str | None,
) -> list[Predictor]:
    """The arguments are those of `annotate`."""
    for value in threshold.values() if isinstance(threshold, Mapping) else [threshold]:
        # As in `predict`, a label's own threshold may be above 1, which excludes the label.
        if not (isinstance(value, Real) and value >= 0) or (
            value is threshold and 1 < value < math.inf
        ):
            raise OptionError(f"threshold must be from 0 to 1, not {value!r}")
    validate_query(k, 0.0)
    predictors: list[Predictor] = []
    for name, source in get_items("model", model, "model"):
        if (loaded := loader.load(source)).options.get("regression"):
            predictors.append(ScorePredictor(name, loaded))
        else:
            thresholds = _create_thresholds(loaded, threshold)
            predictors.append(LabelPredictor(name, loaded, k, thresholds, segment))
    classifiers = [x.model._native for x in predictors if isinstance(x, LabelPredictor)]
    if not classifiers and (segment is not None or isinstance(threshold, Mapping)):
        option = "a threshold for each label" if segment is None else "segment"
        raise OptionError(f"{option} needs a classifier in model= (--model)")
    for label in threshold if isinstance(threshold, Mapping) else ():
        if all(find_label_id(native, label) < 0 for native in classifiers):
            require_label_id(classifiers[0], label)
    for name, value in get_items("score", score, "model"):
        is_pair = isinstance(value, (tuple, list)) and len(value) == 2
        source, label = value if is_pair else (value, None)
        predictors.append(ScorePredictor(name, loader.load(source), label))
    for name, source in get_items("in_scope", in_scope, "model"):
        predictors.append(InScopePredictor(name, loader.load(source)))
    if not predictors:
        raise OptionError("give at least one model= (--model), score= (--score) or in_scope=")
    return predictors


def _create_thresholds(model: Model, threshold: Threshold) -> Array:
    """Return the threshold by label id. A mapping applies only if it names a label of `model`."""
    label_count = model._native.label_count
    if not isinstance(threshold, Mapping):
        return np.full(label_count, threshold, np.float32)
    by_id = {find_label_id(model._native, label): x for label, x in threshold.items()}
    default = 0.0 if by_id.keys() == {-1} else _DEFAULT_LABEL_THRESHOLD
    return np.array([by_id.get(x, default) for x in range(label_count)], np.float32)
