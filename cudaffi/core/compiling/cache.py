"""Compiled code on disk: one checksummed file for each entry, least recently used first out."""

from __future__ import annotations

import hashlib
import marshal
import os
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ..._dispatch import folders
from .. import checks
from .toolkit import Toolkit

T = TypeVar("T")
# Part of every key, so that entries of another layout are merely never found.
_FORMAT = 11
_DEFAULT_MEGABYTES = 512
_DIGEST_BYTES = hashlib.sha256().digest_size
_BLOCK = 4096


def limit() -> int:
    """The cache's size limit in bytes. With 0, nothing is kept."""
    return checks.megabytes("CUDAFFI_CACHE_MB", _DEFAULT_MEGABYTES << 20)


def fetch(
    compiler: Toolkit,
    key: object,
    build: Callable[[], T],
    key_still_holds: Callable[[], bool] = lambda: True,
) -> T:
    """The code stored for a key, or else what `build` gives. A key of None stores nothing.

    Nothing is stored either if the files behind the key changed while `build` read them.
    """
    room = limit() // _BLOCK
    folder = folders.cache_folder("code") if room and key is not None else None
    if folder is None:
        return build()
    identity = repr((_FORMAT, compiler.major, compiler.minor, compiler.stamp, key))
    path = f"{folder}/{hashlib.sha256(identity.encode(errors='backslashreplace')).hexdigest()}"
    with suppress(OSError):
        if folders.is_private(path):
            with open(path, "rb", buffering=0) as file:
                stored = file.read()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == hashlib.sha256(payload).digest():
                with suppress(OSError):
                    os.utime(path)
                parts: T = marshal.loads(payload)
                return parts
    parts = build()
    payload = marshal.dumps(parts, 4)  # type: ignore[arg-type]
    blocks = _blocks(_DIGEST_BYTES + len(payload))
    # A larger entry would push out most of the others.
    if blocks <= room // 2 and key_still_holds():
        with suppress(OSError):
            folders.write_atomically(path, hashlib.sha256(payload).digest() + payload)
            _account(folder, blocks, room)
    return parts


def file_of(name: str, content: bytes) -> str | None:
    """The path of a file with this content, which is evicted as entries are. It ends in `name`."""
    room = limit() // _BLOCK
    if not room or (folder := folders.cache_folder("code")) is None:
        return None
    path = os.path.join(folder, f"{hashlib.sha256(content).hexdigest()[:16]}-{name}")
    with suppress(OSError):
        os.utime(path)
        return path
    with suppress(OSError):
        folders.write_atomically(path, content)
        _account(folder, _blocks(len(content)), room)
        return path
    return None


def _account(folder: str, blocks: int, room: int) -> None:
    """Counts new blocks in the tally file, and evicts entries when the cache is full.

    The tally has a byte for each block, since appending needs no lock between processes. The
    entries are scanned only when the tally is new or too long, and then an eighth is made free.
    """
    with open(f"{folder}.tally", "ab", buffering=0) as tally:
        tally.write(bytes(blocks))
        if tally.tell() == blocks or tally.tell() > room:
            tally.truncate(_evict(folder, room - room // 8))


def _evict(folder: str, room: int) -> int:
    """Deletes old entries, and returns the blocks left. Other processes may delete files too."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            files.append((entry.stat().st_mtime_ns, _blocks(entry.stat().st_size), entry.path))
    kept = 0
    for _, blocks, path in sorted(files, reverse=True):
        if kept + blocks <= room:
            kept += blocks
        else:
            with suppress(OSError):
                os.unlink(path)
    return kept


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)
