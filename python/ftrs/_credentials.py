"""Keeps the credentials that a URL may hold out of messages and checkpoints."""

import re
from urllib.parse import unquote

# A password may hold an unescaped slash, so a colon that starts no port number extends the match.
# In Azure's URLs, the name before @ is a container.
USERINFO = r"(?:(?![^/:@]*:\d*(?:/|$))[^/:@\[]*:[^@]*@(?:[^/?]*@)?|[^/?]*@(?![\w.-]+\.core\.))"
# `pathlib` reduces the two slashes to one.
_URL = re.compile(rf"(\w\w://?){USERINFO}?([^?]*)(?:\?.*)?", re.DOTALL)
# fsspec chains URLs, as in zip://a.csv::s3://bucket/a.zip.
CHAIN_SEPARATOR = re.compile(r"::(?=\w\w+:/)")
# A shorter part of a query, such as the 1 of page=1, is no secret and would match other text.
_MIN_SECRET_LENGTH = 8


def redact_url(text: str) -> str:
    """Return a path or URL without `user:password@` and without its query string."""
    return "::".join(_URL.sub(r"\1\2", part) for part in CHAIN_SEPARATOR.split(text))


def redact_message(message: str, userinfo: str, query: str) -> str:
    """Remove credentials from a library's message about the URL with `userinfo` and `query`."""
    values = [parameter.partition("=")[2] for parameter in query.split("&")]
    secrets = [*re.split("[:/@]", userinfo), *(x for x in values if len(x) >= _MIN_SECRET_LENGTH)]
    # The message may also name another URL, such as the signed target of a redirect.
    message = re.sub(r"\w+://[^\s']+", lambda match: redact_url(match[0]), message)
    for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len, reverse=True):
        message = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", message)
    return message
