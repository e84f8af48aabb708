"""NVIDIA's headers to the model, through the C preprocessor."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from .cparse import SYSTEM_TYPES, Parser
from .model import GeneratorError, Header, Named, mentioned_names

# Left empty, so that only CUDA's own declarations come out.
_SYSTEM_HEADERS = (
    "arpa/inet.h limits.h stdbool.h stddef.h stdint.h stdio.h stdlib.h string.h sys/socket.h "
    "sys/types.h time.h"
).split()
_GNU_KEYWORDS = ["-D__inline__=inline", "-D__extension__=", "-D__restrict__=", "-D__restrict="]
_PER_THREAD = "-DCUDA_API_PER_THREAD_DEFAULT_STREAM"
_MACRO_MARK = "cudaffi_macro"


def extract(
    includes: Sequence[Path], headers: Sequence[str], foreign: Sequence[str] = ()
) -> Header:
    """The interface of `headers`. Of the `foreign` headers, only what it depends on is kept."""
    source = "".join(f"#include <{name}>\n" for name in headers)
    annotated = preprocess(source, includes, "-dD")
    parser = Parser()
    parser.read(re.sub(r"(?m)^#(define|undef|pragma).*$", "", annotated))
    header = parser.header
    _drop_foreign(header, {n for n, file in parser.origins.items() if Path(file).name in foreign})

    macros = _own_macros(annotated, foreign)
    queries = "".join(f'{_MACRO_MARK} "{name}" {name}\n' for name in macros)
    expanded = preprocess(source + queries, includes, "-P")
    for name, expansion in re.findall(rf'(?m)^{_MACRO_MARK} "(\w+)" *(.*)$', expanded):
        _add_macro(parser, name, expansion.strip())

    header.per_thread = _per_thread_twins(header, preprocess(source, includes, _PER_THREAD, "-P"))
    for name in header.symbols:
        header.functions.pop(name, None)
    return header


def preprocess(source: str, includes: Iterable[Path], *options: str) -> str:
    with tempfile.TemporaryDirectory() as empty:
        for name in _SYSTEM_HEADERS:
            Path(empty, name).parent.mkdir(exist_ok=True)
            Path(empty, name).touch()
        folders = [f"-I{folder}" for folder in (empty, *includes)]
        compiler = shlex.split(os.environ.get("CC", "cc"))
        command = [
            *compiler,
            "-E",
            "-nostdinc",
            "-std=gnu11",
            *_GNU_KEYWORDS,
            *folders,
            *options,
            "-xc",
            "-",
        ]
        try:
            done = subprocess.run(
                command,
                input=source,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                check=False,
            )
        except OSError as error:
            raise GeneratorError(
                f"reading headers needs a C preprocessor; install gcc or set CC ({error})"
            ) from None
    if done.returncode:
        raise GeneratorError(f"the headers do not preprocess:\n{done.stderr}")
    return done.stdout


def _per_thread_twins(header: Header, text: str) -> dict[str, str]:
    declared = re.findall(r"(\w+)(_pt(?:sz|ds))\s*\([^()]*\)\s*;", text)
    return {symbol: symbol + suffix for symbol, suffix in declared if symbol in header.functions}


def _own_macros(annotated: str, foreign: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    own = False
    for file, name in re.findall(r'(?m)^# \d+ "(.*)"|^#define ([A-Za-z]\w*) ', annotated):
        if file:
            own = not file.startswith("<") and Path(file).name not in foreign
        elif own:
            names[name] = None
    return list(names)


def _add_macro(parser: Parser, name: str, expansion: str) -> None:
    header = parser.header
    if expansion == name:
        return
    if expansion in header.functions:
        header.symbols[name] = expansion
    elif expansion in header.types:
        header.types[name] = Named(expansion)
    elif expansion:
        try:
            header.constants[name] = parser.constant(expansion)
        except GeneratorError:
            return  # Strings, attributes and statements are no part of the interface.


def _drop_foreign(header: Header, foreign: set[str]) -> None:
    header.functions = {n: s for n, s in header.functions.items() if n not in foreign}
    own = [name for name in header.types if name not in foreign and name not in SYSTEM_TYPES]
    pending = own + [name for s in header.functions.values() for name in mentioned_names(s)]
    needed = set()
    while pending:
        name = pending.pop()
        if name not in needed and name in header.types:
            needed.add(name)
            pending.extend(mentioned_names(header.types[name]))
    for name in header.types.keys() - needed:
        del header.types[name]
