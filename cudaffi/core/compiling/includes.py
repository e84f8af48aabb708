"""The headers that a program includes, and whether any has changed."""

from __future__ import annotations

import codecs
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from . import flags
from .text import without_comments

_INCLUDE = re.compile(
    r"(?:^[ \t\f\v]*(?:#|%:)[ \t]*include(?:_next)?\b|__has_include(?:_next)?[ \t]*\()[ \t]*"
    r'(?:"([^"\n]+)"|<([^>\n]+)>|(\w+))',
    re.MULTILINE,
)
_LONE_RETURN = re.compile(rb"\r(?!\n)")
_IN_A_FOLDER = re.compile(r"[ \t]*<(\w+(?:/\w+)*)/[\w.]+>\s*")


class Included:
    """The files that some sources, each given with its name, may include.

    Conditions are not evaluated, so this covers more than the compiler reads, and never less. The
    headers in the `installed` folders change only together, so they are neither read nor followed.
    """

    def __init__(
        self, sources: Iterable[tuple[str, str]], options: Sequence[str], installed: Sequence[Path]
    ) -> None:
        named = map(Path, flags.values(options, flags.FOLDER + flags.SYSTEM_FOLDER))
        self._own = [folder for folder in named if Path(os.path.realpath(folder)) not in installed]
        self._installed = installed
        self._contents: dict[Path, bytes] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}
        # For each name as it is written, the files that it means in one place or another.
        self._meanings: dict[str, set[Path]] = {}
        self._macros: set[str] = set()
        self.is_complete = True
        # Each name that is included, and the text of each header that is not an installed one.
        self.names: set[str] = set()
        self.texts: list[str] = []
        forced = "".join(
            f'#include "{name}"\n' for name in flags.values(options, flags.PRE_INCLUDE)
        )
        texts = (*sources, ("", forced))
        pending = [(text, Path(name).parent) for name, text in texts if _directives(text)]
        while pending:
            pending += self._follow(*pending.pop())
        for macro in sorted(self._macros):
            is_given = any(macro in option for option in options)
            defining = (*(text for _, text in texts), *self.texts)
            self.is_complete &= not is_given and self._names_installed_headers(macro, defining)
        if self._stamps:
            # An upgrade may change only what a header includes, but it changes the folder too.
            for folder in installed:
                self._stamp(folder)

    def fingerprint(self) -> tuple[tuple[str, object], ...] | None:
        """Changes when any of the files does. None if a macro hides one, or one is unreadable."""
        digests = {path: hashlib.sha256(text).digest() for path, text in self._contents.items()}
        files = (*digests.items(), *self._stamps.items())
        return tuple((str(path), state) for path, state in files) if self.is_complete else None

    def misread_by_nvrtc(self) -> dict[str, Path]:
        """Those with a BOM or old Macs' line ends, by the names under which they are included."""
        unique = {name: min(paths) for name, paths in self._meanings.items() if len(paths) == 1}
        return {
            name: path
            for name, path in unique.items()
            if self._contents[path].startswith(codecs.BOM_UTF8)
            or _LONE_RETURN.search(self._contents[path])
        }

    def _follow(self, text: str, own_folder: Path) -> Iterator[tuple[str, Path]]:
        """Gives the text and the folder of each header that has not been seen before."""
        for quoted, angled, macro in _directives(text):
            name = quoted or angled
            self.names.add(name)
            if macro:
                self._macros.add(macro)
            # In the compiler's order, since the first is the one that the name means.
            searched = (*[own_folder] * bool(quoted), *self._own, *[Path()] * bool(quoted))
            folders = [folder for folder in searched if os.path.isfile(folder / name)]
            for folder in folders:
                path = Path(os.path.realpath(folder / name))
                if path not in self._contents:
                    self._contents[path] = self._read(path)
                    self.texts.append(self._contents[path].decode(errors="replace"))
                    yield self.texts[-1], (folder / name).parent
                if folder is folders[0]:
                    self._meanings.setdefault(name, set()).add(path)
            for folder in self._installed:
                self._stamp(folder / name)

    def _names_installed_headers(self, macro: str, texts: Iterable[str]) -> bool:
        """Whether each definition of it is like CUTLASS's `<cuda/std/header>`."""
        definition = re.compile(rf"#[ \t]*define[ \t]+{macro}\b(?:\([^)]*\))?(.*)")
        defining = (text for text in texts if "define" in text and macro in text)
        bodies = [body for text in defining for body in definition.findall(without_comments(text))]
        for body in bodies:
            found = _IN_A_FOLDER.fullmatch(body)
            if not found or any(os.path.isdir(folder / found[1]) for folder in self._own):
                return False
            for folder in self._installed:
                self._stamp(folder / found[1])
        return bool(bodies)

    def _read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError:
            self.is_complete = False
            return b""

    def _stamp(self, path: Path) -> None:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return
        self._stamps[path] = status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=1024)
def _directives(text: str) -> list[tuple[str, str, str]]:
    return _INCLUDE.findall(without_comments(text))
