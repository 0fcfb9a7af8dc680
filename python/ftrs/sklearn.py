"""Estimators for scikit-learn. They take raw texts, so no vectorizer comes before them."""

from copy import copy
from functools import cached_property
from itertools import chain, compress, groupby
from numbers import Integral
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from ._columns import to_list
from ._core import is_han_or_kana
from ._input.labels import encode_label, is_indicator_matrix
from ._input.stream import BatchSource
from ._options import Options
from ._training import train_supervised, train_unsupervised
from .errors import DataError, OptionError

__all__ = ["FastTextClassifier", "FastTextVectorizer"]

# The minimum product of corpus size and epochs, below which word vectors are undertrained.
_MIN_TRAINING_TOKENS = 3e6
# LogisticRegression's default penalty suits vectors of this norm.
_VECTOR_NORM = 3.0
# A run of this many Han or kana characters is too long to be one word.
_MIN_UNSEGMENTED_RUN = 5


def _get_text_column(X: Any) -> Any:
    """Return the texts of a column, or of a table that has only one."""
    if isinstance(X, (str, bytes)):
        raise DataError("X must be a collection of texts, not one string")
    shape: tuple[int, ...] = getattr(X, "shape", ())
    if len(shape) > 1 and (shape[1] != 1 or issparse(X)):
        raise DataError(f"X must be one column of raw texts, not a table of shape {shape}")
    return np.asarray(X, dtype=object)[:, 0] if len(shape) > 1 else X


def _reject_nulls(values: NDArray[Any]) -> NDArray[Any]:
    if (nulls := np.flatnonzero(np.isnan(values[:, 0]))).size:
        raise DataError(f"the text in row {nulls[0]} is null, or has no known word")
    return values


class _TextEstimator(BaseEstimator):  # type: ignore[misc]
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.non_deterministic = self._get_thread_count() != 1
        return tags

    def _store_parameters(self, parameters: Options) -> None:
        for name in parameters.keys() - {"self"}:
            setattr(self, name, parameters[name])

    def _get_options(self) -> Options:
        options: Options = self.get_params()
        del options["n_jobs"]
        seed = options.pop("random_state")
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        return {**options, "seed": seed, "thread": self._get_thread_count()}

    def _get_thread_count(self) -> int:
        """Return `n_jobs` as joblib counts it, or else `thread`; 0 is every core."""
        return int((self.thread or 0) if self.n_jobs is None else effective_n_jobs(self.n_jobs))


