"""Loads `pretrained_vectors`: a static embedding, a `.vec` file or a model."""

import os
from typing import Any

from . import _core
from ._files import is_path
from ._hub import download_directory, import_hub_extra, is_hub_url
from ._input.sources import open_streams
from ._messages import escape_controls, warn
from ._model import Model, load_model
from ._options import SUPERVISED_DEFAULTS, Options
from .errors import DataError, MissingFileError

# These files are data. Nothing else in a repository is downloaded or run.
_TOKENIZER_FILE, _TENSOR_FILE = _EMBEDDING_FILES = ("tokenizer.json", "model.safetensors")
# The tensor's name in model2vec's layout, and in that of Sentence Transformers.
_TENSOR_NAMES = ("embeddings", "embedding.weight")


def load_pretrained_vectors(given: Options) -> _core.WordVectors:
    """Load the vectors that the option `pretrained_vectors` of `given` names."""
    options = SUPERVISED_DEFAULTS | given
    source, thread = options["pretrained_vectors"], options["thread"]
    if isinstance(source, _core.WordVectors):
        return source
    if is_hub_url(source) or (is_path(source) and os.path.isdir(source)):
        return _load_static_embedding(os.fsdecode(source), options["verbose"] >= 2)
    if is_path(source) and os.path.isfile(source) and os.access(source, os.R_OK):
        with open(source, "rb") as file:
            if int.from_bytes(file.read(4), "little") == _core.MAGIC:
                source = load_model(source, mmap=True, thread=thread)
    if isinstance(source, Model):
        return _core.WordVectors.from_model(source._native, thread)
    streams = open_streams(source, error_template="{} cannot be opened for loading!")
    vectors = _core.WordVectors.read(streams, thread)
    if vectors.header_warning:
        warn(vectors.header_warning)
    return vectors


def _load_static_embedding(source: str, show_progress: bool) -> _core.WordVectors:
    """Load a model2vec directory, or a Hub repository with the same files."""
    tokenizers = import_hub_extra("tokenizers", source)
    safetensors = import_hub_extra("safetensors", source)
    directory, name = source, escape_controls(source)
    if is_hub_url(source):
        directory = download_directory(source, _EMBEDDING_FILES, show_progress)
    tokenizer_path, tensor_path = (os.path.join(directory, file) for file in _EMBEDDING_FILES)
    for path in (tokenizer_path, tensor_path):
        if not os.path.isfile(path):
            file = os.path.basename(path)
            raise MissingFileError(f"{name} is not a model2vec embedding: it has no {file}")
    try:
        tokenizer = tokenizers.Tokenizer.from_file(tokenizer_path)
    except Exception as error:  # The library raises no more specific type.
        raise DataError(f"cannot read {_TOKENIZER_FILE} of {name}: {error}") from error
    try:
        with safetensors.safe_open(tensor_path, "numpy") as tensors:
            vectors = _read_token_vectors(tensors)
    except (safetensors.SafetensorError, TypeError, ValueError, IndexError) as error:
        raise DataError(f"cannot read {_TENSOR_FILE} of {name}: {error}") from error
    if len(vectors) != (token_count := tokenizer.get_vocab_size()):
        raise DataError(f"{name} has {len(vectors):,} vectors for {token_count:,} tokens")

    tokenizer.no_padding()
    tokenizer.no_truncation()
    added_tokens = tokenizer.get_added_tokens_decoder()
    special_ids = {token_id for token_id, token in added_tokens.items() if token.special}

    def encode_words(words: list[str]) -> list[list[int]]:
        encodings = tokenizer.encode_batch_fast(words, add_special_tokens=False)
        return [[i for i in encoding.ids if i not in special_ids] for encoding in encodings]

    texts = _decode_tokens(tokenizer, token_count)
    for token_id in special_ids:
        texts[token_id] = ""
    return _core.WordVectors.from_tokens(name, texts, vectors, encode_words)


def _read_token_vectors(tensors: Any) -> Any:
    """Return one vector per token. A quantized vocabulary has a `mapping` and `weights` too."""
    names = tensors.keys()
    name = next((name for name in _TENSOR_NAMES if name in names), None)
    if name is None:
        raise ValueError("it has no tensor 'embeddings', so it is not a static embedding")
    vectors = tensors.get_tensor(name)
    if vectors.ndim != 2:
        raise ValueError(f"the tensor {name!r} has the shape {vectors.shape}, not two dimensions")
    if "mapping" in names:
        vectors = vectors[tensors.get_tensor("mapping")]
    if "weights" in names:
        vectors = vectors * tensors.get_tensor("weights").astype("float32")[:, None]
    return vectors.astype("float32", order="C", copy=False)


def _decode_tokens(tokenizer: Any, token_count: int) -> list[str]:
    """Return the text of each token, with a leading space if it starts a word."""
    tokens = (tokenizer.id_to_token(token_id) or "" for token_id in range(token_count))
    if (decoder := tokenizer.decoder) is None:
        return [f" {token}" for token in tokens]
    # A decoder strips the space before the first token, so another token precedes each.
    return [decoder.decode(["a", token])[1:] for token in tokens]
