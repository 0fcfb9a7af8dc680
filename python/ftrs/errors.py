"""The errors that ftrs raises. Each is also the built-in type that fastText would raise."""


class Error(Exception):
    """The base class of every ftrs error."""


class OptionError(Error, ValueError):
    """An option's value is impossible, or a call does not suit the model."""


class UnknownOptionError(Error, TypeError):
    """An option is misspelled, given twice, or of the wrong type."""


class DataError(Error, ValueError):
    """Text, labels, weights or vectors cannot be used as they are."""


class ModelFileError(Error, ValueError):
    """A file is not a valid model."""


class FileError(Error, OSError, ValueError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file, or its directory, does not exist."""


class DivergenceError(Error, RuntimeError):
    """The weights are no longer finite."""


class AutotuneError(Error, RuntimeError):
    """No trial met the limits of time and size."""


class DataWarning(UserWarning):
    """The input is usable, but some of it was skipped or may have been misread."""