class FastTextClassifier(ClassifierMixin, _TextEstimator):  # type: ignore[misc]
    """A text classifier. The parameters are those of `train_supervised`; None leaves one unset.

    `y` has one label of any type for each text. For several labels per text, it is a matrix of 0s
    and 1s or a list of lists, the loss defaults to "ova", and `predict` returns the same form.

    Attributes:
        model_: The `ftrs.Model`, for saving, quantizing and explaining.
        classes_: The labels, sorted.
    """

    def __init__(
        self,
        *,
        recipe: str | None = None,
        lr: float | None = None,
        dim: int | None = None,
        epoch: int | None = None,
        loss: str | None = None,
        word_ngrams: int | None = None,
        minn: int | None = None,
        maxn: int | None = None,
        bucket: int | None = None,
        min_count: int | None = None,
        neg: int | None = None,
        pretrained_vectors: str | None = None,
        normalize: bool | None = None,
        portable: bool | None = None,
        label_noise: float | None = None,
        class_weight: Any = None,
        thread: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _read_labels(self, y: Any) -> Any:
        """Set `classes_`, and return each text's labels."""
        if y is None:
            raise DataError("this estimator requires y to be passed, but the target y is None")
        shape: tuple[int, ...] = getattr(y, "shape", ())
        if shape[1:] == (1,) and not issparse(y):
            y, shape = column_or_1d(np.asarray(y), warn=True), shape[:1]
        dtype = y.dtype if isinstance(y, np.ndarray) and y.dtype != object else None
        # Python's own values keep their type, and a set of them is fast to build.
        y = to_list(y) if len(shape) < 2 else y
        is_multilabel = (
            isinstance(y, list) and y and isinstance(y[0], (list, tuple, set, np.ndarray))
        )
        if is_multilabel:
            rows = [to_list(row) for row in y]
            if not is_indicator_matrix(rows):
                values = set(chain.from_iterable(rows))
                self._form, self.classes_ = "lists", np.array(sorted(values))
                return rows
        if is_multilabel or len(shape) == 2:
            matrix = y.toarray() if issparse(y) else np.asarray(y)
            if not np.isin(matrix, (0, 1)).all():
                raise DataError("a matrix y must hold only 0s and 1s")
            self._form, self.classes_ = "matrix", np.arange(matrix.shape[1])
            return [np.flatnonzero(row).tolist() for row in matrix]
        label_set = set(y)
        distinct = np.array(list(label_set), dtype=dtype)
        check_classification_targets(np.repeat(distinct, 3))
        self._form, self.classes_ = "single", np.unique(distinct)
        if set(self.classes_.tolist()) != label_set:
            raise DataError("y mixes labels of different types")
        return y

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on texts and their labels. On an error, the estimator is unchanged."""
        fitted = copy(self)
        fitted._train(X, y, sample_weight)
        self.__dict__.update(fitted.__dict__)
        return self

    def _train(self, X: Any, y: Any, sample_weight: Any) -> None:
        labels, options = self._read_labels(y), self._get_options()
        if self._form != "single":
            options["loss"] = options["loss"] or "ova"
        if isinstance(weights := options["class_weight"], dict):
            known = self.classes_.tolist()
            # A fold may lack a class. As in scikit-learn, that is fine if all others have weights.
            unknown = [label for label in weights if label not in known]
            if unknown and not all(label in weights for label in known):
                raise OptionError(f"class_weight has {unknown[0]!r}, which is not a label in y")
            # A label whose every text has no weight is never read.
            kept = labels if sample_weight is None else compress(labels, sample_weight)
            read = set(kept if self._form == "single" else chain.from_iterable(kept))
            options["class_weight"] = {label: weights.get(label, 1.0) for label in read}
        self.model_ = train_supervised(
            _get_text_column(X), labels=labels, sample_weight=sample_weight, **options
        )
        self._class_indices = self._find_class_indices()

    def _find_class_indices(self) -> NDArray[np.intp]:
        """Return the index in `classes_` of each of the model's labels."""
        indices = {encode_label(label): i for i, label in enumerate(self.classes_.tolist())}
        return np.array([indices[token] for token in self.model_.labels])

    # It is derived on first use in an estimator that was unpickled without it.
    _class_indices = cached_property(_find_class_indices)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return a column for each of `classes_`. With one label per text, each row sums to 1."""
        check_is_fitted(self)
        model_probabilities = _reject_nulls(
            self.model_.predict_proba(_get_text_column(X), thread=self._get_thread_count())
        )
        probabilities = np.zeros((len(model_probabilities), len(self.classes_)))
        probabilities[:, self._class_indices] = model_probabilities
        if self._form == "single":
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def predict(self, X: Any) -> Any:
        """Return each text's top label; or, if multilabel, those with a probability over 0.5."""
        check_is_fitted(self)
        if self._form == "single":
            best, probabilities = self.model_.top_k(
                _get_text_column(X), thread=self._get_thread_count()
            )
            _reject_nulls(probabilities)
            return self.classes_[self._class_indices[best[:, 0]]]
        selected = self.predict_proba(X) > 0.5
        if self._form == "matrix":
            return selected.astype(int)
        return [self.classes_[row].tolist() for row in selected]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the fraction of the texts whose labels are predicted exactly."""
        check_is_fitted(self)
        if self._form != "lists":
            return float(super().score(X, y, sample_weight))
        is_correct = [set(a) == set(b) for a, b in zip(self.predict(X), to_list(y), strict=True)]
        return float(np.average(is_correct, weights=sample_weight))


def _segment_text(text: str) -> str:
    """Insert spaces between the characters of each long run of Chinese or Japanese."""
    parts = []
    for is_unspaced, group in groupby(text, lambda character: is_han_or_kana(ord(character))):
        run = "".join(group)
        parts.append(
            f" {' '.join(run)} " if is_unspaced and len(run) >= _MIN_UNSEGMENTED_RUN else run
        )
    return "".join(parts)


def _segment_texts(X: Any) -> list[Any]:
    texts = to_list(_get_text_column(X))
    return [_segment_text(x) if isinstance(x, str) and not x.isascii() else x for x in texts]


class FastTextVectorizer(TransformerMixin, _TextEstimator):  # type: ignore[misc]
    """Learns word vectors from texts, and turns texts into features for a linear model.

    A text becomes the mean of its words' vectors, centred and scaled to a fixed length. The
    parameters are those of `train_unsupervised`. Unset ones suit topics and the size of the text.

    Attributes:
        model_: The `ftrs.Model`.
        mean_: The mean vector of the training texts.
    """

    def __init__(
        self,
        *,
        model: str = "skipgram",
        lr: float | None = None,
        dim: int | None = None,
        epoch: int | None = None,
        ws: int | None = None,
        loss: str | None = None,
        minn: int | None = None,
        maxn: int | None = None,
        bucket: int | None = None,
        min_count: int = 1,
        neg: int | None = None,
        t: float | None = None,
        pretrained_vectors: str | None = None,
        thread: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        self._store_parameters(locals())

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the word vectors. `y` is ignored."""
        texts = _segment_texts(X)
        words = 1 + sum(len(text.split()) for text in texts if isinstance(text, (str, bytes)))
        # A wide window, with little subsampling, captures topics.
        defaults: Options = {"ws": 20, "t": 1e-3, "bucket": min(10 * words, 2_000_000)}
        defaults["epoch"] = min(max(round(_MIN_TRAINING_TOKENS / words), 5), 200)
        given = {name: value for name, value in self._get_options().items() if value is not None}
        source = BatchSource("the texts", lambda: [(texts, None)], is_labeled=False)
        self.model_ = train_unsupervised(source, **defaults | given)
        self.mean_ = self.model_.embed(texts, thread=self._get_thread_count()).mean(axis=0)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> NDArray[np.float32]:
        """Train the word vectors, and transform the same texts."""
        texts = X if hasattr(X, "__len__") or hasattr(X, "shape") else list(X)
        return self.fit(texts).transform(texts)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return an (n, dim) array."""
        check_is_fitted(self)
        vectors = _reject_nulls(
            self.model_.embed(_segment_texts(X), thread=self._get_thread_count())
        )
        # A text with no words stays at the origin.
        vectors -= self.mean_ * vectors.any(axis=1, keepdims=True)
        vectors *= _VECTOR_NORM / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return a name for each column of the result."""
        check_is_fitted(self)
        return np.array([f"fasttext{i}" for i in range(self.model_.get_dimension())], dtype=object)
