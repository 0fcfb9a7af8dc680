"""The `serve` command: its flags, and the main thread, which reloads models and handles signals."""

import os
import re
import signal
import stat
import sys
import time
from contextlib import suppress

from .. import _core
from .._messages import escape_controls, write_stderr
from .._model import load_model
from .._options import Options, validate_option
from ..errors import OptionError
from .commands import get_loading_options
from .flags import LABEL_PREFIX, LOADING_FLAGS, THREAD, Flag, UsageError, parse_assignments

_DEFAULT_LIMITS = {
    "max_body_bytes": 4 << 20,
    "max_batch_size": 1024,
    "max_k": 1024,
    "max_connections": 1024,
    "timeout": 30,
}
_MAX_LIMIT = 2**31 - 1
_POLL_SECONDS = 0.2


def _create_limit_flag(name: str, description: str) -> Flag:
    metavar, convert = ("SECONDS", float) if name == "timeout" else ("N", int)
    help_text = f"{description} [{_DEFAULT_LIMITS[name]}]"
    return Flag(f"--{name.replace('_', '-')}", metavar, help_text, convert)


NETWORK_FLAGS = (
    Flag("--host", "ADDRESS", "address to listen on [127.0.0.1]"),
    Flag("--port", "N", "port to listen on; 0 chooses a free one [8000]", int),
    Flag("--allow-host", "NAME", "also accept this Host header, as a proxy may send it", str, True),
    Flag("--allow-unauthenticated", None, "serve other machines without FTRS_TOKEN"),
)
LIMIT_FLAGS = (
    _create_limit_flag("max_body_bytes", "size of a request's body"),
    _create_limit_flag("max_batch_size", "texts in a request"),
    _create_limit_flag("max_k", "labels for each text"),
    _create_limit_flag("max_connections", "open connections"),
    _create_limit_flag("timeout", "time that a client may be idle, or take to send a request"),
)
MODEL_FLAGS = (THREAD, LABEL_PREFIX, *LOADING_FLAGS)


def _log(message: str) -> None:
    # A closed log pipe must not stop the server.
    with suppress(OSError):
        write_stderr(escape_controls(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {message}"))


def _read_signature(path: str) -> tuple[int, ...] | None:
    """Return a value that changes with the file's contents, or None if it is not a regular file."""
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


class _ModelFile:
    """Polls a model's path. Unlike file events, that follows symlinks and works on any mount."""

    def __init__(self, name: str, path: str, load_options: Options) -> None:
        self.name, self._path, self._load_options = name, path, load_options
        self._polled_signature = self._handled_signature = _read_signature(path)

    def load(self) -> _core.Model:
        return load_model(self._path, **self._load_options)._native

    def reload_if_changed(self, server: _core.Server, index: int) -> None:
        previous_signature, signature = self._polled_signature, _read_signature(self._path)
        self._polled_signature = signature
        # A file that changed since the previous poll may still be incomplete.
        if signature != previous_signature or signature == self._handled_signature:
            return
        self._handled_signature = signature
        try:
            model = self.load()
            if _read_signature(self._path) == signature:
                server.replace_model(index, model)
                _log(f"Reloaded {self.name} from {self._path}")
        except Exception as error:
            server.count_reload_failure(index)
            _log(f"Cannot reload {self.name}, so its previous version stays in service: {error}")


def _parse_config(flags: Options) -> Options:
    limits = {name: flags.get(name, default) for name, default in _DEFAULT_LIMITS.items()}
    for flag in LIMIT_FLAGS:
        if not 0 < (value := limits[flag.name]) <= _MAX_LIMIT:
            raise UsageError(f"{flag.spelling} must be above 0 and below 2^31, not {value}.")
    if not 0 <= (port := flags.get("port", 8000)) <= 65535:
        raise UsageError(f"--port must be from 0 to 65535, not {port}.")
    # An empty token usually means that a secret is missing, so it does not disable the check.
    token = os.environ.get("FTRS_TOKEN")
    if token is not None and not re.fullmatch("[!-~]+", token := token.strip()):
        raise OptionError(
            "FTRS_TOKEN must be one or more printable ASCII characters, without spaces"
        )
    return {
        "host": flags.get("host", "127.0.0.1"),
        "port": port,
        "thread": validate_option("thread", flags.get("thread", 0)),
        "token": token,
        "allow_unauthenticated": flags.get("allow_unauthenticated", False),
        "allow_host": flags.get("allow_host", []),
        "limits": limits,
    }


def run_server(command: str, positionals: list[str], flags: Options) -> None:
    if not (paths := parse_assignments("model", positionals)):
        raise UsageError("Give at least one model as NAME=PATH.")
    config = _parse_config(flags)
    load_options = get_loading_options(flags)
    files = [_ModelFile(name, path, load_options) for name, path in paths.items()]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    server = _core.Server(config, [(file.name, file.load()) for file in files])
    try:
        print(f"Listening on http://{server.get_address()}", flush=True)
        while True:
            time.sleep(_POLL_SECONDS)
            for index, file in enumerate(files):
                file.reload_if_changed(server, index)
    finally:
        # Ctrl-C now ends the process at once. Some supervisors repeat SIGTERM, which must not.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _log("Stopping after the requests in flight")
        server.stop()
