"""The helpers of `fasttext.util`."""

import os
import re
from collections.abc import Collection, Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._model import Model
from ._progress import StatusLine
from .errors import FileError, OptionError

BASE_URL = "https://dl.fbaipublicfiles.com/fasttext/vectors-crawl/"
_CHUNK_BYTES = 1 << 20


def test(
    predictions: Sequence[Collection[Any]], labels: Sequence[Collection[Any]], k: int = 1
) -> tuple[float, float]:
    """Return precision and recall at `k` of `predictions` against `labels`."""
    pairs = list(zip(predictions, labels, strict=False))
    true_positives = sum(label in true for predicted, true in pairs for label in predicted)
    return true_positives / (k * len(pairs)), true_positives / sum(len(true) for _, true in pairs)


def find_nearest_neighbor(
    query: NDArray[Any],
    vectors: NDArray[Any],
    ban_set: Container[int],
    cossims: NDArray[Any] | None = None,
) -> int:
    """Return the row of `vectors`, outside `ban_set`, with the largest dot product."""
    products = np.matmul(vectors, query, out=cossims).astype(np.float64)
    for _ in products:
        best = int(products.argmax())
        if best not in ban_set:
            return best
        products[best] = -np.inf
    raise OptionError("every row is banned")


def reduce_model(ft_model: Model, target_dim: int) -> Model:
    """Reduce a model's `dim` in place, keeping its input rows' principal components."""
    if not 1 <= target_dim <= ft_model.get_dimension():
        raise OptionError(f"target_dim must be from 1 to {ft_model.get_dimension()}")
    if ft_model.is_quantized():
        raise OptionError("Can't get quantized Matrix")
    native = ft_model._native
    sample = native.get_matrix("input", 100_000, ft_model._thread)
    centered = sample - sample.mean(axis=0)
    _, ascending = np.linalg.eigh(centered.T @ centered)
    components = np.ascontiguousarray(ascending.T[::-1][:target_dim], np.float32)
    ft_model._replace_native(native.project(components, ft_model._thread))
    return ft_model


def download_model(lang_id: str, if_exists: str = "strict", dimension: None = None) -> str | None:
    """Download fastText's Common Crawl vectors for a language into the working directory.

    Returns the file's name. If it is there already, `if_exists` says what happens: "ignore"
    returns the name, "strict" returns None, and "overwrite" fetches it again.
    """
    import gzip
    import zlib
    from http.client import HTTPException
    from urllib.request import urlopen

    if not re.fullmatch("[a-z]{2,3}", lang_id):
        raise OptionError(f"Invalid lang id {lang_id!r}; use a Wikipedia code such as 'en' or 'zh'")
    if if_exists not in ("strict", "ignore", "overwrite"):
        raise OptionError(f"if_exists must be 'strict', 'ignore' or 'overwrite', not {if_exists!r}")
    name = f"cc.{lang_id}.300.bin"
    if os.path.isfile(name) and if_exists != "overwrite":
        if if_exists == "ignore":
            return name
        print(f"{name} exists. To fetch it again, pass if_exists='overwrite'.")
        return None
    is_local = os.path.isfile(f"{name}.gz") and if_exists != "overwrite"
    source = f"{name}.gz" if is_local else f"{BASE_URL}{name}.gz"
    try:
        with (
            _core.OutputFile(name) as file,
            open(source, "rb") if is_local else urlopen(source, timeout=60) as archive,
            gzip.open(archive) as content,
            StatusLine() as status_line,
        ):
            while chunk := content.read(_CHUNK_BYTES):
                file.write(chunk)
                if status_line.is_due():
                    status_line.draw(f"Decompressed {content.tell() >> 20:,} MB of {source}")
            if content.tell() == 0:
                raise EOFError("it is empty")
    except (OSError, EOFError, HTTPException, zlib.error) as error:
        raise FileError(f"cannot get {source}: {error}") from error
    return name
