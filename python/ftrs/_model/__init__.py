"""The model class and `load_model`."""

import os
from copy import copy
from typing import IO, Any, Unpack

from .. import _core
from .._compat.handle import Handle
from .._files import format_path, open_local_copy, parse_path
from .._hub import download_file, is_hub_url
from .._options import OPTION_ALIASES, validate_option
from .._progress import TrainingProgress
from .._remote import RemotePath
from .._tables.options import TableArguments, parse_table_options
from .._training_data import read_training_data
from ..errors import ModelFileError, OptionError
from .segmenter import Segmenter
from .stored import Mapped
from .vectors import Vectors


class Model(Segmenter, Vectors):
    """A classifier or a set of word vectors. Any number of threads may use it at once."""

    def __init__(self, model_path: str | os.PathLike[str] | None = None, args: Any = None) -> None:
        """Load a model, like the constructor of fastText's class. Prefer `load_model`."""
        if model_path is not None:
            vars(self).update(vars(load_model(model_path)))
        self.set_args(args)

    def set_args(self, args: Any = None) -> None:
        """Copy the options of `args` to attributes, as in fastText. Predictions are unaffected."""
        for name in OPTION_ALIASES.keys() - {"normalize"}:
            if hasattr(args, name):
                setattr(self, name, getattr(args, name))

    @property
    def f(self) -> Handle:
        """fastText's private interface, for libraries that use it."""
        return Handle(self)

    def fold(self) -> Model:
        """Return an equivalent classifier whose `dim` is the label count, which must be <= `dim`.

        Its predictions are the same, but its word and text vectors are label logits.
        """
        folded = copy(self)
        folded._replace_native(folded._native.fold(self._thread))
        return folded

    def quantize(
        self,
        input: Any = None,
        qout: bool = False,
        cutoff: int = 0,
        retrain: bool = False,
        epoch: int | None = None,
        lr: float | None = None,
        thread: int | None = None,
        verbose: int | None = None,
        dsub: int = 2,
        qnorm: bool = False,
        *,
        labels: Any = None,
        encoding: str | None = None,
        **table: Unpack[TableArguments],
    ) -> None:
        """Compress the model in place. On an error, the model is unchanged.

        Args:
            input: The training data. The keyword-only arguments are those of `train_supervised`.
            qout: Quantize the output matrix too.
            cutoff: Keep only this many words and n-grams; 0 keeps all.
            retrain: Fine-tune the remaining rows on `input`, with `epoch` and `lr`.
            dsub: The size of a subvector, which is encoded in one byte.
            qnorm: Quantize the rows' norms separately from their directions.
        """
        overrides = {"epoch": epoch or None, "lr": lr or None, "verbose": verbose}
        given = {name: validate_option(name, x) for name, x in overrides.items() if x is not None}
        given["thread"] = validate_option("thread", thread or 0)
        pq_options = {
            "dsub": validate_option("dsub", dsub),
            "qnorm": bool(qnorm),
            "qout": bool(qout),
        }
        native, options = self._native, self._get_all_options() | given
        parse_table_options(table)
        if self.is_quantized():
            raise OptionError("the model is quantized already")
        if retrain and (input is None or (isinstance(input, str) and not input)):
            raise OptionError("Need input file path if retraining")
        if 0 < validate_option("cutoff", cutoff) < native.row_count:
            native = native.prune(cutoff, options["thread"])
            if retrain:
                if native.label_count and not self.labels[0].startswith(options["label"]):
                    raise OptionError(
                        "the labels have another prefix; name it in load_model(label=)"
                    )
                options = _core.get_retraining_options(
                    native, {"verbose": options["verbose"]} | given
                )
                corpus = read_training_data(input, labels, table, encoding, options, native).corpus
                token_count, weights = corpus.get_size()["token_count"], self._label_weights
                trainer = _core.Trainer(corpus, options, native, weights, consume_corpus=True)
                with TrainingProgress(options, token_count, trainer.thread_count) as progress:
                    native, _ = trainer.fit(progress)
        self._replace_native(native.quantize(pq_options, options["thread"]))


def load_model(
    path: str | os.PathLike[str] | bytes | IO[bytes],
    mmap: bool = False,
    *,
    label: str = "__label__",
    thread: int = 0,
    pickle_as_path: bool = False,
    lowercase: bool = False,
    dtype: str = "float32",
) -> Model:
    """Load a `.bin` or `.ftz` model of ftrs or fastText from a path, a URL, a binary file or bytes.

    Args:
        path: `hf://OWNER/REPOSITORY[@REVISION]/FILE` is downloaded once and cached. Other URLs,
            such as `s3://`, are downloaded on each call.
        mmap: Memory-map the file instead of copying it, so that processes share one copy and
            loading is instant. The file must then not be overwritten in place; `save_model` does
            that only if this process has the file open for writing.
        label: The label prefix, for a file that does not store it.
        thread: The thread count for loading and for methods without `thread`; 0 uses all cores.
        pickle_as_path: Memory-map the file and pickle only its path, so other processes map it too.
        lowercase: Make a case-sensitive classifier lowercase every text.
        dtype: "int8" rounds the input rows to 8 bits, which takes about a quarter of the memory.
            They are a copy even with `mmap`, and the model cannot be saved.
    """
    threads, prefix = validate_option("thread", thread), validate_option("label", label)
    if not isinstance(dtype, str) or dtype not in ("float32", "int8"):
        raise OptionError(f"dtype must be 'float32' or 'int8', not {dtype!r}")
    conversions, mapped = {"lowercase": bool(lowercase), "int8": dtype == "int8"}, None
    if is_hub_url(path):
        path = download_file(path)
    source: Any = (
        path.read() if hasattr(path, "read") and not isinstance(path, os.PathLike) else path
    )
    # A model file contains NUL bytes, and a path cannot.
    is_content = source is not path or isinstance(source, (bytearray, memoryview))
    is_content = is_content or (isinstance(source, bytes) and b"\0" in source)
    is_remote = not is_content and isinstance(parse_path(source), RemotePath)
    if pickle_as_path and (is_content or is_remote):
        raise OptionError("pickle_as_path needs a path to a local file")
    if is_content:
        import numpy as np

        array = np.frombuffer(source, np.uint8)
        native = _core.Model.from_array(array, True, prefix, threads, conversions)
    else:
        # A download is deleted after loading, so it is not mapped.
        should_map = bool(mmap or pickle_as_path) and not is_remote
        with open_local_copy(source) as local_path:
            try:
                native = _core.Model.load(local_path, should_map, prefix, threads, conversions)
            except ModelFileError as error:
                raise ModelFileError(str(error).replace(local_path, format_path(source))) from None
            mapped = Mapped.from_path(local_path, conversions) if pickle_as_path else None
    model = Model._from_native(native, {"label": label})
    model._thread, model._mapped = threads, mapped
    return model
