"""The headers that a program includes: where the toolkit's are, and whether any has changed."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

_INCLUDE = re.compile(
    r'(?:#\s*include(?:_next)?|__has_include\s*\()\s*(?:"([^"\n]+)"|<([^>\n]+)>|(\w))'
)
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


def fingerprint(
    sources: Iterable[str], options: Sequence[str], toolkit: Sequence[Path]
) -> str | None:
    """Changes when any file that the sources may include does. None if a macro names one.

    Conditions are not evaluated, so it covers more than the compiler reads, and never less. The
    toolkit's own headers change only together, so those that they include are not followed.
    """
    folders = [Path.cwd(), *map(Path, _option_values(options, _FOLDER_OPTIONS))]
    forced = "".join(f'#include "{name}"\n' for name in _option_values(options, _FILE_OPTIONS))
    pending, seen, digest = (
        [(text, folders[0]) for text in (*sources, forced)],
        set(),
        hashlib.sha256(),
    )
    while pending:
        text, own_folder = pending.pop()
        for quoted, angled, macro in _INCLUDE.findall(text.replace("\\\n", "")):
            if macro:
                return None
            for folder in (own_folder, *folders):
                path = Path(os.path.realpath(folder / (quoted or angled)))
                if path in seen or not os.path.isfile(path):
                    continue
                seen.add(path)
                try:
                    content = path.read_bytes()
                except OSError:
                    return None
                digest.update(bytes(path) + hashlib.sha256(content).digest())
                if folder not in toolkit:
                    pending.append(
                        (content.decode(errors="replace"), (folder / (quoted or angled)).parent)
                    )
    return digest.hexdigest()


def _option_values(options: Sequence[str], names: tuple[str, ...]) -> Iterator[str]:
    for option, following in zip(options, [*options[1:], ""], strict=True):
        for name in names:
            if option.startswith(name):
                yield option.removeprefix(name).lstrip("= ") or following
