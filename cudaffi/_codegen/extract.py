"""Reads NVIDIA's headers into the model, through the C preprocessor."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from .._system import processes
from .cparse import MAX_BYTES, SYSTEM_TYPES, Parser
from .includes import (
    EMPTY_FOLDER,
    SYSTEM_DECLARATIONS,
    SYSTEM_FILE,
    missing_headers,
    system_headers,
)
from .model import CType, GeneratorError, Header, Named, mentioned_names

_GNU_KEYWORDS = (
    "-D__inline__=inline -D__inline=inline -D__extension__= -D__restrict__= -D__restrict= "
    "-D__attribute=__attribute__"
).split()
_PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"
_MACRO_MARK = "cudaffi_macro"
_MAX_SECONDS = 60


def extract(
    includes: Sequence[Path],
    headers: Sequence[str],
    foreign: Sequence[str] = (),
    own: Sequence[str] = ("*",),
    ignored: Sequence[str] = (),
    only: Sequence[str] = ("*",),
) -> Header:
    """The interface of `headers`. Of a file that is `foreign` or not `own`, only what it depends
    on is kept, and no function or macro that is `ignored`. What is not among `only` counts as
    ignored. All four hold patterns with `*`.
    """

    def is_ignored(name: str) -> bool:
        return _matches(name, ignored) or not _matches(name, only)

    def is_foreign(file: str) -> bool:
        name = Path(file).name
        return _matches(name, [*foreign, SYSTEM_FILE, "<*"]) or not _matches(name, own)

    def preprocess(source: str, *options: str) -> str:
        return _preprocess(source, includes, emptied, options)

    emptied = system_headers(headers, includes)
    source = SYSTEM_DECLARATIONS + "".join(f"#include <{name}>\n" for name in headers)
    annotated = preprocess(source, "-dD")
    parser = _parse(annotated, missing_headers(emptied, annotated))
    header = parser.header
    origins = parser.origins.items()
    drop_foreign(header, {n for n, file in origins if is_foreign(file) or is_ignored(n)})

    macros = [name for name in _own_macros(annotated, is_foreign) if not is_ignored(name)]
    for name, expansion in expand_macros(macros, lambda text: preprocess(source + text, "-P")):
        add_macro(parser, name, expansion)

    header.per_thread = _per_thread_twins(header, preprocess(source, _PER_THREAD, "-P"))
    for name in header.symbols:
        header.functions.pop(name, None)
    header.symbols = {
        n: symbol for n, symbol in header.symbols.items() if symbol in header.functions
    }
    return header


def expand_macros(names: Iterable[str], preprocess: Callable[[str], str]) -> list[tuple[str, str]]:
    """Each macro's name and expansion. `preprocess` is given text to put after the headers."""
    expanded = preprocess("".join(f'{_MACRO_MARK} "{name}" {name}\n' for name in names))
    found = re.findall(rf'(?m)^{_MACRO_MARK} "(\w+)" *(.*)$', expanded)
    return [(name, expansion.strip()) for name, expansion in found]


