"""Downloads `hf://OWNER/REPOSITORY[@REVISION][/PATH]` into the Hugging Face cache."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from typing import Any, TypeGuard

from ._messages import escape_controls, format_items
from .errors import FileError, MissingFileError, OptionError

_MODEL_SUFFIXES = (".bin", ".ftz")
_MAX_TIMEOUT_SECONDS = 86_400


def is_hub_url(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.startswith("hf://")


def import_hub_extra(module: str, source: str) -> Any:
    """Import `module`, which the extra `hub` installs and reading `source` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        message = f"reading {escape_controls(source)} needs {module}: pip install 'ftrs[hub]'"
        raise OptionError(message) from error


def download_file(url: str) -> str:
    """Return the path of the cached copy of the model file at `url`."""
    hub, repository, path = _parse_url(url)
    with _translate_hub_errors(url, repository):
        if not path:
            names = [x for x in hub.list_repo_files(**repository) if x.endswith(_MODEL_SUFFIXES)]
            choices = escape_controls(format_items(names)) or "none"
            raise OptionError(
                f"{escape_controls(url)} is a repository; append a file name. "
                f"Its .bin and .ftz files: {choices}"
            )
        return str(hub.hf_hub_download(filename=path, **repository))


def download_directory(url: str, patterns: Sequence[str], show_progress: bool = True) -> str:
    """Download the files under `url` that match the glob `patterns`, and return their directory."""
    hub, repository, path = _parse_url(url)
    allowed = [f"{path}/{pattern}" if path else pattern for pattern in patterns]
    with (
        nullcontext() if show_progress else hub.utils.disable_progress_bars(),
        _translate_hub_errors(url, repository),
    ):
        # One file is nearly all of the bytes, so parallel workers would only add connections.
        snapshot = hub.snapshot_download(allow_patterns=allowed, max_workers=1, **repository)
    directory = os.path.join(snapshot, path)
    if not os.path.isdir(directory):
        raise MissingFileError(f"{escape_controls(url)} has none of {', '.join(patterns)}")
    return directory


def _parse_url(url: str) -> tuple[Any, dict[str, Any], str]:
    """Return `huggingface_hub`, the arguments that select the repository, and the path in it."""
    hub = import_hub_extra("huggingface_hub", url)
    # A timeout of decades in this variable would overflow the HTTP client's call to epoll.
    constants = import_module("huggingface_hub.constants")
    vars(constants)["HF_HUB_ETAG_TIMEOUT"] = min(
        constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS
    )
    try:
        parts = hub.parse_hf_uri(url)
    except ValueError:
        parts = None
    if parts is None or parts.type == "bucket":
        raise OptionError(f"{url!r} is not of the form hf://OWNER/REPOSITORY[@REVISION][/FILE]")
    repository = {"repo_id": parts.id, "repo_type": parts.type, "revision": parts.revision}
    return hub, repository, parts.path_in_repo


@contextmanager
def _translate_hub_errors(url: str, repository: dict[str, Any]) -> Iterator[None]:
    """Raise an error that says which is missing: access, repository, revision, file or network."""
    errors, httpx = (
        import_module("huggingface_hub.errors"),
        import_module("huggingface_hub.utils").httpx,
    )
    prefix, name = f"cannot download {escape_controls(url)}:", repository["repo_id"]
    login_hint = "set HF_TOKEN or run `hf auth login`"
    try:
        yield
    except errors.GatedRepoError as error:
        message = f"{prefix} {name} is gated; accept its terms on the Hub, and {login_hint}"
        raise FileError(message) from error
    except errors.RepositoryNotFoundError as error:
        message = f"{prefix} there is no repository {name}; if it is private, {login_hint}"
        raise MissingFileError(message) from error
    except errors.RevisionNotFoundError as error:
        message = f"{prefix} {name} has no revision {repository['revision'] or 'main'!r}"
        raise MissingFileError(message) from error
    except errors.RemoteEntryNotFoundError as error:
        raise MissingFileError(f"{prefix} the repository {name} has no such file") from error
    except (OSError, httpx.HTTPError, errors.XetDownloadError) as error:
        # After a failed request the client tries its cache, and chains that error to the first.
        is_cache_miss = isinstance(error, errors.LocalEntryNotFoundError)
        cause = error.__cause__ or error if is_cache_miss else error
        reason = escape_controls(str(cause).strip().partition("\n")[0])
        if isinstance(cause, errors.HfHubHTTPError):
            reason = f"the Hub answered with HTTP status {cause.response.status_code}"
        elif isinstance(cause, errors.OfflineModeIsEnabled):
            reason = "it is not in the cache, and HF_HUB_OFFLINE is set"
        elif isinstance(cause, httpx.TransportError):
            reason = f"it is not in the cache, and the network request failed: {reason}"
        raise FileError(f"{prefix} {reason}") from error
