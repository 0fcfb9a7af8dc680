"""`model.f`, the private interface of fastText's models."""

from types import SimpleNamespace
from typing import Any

from .._options import AUTOTUNE_DEFAULTS, to_camel_case


def _split_first_line(text: str | bytes) -> tuple[str | bytes, bool]:
    """Return the text up to its first newline, and whether it has one."""
    end = text.find("\n") if isinstance(text, str) else text.find(b"\n")
    return (text, False) if end < 0 else (text[:end], True)


# The private methods that are aliases of public ones.
_PUBLIC_METHODS = {
    "getAnalogies": "get_analogies",
    "getInputMatrix": "get_input_matrix",
    "getLabelId": "get_label_id",
    "getNN": "get_nearest_neighbors",
    "getOutputMatrix": "get_output_matrix",
    "getSubwordId": "get_subword_id",
    "getSubwords": "get_subwords",
    "getWordId": "get_word_id",
    "isQuant": "is_quantized",
    "quantize": "quantize",
    "saveModel": "save_model",
    "setMatrices": "set_matrices",
    "test": "test",
    "testLabel": "test_label",
}


class Handle:
    """`model.f`. Its calls read only a text's first line, and add `</s>` only for a newline."""

    __slots__ = ("_model",)

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        if name not in _PUBLIC_METHODS:
            raise AttributeError(f"ftrs has no model.f.{name}; use the model's public methods")
        return getattr(self._model, _PUBLIC_METHODS[name])

    def predict(
        self, text: str | bytes, k: int, threshold: float, errors: str
    ) -> list[tuple[float, str]]:
        line, has_newline = _split_first_line(text)
        labels, probabilities = self._model._native.predict(
            line, k, threshold, errors, has_newline, None
        )
        return list(zip(probabilities.tolist(), labels, strict=True))

    def multilinePredict(self, lines: list[str], k: int, threshold: float, errors: str) -> Any:
        first_lines = [_split_first_line(line) for line in lines]
        if all(has_newline for _, has_newline in first_lines):
            return self._model.predict([line for line, _ in first_lines], k, threshold, errors)
        results = [
            self._model._native.predict(x, k, threshold, errors, end, None)
            for x, end in first_lines
        ]
        labels, probabilities = zip(*results, strict=True)
        return [list(x) for x in labels], [x.astype("float32") for x in probabilities]

    def getArgs(self) -> SimpleNamespace:
        options = self._model._get_all_options()
        options |= {"loss": self._model.loss, "model": self._model.model}
        others = dict(input="", output="", saveOutput=False, qout=False, retrain=False, qnorm=False)
        aliased = {to_camel_case(name): x for name, x in (AUTOTUNE_DEFAULTS | options).items()}
        return SimpleNamespace(**aliased, **others, cutoff=0, dsub=2)

    def _list_entries(self, labels: bool, errors: str) -> tuple[list[str], list[int]]:
        native = self._model._native
        return native.list_tokens(labels, errors), native.list_counts(labels)

    def getVocab(self, errors: str) -> tuple[list[str], list[int]]:
        return self._list_entries(False, errors)

    def getLabels(self, errors: str) -> tuple[list[str], list[int]]:
        return self._list_entries(True, errors)

    def loadModel(self, path: str) -> None:
        loaded, state = type(self._model)(path), vars(self._model)
        # A loaded model has no instance value that would overwrite these.
        for name in ("metadata", "report", "trials", "_label_weights"):
            state.pop(name, None)
        state.update(vars(loaded))
