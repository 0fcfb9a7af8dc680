"""The `annotate` command and its flags."""

import os
import re
import sys

from .._options import Options
from .._remote import is_url
from ..errors import Error
from .flags import (
    ENCODING,
    LOADING_FLAGS,
    THREAD,
    VERBOSE,
    Flag,
    UsageError,
    parse_assignments,
    parse_number,
    parse_threshold,
)

ANNOTATE_FLAGS = (
    Flag(
        "--output", "PATH", "a file; - for stdout; or a directory, where each input keeps its name"
    ),
    Flag("--model", "NAME=PATH", "add the columns NAME and NAME_probability", str, True),
    Flag(
        "--score",
        "NAME=PATH[:LABEL]",
        "add NAME: the probability of a label or of A,B; or a predicted number",
        str,
        True,
    ),
    Flag(
        "--in-scope",
        "NAME=PATH",
        "add NAME: how typical the text is of the training data",
        str,
        True,
    ),
    Flag(
        "--keep",
        "CONDITION",
        "keep rows where NAME=A,B or NAME!=A or 'NAME>=0.5'; all must hold",
        str,
        True,
    ),
    Flag(
        "--keep-top",
        "NAME=FRACTION",
        "then keep this fraction of all rows, highest NAME first",
        str,
        True,
    ),
    Flag("--partition-by", "NAME", "write each row to OUTPUT/NAME=VALUE/", str, True),
    Flag("--rejected", "PATH", "write the rows that are not kept here"),
    Flag("--k", "N", "list up to N labels, and add NAME_probabilities; -1 is all [1]", int),
    Flag(
        "--threshold",
        "X",
        "minimum probability of a label, or a JSON file with one per label [0]",
        parse_threshold,
    ),
    Flag("--segment", "UNIT", "line or paragraph: add NAME_spans and NAME_fractions"),
    *LOADING_FLAGS,
    Flag("--json", None, "print the summary as JSON"),
    Flag("--overwrite", None, "also replace outputs that were edited or come from another input"),
    Flag(
        "--ray", None, "distribute the files over a Ray cluster that reaches the same paths or URLs"
    ),
    ENCODING,
    THREAD,
    VERBOSE,
)


def _parse_score(word: str) -> tuple[str, list[str] | None]:
    """Split PATH[:LABEL], where both parts may contain colons."""
    offsets = [match.start() for match in re.finditer(":|$", word)]
    if is_url(word):
        # A port and a password come before the path.
        path_start = word.find("/", word.index("://") + 3)
        end = next(offset for offset in offsets if offset > path_start >= 0 or offset == len(word))
    else:
        end = next((offset for offset in offsets if os.path.isfile(word[:offset])), len(word))
    return word[:end], word[end + 1 :].split(",") if word[end:] else None


def run_annotation(command: str, positionals: list[str], flags: Options) -> None:
    import json

    from .._annotate import annotate

    if not positionals or not flags.get("output"):
        raise UsageError("Empty input or output path.")
    flags["model"] = parse_assignments("--model", flags.get("model", []))
    scores = parse_assignments("--score", flags.get("score", []))
    flags["score"] = {name: _parse_score(word) for name, word in scores.items()}
    flags["in_scope"] = parse_assignments("--in-scope", flags.get("in_scope", []))
    fractions = parse_assignments("--keep-top", flags.get("keep_top", []), "FRACTION")
    flags["keep_top"] = {
        name: parse_number(float, x, "--keep-top") for name, x in fractions.items()
    }
    if not flags.pop("json", False):
        annotate(positionals, **flags)
        return
    has_rows_on_stdout = "-" in (flags["output"], flags.get("rejected"))
    file = sys.stderr if has_rows_on_stdout else sys.stdout
    if has_rows_on_stdout:
        flags["verbose"] = 0
    try:
        summary = annotate(positionals, **flags)
    except (Error, OSError) as error:
        if hasattr(error, "summary"):
            print(json.dumps(error.summary.to_dict()), file=file)
        raise
    print(json.dumps(summary.to_dict()), file=file)
