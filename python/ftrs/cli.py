"""The `ftrs` command, which takes fastText's subcommands and flags."""

import os
import sys
import warnings

from ._cli.definitions import COMMANDS
from ._cli.flags import CommandParser, UsageError
from ._core import __version__
from ._messages import escape_controls, write_stderr
from ._options import format_suggestion
from .errors import Error

_HELP_WIDTH = 78


def _format_overview() -> str:
    lines = [f"  {name:24}{command.summary}" for name, command in COMMANDS.items()]
    return "\n\n".join(
        [
            "usage: ftrs COMMAND ...",
            "Text classification, language identification and word vectors, compatible\n"
            "with fastText.",
            "\n".join(["commands:", *lines]),
            "ftrs COMMAND --help describes a command, with examples.",
        ]
    )


def _format_help(name: str) -> str:
    from textwrap import fill, indent

    if (command := COMMANDS.get(name)) is None:
        return _format_overview()
    paragraphs = f"{command.summary[0].upper()}{command.summary[1:]}.", *command.description
    return "\n\n".join(
        [
            f"usage: ftrs {name} {command.usage}",
            *(fill(text, _HELP_WIDTH, break_on_hyphens=False) for text in paragraphs),
            "examples:\n" + indent("\n".join(command.examples), "  "),
            CommandParser(command.flag_groups).format_help().strip(),
            "Flags take one dash or two.",
        ]
    )


def _dispatch_command(name: str, words: list[str]) -> int:
    if name in ("--version", "-version"):
        print(f"ftrs {__version__}")
    elif name == "help":
        print(_format_help(words[0] if words else ""))
    elif {"-h", "-help", "--help"} & {name, *words}:
        print(_format_help(name))
    elif name not in COMMANDS and name:
        raise UsageError(f"Unknown command: {name}{format_suggestion(name, COMMANDS) or '.'}")
    elif not (name and words):
        write_stderr(_format_help(name))
        return 1
    else:
        command = COMMANDS[name]
        parser = CommandParser(command.flag_groups, command.ignored_flags)
        command.run(name, *parser.parse_words(words))
    sys.stdout.flush()
    return 0


def main(argv: list[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: write_stderr(f"Warning: {message}")
            return _dispatch_command(name, words)
    except BrokenPipeError:
        # Otherwise Python would report the error again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except UsageError as error:
        usage = f"{name} {COMMANDS[name].usage}" if name in COMMANDS else "--help"
        write_stderr(escape_controls(f"{error} Usage: ftrs {usage}"))
    except (Error, MemoryError, OSError) as error:
        write_stderr(escape_controls(f"ftrs: {str(error) or 'out of memory'}"))
    return 1
