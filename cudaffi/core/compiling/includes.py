"""The headers that a program includes: where the toolkit's are, and whether any has changed."""

from __future__ import annotations

import codecs
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_GAP = r"(?:\s|/\*(?s:.*?)\*/)*+"
_INCLUDE = re.compile(
    rf"(?:#{_GAP}include(?:_next)?|__has_include(?:_next)?{_GAP}\(){_GAP}"
    r'(?:"([^"\n]+)"|<([^>\n]+)>|(\w))'
)
_CONTINUATION = re.compile(r"\\\r?\n")
_FOLDER_OPTIONS = ("-I", "--include-path")
_FILE_OPTIONS = ("-include", "--pre-include")


@functools.cache
def toolkit_folders(compiler: str) -> tuple[Path, ...]:
    """The include folders that belong with an NVRTC, whether of wheels, conda or a toolkit."""
    root = Path(compiler).resolve().parent.parent
    # Before CUDA 13 each wheel has a folder of its own.
    wheels = (
        [root.parent / name for name in ("cuda_runtime", "cuda_nvcc", "cuda_cccl")]
        if root.name == "cuda_nvrtc"
        else []
    )
    folders = [base / folder for base in (root, *wheels) for folder in ("include", "include/cccl")]
    return tuple(folder for folder in folders if folder.is_dir())


class Included:
    """The files that some sources, each given with its name, may include.

    Conditions are not evaluated, so this covers more than the compiler reads, and never less. The
    toolkit's own headers change only together, so those that they include are not followed.
    """

    def __init__(
        self, sources: Iterable[tuple[str, str]], options: Sequence[str], toolkit: Sequence[Path]
    ) -> None:
        self._folders = [*map(Path, _option_values(options, _FOLDER_OPTIONS))]
        self._toolkit = toolkit
        self._contents: dict[Path, bytes] = {}
        # An upgrade may leave a toolkit's header the same, and change only what it includes.
        self._installed: dict[Path, int] = {}
        # For each name as it is written, the files that it means in one place or another.
        self._meanings: dict[str, set[Path]] = {}
        self._is_complete = True
        self.texts: list[str] = []
        forced = "".join(f'#include "{name}"\n' for name in _option_values(options, _FILE_OPTIONS))
        pending = [(text, Path(name).parent) for name, text in (*sources, ("", forced))]
        while pending:
            pending += self._follow(*pending.pop())

    def fingerprint(self) -> list[tuple[str, bytes, int | None]] | None:
        """Changes when any of the files does. None if a macro names one, or one is unreadable."""
        digests = [
            (str(path), hashlib.sha256(content).digest(), self._installed.get(path))
            for path, content in self._contents.items()
        ]
        return digests if self._is_complete else None

    def with_byte_order_mark(self) -> dict[str, Path]:
        """The headers that NVRTC would choke on, by the names under which they are included."""
        unique = {name: min(paths) for name, paths in self._meanings.items() if len(paths) == 1}
        return {
            name: path
            for name, path in unique.items()
            if self._contents[path].startswith(codecs.BOM_UTF8)
        }

    def _follow(self, text: str, own_folder: Path) -> Iterator[tuple[str, Path]]:
        """Gives the text and the folder of each header that has not been seen before."""
        for quoted, angled, macro in _INCLUDE.findall(_CONTINUATION.sub("", text)):
            name = quoted or angled
            self._is_complete &= not macro
            # In the compiler's order, since the first is the one that the name means.
            searched = (*[own_folder] * bool(quoted), *self._folders, Path())
            folders = [folder for folder in searched if os.path.isfile(folder / name)]
            for folder in folders:
                path = Path(os.path.realpath(folder / name))
                if path not in self._contents:
                    self._contents[path] = self._read(path)
                    if folder in self._toolkit:
                        self._installed[path] = path.stat().st_mtime_ns
                    else:
                        self.texts.append(self._contents[path].decode(errors="replace"))
                        yield self.texts[-1], (folder / name).parent
                if folder is folders[0]:
                    self._meanings.setdefault(name, set()).add(path)

    def _read(self, path: Path) -> bytes:
        try:
            return path.read_bytes()
        except OSError:
            self._is_complete = False
            return b""


def _option_values(options: Sequence[str], names: tuple[str, ...]) -> Iterator[str]:
    options = [option.strip() for option in options]
    for option, following in zip(options, [*options[1:], ""], strict=True):
        for name in names:
            if option.startswith(name):
                yield option.removeprefix(name).lstrip("= ") or following
