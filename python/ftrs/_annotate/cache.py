"""The file that holds a shard's predictions between the two passes of `keep_top`.

It is a series of frames, each of which starts with its length. The first is a key for the input and
the settings. Each block then has a frame of scores, and a frame of predictions.
"""

import io
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import batched, islice

import numpy as np

from .._files import AnyPath, format_path, read_path_chunks
from ..errors import DataError, MissingFileError
from .annotator import Predictions
from .predictors import Array

_LENGTH_BYTES = 8


def encode_frame(data: bytes) -> bytes:
    return len(data).to_bytes(_LENGTH_BYTES, "little") + data


def encode_block(scores: Array, predictions: Predictions) -> bytes:
    file = io.BytesIO()
    groups = [[predictions.is_blank], *predictions.arrays]
    for array in (np.array([*map(len, groups)]), *(x for group in groups for x in group)):
        np.save(file, array, allow_pickle=False)
    return encode_frame(scores.astype("<f8").tobytes()) + encode_frame(file.getvalue())


def decode_predictions(frame: bytes) -> Predictions:
    file = io.BytesIO(frame)
    (is_blank,), *arrays = [[np.load(file) for _ in range(count)] for count in np.load(file)]
    return Predictions(is_blank, arrays)


def _iter_frames(path: AnyPath) -> Generator[bytes]:
    buffer = bytearray()
    for chunk in read_path_chunks(path):
        buffer += chunk
        while len(buffer) >= (
            end := _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES], "little")
        ):
            yield bytes(buffer[_LENGTH_BYTES:end])
            del buffer[:end]
    if buffer:
        raise DataError(f"{format_path(path)} is damaged; delete it and run annotate again")


def has_key(path: AnyPath, key: bytes) -> bool:
    """Return whether the cache exists, and was written for `key`."""
    try:
        with closing(_iter_frames(path)) as frames:
            return next(frames, None) == key
    except MissingFileError, DataError:
        return False


def iter_cached_blocks(path: AnyPath, score_count: int) -> Iterator[tuple[Array, bytes]]:
    """Yield each block's scores, and the frame for `decode_predictions`."""
    for scores, predictions in batched(islice(_iter_frames(path), 1, None), 2, strict=True):
        yield np.frombuffer(scores, "<f8").reshape(score_count, -1), predictions
