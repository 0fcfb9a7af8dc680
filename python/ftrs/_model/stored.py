"""The base of every model: options, dictionary, matrices and serialization."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import IO, TYPE_CHECKING, Any, NamedTuple, Self

from .. import _core
from .._files import get_file_signature, open_output
from .._hub import is_hub_url
from .._label_ids import find_label_id
from .._options import (
    HEADER_OPTIONS,
    OPTION_ALIASES,
    SUPERVISED_DEFAULTS,
    Options,
    loss_name,
    model_name,
)
from ..errors import ModelFileError, OptionError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

    from ..report import Report

    Floats = NDArray[np.float32]

# What fastText reports for the options that a file does not store.
_FALLBACK_OPTIONS = SUPERVISED_DEFAULTS | {"lr": 0.05, "thread": 12, "recipe": None}


class Mapped(NamedTuple):
    """The file of a model that pickles as its path. Saved pickles refer to this class by name."""

    path: str
    signature: list[int]
    # `lowercase` and `int8`, which the file does not record.
    conversions: dict[str, bool] | None = None

    @classmethod
    def from_path(cls, path: str, conversions: dict[str, bool] | None) -> Mapped:
        return cls(os.path.abspath(path), get_file_signature(path), conversions)

    def load_native(self, prefix: str) -> _core.Model:
        native = _core.Model.load(self.path, True, prefix, 0, self.conversions or {})
        if get_file_signature(self.path) != self.signature:
            raise ModelFileError(f"{self.path} has changed since the pickled model was loaded")
        return native


class BaseModel:
    """The part of `Model` that holds the weights."""

    _native: _core.Model
    options: Options
    """The options under their snake_case names; for a model that fastText trained, its header's."""
    history: list[dict[str, Any]]
    """For each epoch of training: its number, its loss, and any validation scores."""

    trials: Sequence[dict[str, Any]] = ()
    """After autotune, each trial's options, outcome, score and seconds."""
    _mapped: Mapped | None = None
    # The thread count from training or loading, for the methods that have no `thread`.
    _thread: int = 0
    # The weights from `class_weight`, for retraining after pruning.
    _label_weights: dict[bytes, float] | None = None

    @classmethod
    def _from_native(
        cls,
        native: _core.Model,
        options: Options,
        history: list[dict[str, Any]] | None = None,
    ) -> Self:
        model = cls.__new__(cls)
        model._set_native(native, options, history)
        return model

    def _set_native(
        self, native: _core.Model, options: Options, history: list[dict[str, Any]] | None = None
    ) -> None:
        self._native, self.history = native, list(history or [])
        stored = native.options()
        known = (
            stored.keys() - {"verbose"} if native.trained_by() else (*HEADER_OPTIONS, "lowercase")
        )
        self.options = options | {name: x for name, x in stored.items() if name in known}
        self._token_lists: dict[bool, list[str]] = {}
        self._last_thresholds: tuple[dict[Any, float], _core.LabelThresholds] | None = None
        self._label_subsets: dict[tuple[Any, ...], _core.LabelSubset] = {}

    def _replace_native(self, native: _core.Model) -> None:
        self._set_native(native, self.options, self.history)
        self._mapped = None

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """User-defined data that is saved with a classifier. It must be JSON-serializable."""
        import json

        return dict(json.loads(self._native.metadata() or "{}"))

    @cached_property
    def report(self) -> Report | None:
        """After training with a fraction as `validation`, the results on the held-out examples.

        It is saved and pickled with the model, but without its `mistakes`, which contain text.
        """
        if (saved := self._native.report()) is None:
            return None
        import json

        from ..report import Report

        try:
            return Report._from_saved(json.loads(saved), self.labels, self._get_all_options())
        except (LookupError, TypeError, ValueError, RecursionError) as error:
            raise ModelFileError(f"the model's saved report is damaged: {error!r}") from None

    def _set_report(self, report: Report) -> None:
        import json

        saved = json.dumps(report._to_saved(self.labels), allow_nan=False, separators=(",", ":"))
        self._replace_native(self._native.with_report(saved))
        self.report = report

    def _get_native_with_metadata(self) -> _core.Model:
        if "metadata" not in vars(self):
            return self._native
        import json

        try:
            text = json.dumps({**self.metadata}, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise OptionError(f"metadata must be a JSON-serializable dict: {error}") from None
        return self._native.with_metadata(text if self.metadata else None)

    def _get_all_options(self) -> Options:
        return _FALLBACK_OPTIONS | self.options

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Each option is an attribute, in snake_case and camelCase."""

    def __repr__(self) -> str:
        words, labels = self._native.word_count, self._native.label_count
        summary = ", ".join(f"{name}={self.options[name]}" for name in ("model", "loss", "dim"))
        return f"<ftrs.Model {summary}, {words:,} words, {labels:,} labels>"

    def to_bytes(self) -> bytes:
        """Return the bytes that `save_model` writes, which `load_model` accepts."""
        file = io.BytesIO()
        self.save_model(file)
        return file.getvalue()

    def _serialize(self) -> bytes:
        """Like `to_bytes`, but also accepts 8-bit rows, which only ftrs can read back."""
        file = io.BytesIO()
        self._write("serialized", file)
        return file.getvalue()

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        # The report is restored from the model's bytes, which have no training text.
        if self._native.report() is not None:
            state.pop("report", None)
        return state | {
            "_native": None if self._mapped else self._serialize(),
            "_token_lists": {},
            "_label_subsets": {},
            "_last_thresholds": None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        import numpy as np

        vars(self).update(state, _token_lists={}, _label_subsets={}, _last_thresholds=None)
        if self._mapped:
            self._native = self._mapped.load_native(self.options["label"])
        else:
            array = np.frombuffer(state["_native"], np.uint8)
            self._native = _core.Model.from_array(array, True, self.options["label"])

    def __copy__(self) -> Self:
        # The core's model never changes, so copies can share it.
        copy = self._from_native(
            self._get_native_with_metadata(), self.options, [dict(x) for x in self.history]
        )
        vars(copy).update(
            {name: x for name, x in vars(self).items() if name != "metadata"} | vars(copy)
        )
        return copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.__copy__()

    def _write(self, part: str, path: Any) -> None:
        if hasattr(path, "write") and not isinstance(path, os.PathLike):
            return self._get_native_with_metadata().write(part, self._thread, path.write)
        if is_hub_url(path):
            raise OptionError("hf:// is read-only; save to a local file, then run `hf upload`")
        with open_output(path) as file:
            # The core writes to a local file without the GIL.
            sink = file if isinstance(file, _core.OutputFile) else file.write
            self._get_native_with_metadata().write(part, self._thread, sink)

    def save_model(self, path: str | os.PathLike[str] | IO[bytes]) -> None:
        """Write the model in fastText's format, to a path, a URL or an open binary file.

        A file at the path is replaced atomically.
        """
        self._write("model", path)

    def save_vectors(self, path: str | os.PathLike[str]) -> None:
        """Write the word vectors as a `.vec` text file."""
        self._write("word_vectors", path)

    def get_dimension(self) -> int:
        """Return the dimension of the vectors."""
        return int(self.options["dim"])

    def is_quantized(self) -> bool:
        """Return whether the input matrix is product-quantized."""
        return self._native.is_quantized()

    def _list_entries(self, labels: bool, include_freq: bool, errors: str) -> Any:
        labels = labels and self.options["model"] == "supervised"
        tokens = self._native.list_tokens(labels, errors)
        if not include_freq:
            return tokens
        import numpy as np

        return tokens, np.array(self._native.list_counts(labels), dtype=np.int64)

    def get_words(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        """Return the words in id order; with `include_freq`, also an array of their counts."""
        return self._list_entries(False, include_freq, on_unicode_error)

    def get_labels(self, include_freq: bool = False, on_unicode_error: str = "strict") -> Any:
        """Return the labels like `get_words`. A word-vector model's labels are its words."""
        return self._list_entries(True, include_freq, on_unicode_error)

    def _get_cached_tokens(self, labels: bool, list_tokens: Callable[[], list[str]]) -> list[str]:
        if labels not in self._token_lists:
            self._token_lists[labels] = list_tokens()
        return self._token_lists[labels]

    @property
    def words(self) -> list[str]:
        """The words, in the order of their ids."""
        return self._get_cached_tokens(False, self.get_words)

    @property
    def labels(self) -> list[str]:
        """The labels, in the order of their ids."""
        return self._get_cached_tokens(True, self.get_labels)

    def __contains__(self, word: object) -> bool:
        return (
            isinstance(word, (str, bytes))
            and 0 <= self._native.find_token_id(word) < self._native.word_count
        )

    def get_word_id(self, word: str) -> int:
        """Return a token's index in the dictionary, where labels follow words, or -1."""
        return self._native.find_token_id(word)

    def get_label_id(self, label: str | int) -> int:
        """Return a label's index in `labels`, by its token or its plain name; or -1."""
        return find_label_id(self._native, label)

    def get_subword_id(self, subword: str) -> int:
        """Return the input row of a character n-gram, or -1 if it was pruned."""
        row = self._native.find_subword_id(subword)
        if row is not None:
            return row
        if self.options["bucket"] == 0:
            raise OptionError("the model has no n-grams, so a subword has no row")
        return -1

    def get_subwords(
        self, word: str, on_unicode_error: str = "strict"
    ) -> tuple[list[str], NDArray[np.int64]]:
        """Return the word, if it is known, and its character n-grams; and their input rows."""
        return self._native.list_subwords(word, on_unicode_error)

    def get_line(self, text: Any, on_unicode_error: str = "strict") -> tuple[list[Any], list[Any]]:
        """Return a text's words, with `</s>`, and its known labels; or lists for several texts."""
        if isinstance(text, (str, bytes)):
            return self._native.split_line(text, on_unicode_error)
        lines = [self._native.split_line(each, on_unicode_error) for each in text]
        return [line[0] for line in lines], [line[1] for line in lines]

    def normalize(self, text: Any) -> Any:
        """Return the normalized text, or a list for several. Other readers need this as input."""
        if isinstance(text, (str, bytes)):
            return self._native.normalize(text)
        return [self._native.normalize(each) for each in text]

    def get_input_vector(self, ind: int) -> Floats:
        """Return one row of the input matrix."""
        return self._native.get_input_row(ind)

    def _copy_matrix(self, side: str) -> Floats:
        if self.is_quantized():
            raise OptionError("Can't get quantized Matrix")
        return self._native.get_matrix(side, None, self._thread)

    def get_input_matrix(self) -> Floats:
        """Return a copy of the input matrix: a row for each word, then for each bucket."""
        return self._copy_matrix("input")

    def get_output_matrix(self) -> Floats:
        """Return a copy of the output matrix: a row for each label, or word."""
        return self._copy_matrix("output")

    def set_matrices(self, input_matrix: ArrayLike, output_matrix: ArrayLike) -> None:
        """Replace both matrices with copies of the arguments. Their width becomes `dim`."""
        import numpy as np

        matrices = [np.ascontiguousarray(x, np.float32) for x in (input_matrix, output_matrix)]
        if any(matrix.ndim != 2 for matrix in matrices):
            raise OptionError("both matrices must have two dimensions")
        if self._native.is_pruned():
            raise OptionError("a pruned model's matrices cannot be replaced")
        self._replace_native(self._native.with_matrices(*matrices))


class _OptionAttribute:
    """One option as an attribute. A `__getattr__` for them all would slow every method call."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: BaseModel | None, owner: type | None = None) -> Any:
        if model is None or not hasattr(model, "options"):
            raise AttributeError(f"only a loaded or trained model has {self._name!r}")
        value = model._get_all_options()[self._name]
        enum = {"loss": loss_name, "model": model_name}.get(self._name)
        return enum[value] if enum else value


for _alias, _name in OPTION_ALIASES.items():
    # `normalize` is a method too.
    if _name in _FALLBACK_OPTIONS and not hasattr(BaseModel, _alias):
        setattr(BaseModel, _alias, _OptionAttribute(_name))