def _parse(annotated: str, missing: list[str]) -> Parser:
    """Parses the headers. A `missing` one is often not needed, so only a failure names it."""
    parser = Parser()
    try:
        parser.read(re.sub(r"(?m)^#(define|undef|pragma).*$", "", annotated))
        if missing and not parser.header.functions:
            raise GeneratorError("the headers declare no function")
    except GeneratorError as error:
        if not missing:
            raise
        names = ", ".join(f"<{name}>" for name in missing)
        raise GeneratorError(f"{error}; no include folder has {names}") from None
    return parser


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _preprocess(
    source: str, includes: Iterable[Path], emptied: Iterable[str], options: Iterable[str]
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        empty = Path(scratch, EMPTY_FOLDER)
        for name in sorted(emptied, reverse=True):
            with suppress(OSError):  # The preprocessor will name one that it then misses.
                (empty / name).parent.mkdir(parents=True, exist_ok=True)
                (empty / name).touch()
        folders = [f"-I{folder}" for folder in (empty, *includes)]
        return run_preprocessor(source, ["-nostdinc", *folders, *options])


def run_preprocessor(source: str, options: Iterable[str]) -> str:
    compiler = shlex.split(os.environ.get("CC", "cc"))
    if not (compiler and shutil.which(compiler[0])):
        raise GeneratorError(
            f"reading headers needs a C preprocessor, and {shlex.join(compiler)!r} is not found; "
            "install gcc or set CC"
        )
    command = [*compiler, "-E", "-std=gnu11", *_GNU_KEYWORDS, *options, "-xc", "-"]
    with tempfile.TemporaryDirectory() as scratch:
        return _run_within_limits(command, source, Path(scratch))


def _run_within_limits(command: list[str], source: str, scratch: Path) -> str:
    # Files, not pipes, so that the limit on their size holds.
    output, messages = scratch / "output", scratch / "messages"
    try:
        with output.open("wb") as stdout, messages.open("wb") as stderr:
            done = subprocess.run(
                # A few macros can expand without end.
                processes.limited(command, MAX_BYTES, 1 << 30, _MAX_SECONDS),
                input=source.encode(),
                stdout=stdout,
                stderr=stderr,
                timeout=_MAX_SECONDS,
                check=False,
            )
    except subprocess.TimeoutExpired:
        raise GeneratorError(f"the headers do not preprocess within {_MAX_SECONDS} s") from None
    if output.stat().st_size >= MAX_BYTES:
        raise GeneratorError(f"the headers expand to more than the limit of {MAX_BYTES >> 20} MiB")
    if done.returncode:
        lines = messages.read_text("utf-8", "replace").splitlines()
        first = next((line for line in lines if "error" in line), "".join(lines[-1:]))
        raise GeneratorError(f"the headers do not preprocess: {first[:400]}")
    return output.read_text("utf-8", "replace")


def _per_thread_twins(header: Header, text: str) -> dict[str, str]:
    declared = re.findall(r"\b(\w+)(_pt(?:sz|ds))\s*\([^()]*\)\s*;", text)
    return {symbol: symbol + suffix for symbol, suffix in declared if symbol in header.functions}


def _own_macros(annotated: str, is_foreign: Callable[[str], bool]) -> list[str]:
    names: dict[str, None] = {}
    own = False
    for file, name in re.findall(r'(?m)^# \d+ "(.*)"|^#define ([A-Za-z]\w*) ', annotated):
        if file:
            own = not is_foreign(file)
        elif own:
            names[name] = None
    return list(names)


def add_macro(parser: Parser, name: str, expansion: str) -> None:
    header = parser.header
    if expansion == name:
        return
    if expansion in header.functions:
        header.symbols[name] = expansion
    elif expansion in header.types:
        if name not in header.typedef_chain(Named(expansion)):
            header.types[name] = Named(expansion)
    elif expansion:
        try:
            header.constants[name] = parser.constant(expansion)
        except GeneratorError:
            return  # Strings, attributes and statements are not part of the interface.


def drop_foreign(header: Header, foreign: set[str], used: Iterable[CType] = ()) -> None:
    """Removes foreign names, except the types that the rest of the header or `used` mentions."""
    header.functions = {n: s for n, s in header.functions.items() if n not in foreign}
    header.constants = {n: c for n, c in header.constants.items() if n not in foreign}
    own = [name for name in header.types if name not in foreign and name not in SYSTEM_TYPES]
    pending = own + [n for t in (*header.functions.values(), *used) for n in mentioned_names(t)]
    pending += [constant.type for constant in header.constants.values() if constant.type]
    needed = set()
    while pending:
        name = pending.pop()
        if name not in needed and name in header.types:
            needed.add(name)
            pending.extend(mentioned_names(header.types[name]))
    for name in header.types.keys() - needed:
        del header.types[name]
