"""Source text: as users save it, and as the preprocessor sees it."""

from __future__ import annotations

import os
import re
from pathlib import Path

Source = str | bytes | os.PathLike[str]

_CONTINUATION = re.compile(r"\\\r?\n")
_COMMENT_OR_LITERAL = re.compile(
    r"""
      (?P<comment> //[^\n]* | /\*.*?(?:\*/|\Z) )
    | (?P<raw> (?:u8|[uUL])? R"(?P<delimiter>[^\s()\\]{0,16})\( .*? (?:\)(?P=delimiter)"|\Z) )
    | (?:include|include_next|__has_include(?:_next)?[ \t]*\() [ \t]* (?: <[^>\n]*> | "[^"\n]*" )
    | [0-9](?:\w|'\w)*+ | \w++
    | "(?:\\.|[^"\\\n])*+"? | '(?:\\.|[^'\\\n])*+'?
    """,
    re.DOTALL | re.VERBOSE,
)


def read(what: str, source: Source) -> str:
    if isinstance(source, os.PathLike):
        source = Path(source).read_bytes()
    if isinstance(source, bytes):
        source = source.decode(errors="surrogateescape")
    if not isinstance(source, str):
        raise TypeError(f"{what} must be str, bytes or a pathlib.Path, not {type(source).__name__}")
    if "\0" in source.rstrip("\0"):
        raise ValueError(
            f"{what} is not UTF-8 text; save it as UTF-8, or give compiled code to ObjectCode"
        )
    return source.removeprefix("\ufeff").rstrip("\0").replace("\r\n", "\n").replace("\r", "\n")


def without_comments(text: str) -> str:
    """Continued lines are joined, and raw strings are emptied, so each directive starts a line."""
    text = _CONTINUATION.sub("", text.removeprefix("\ufeff"))
    if "//" not in text and "/*" not in text and 'R"' not in text:
        return text
    return _COMMENT_OR_LITERAL.sub(
        lambda found: " " if found["comment"] else '""' if found["raw"] else found[0], text
    )
