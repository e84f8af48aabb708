"""Compiled code on disk: one checksummed file for each entry, least recently used first out."""

from __future__ import annotations

import hashlib
import marshal
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ..._dispatch import folders
from .. import checks
from .object_code import ObjectCode

if TYPE_CHECKING:
    from ..._dispatch.info import LibraryInfo

# Part of every key, so that entries of another layout are merely never found.
_FORMAT = 2
_DEFAULT_MEGABYTES = 512
_DIGEST_BYTES = hashlib.sha256().digest_size


def fetch(
    compiler: LibraryInfo,
    key: object,
    build: Callable[[], ObjectCode],
    key_still_holds: Callable[[], bool] = lambda: True,
) -> ObjectCode:
    """The code stored for a key, or else what `build` gives. A key of None stores nothing.

    Nor is anything stored if the files behind the key changed while `build` read them.
    """
    limit = checks.megabytes("CUDAFFI_CACHE_MB", _DEFAULT_MEGABYTES << 20)
    folder = folders.cache_folder("code") if limit and key is not None else None
    if folder is None:
        return build()
    # Patches of one CUDA version differ only in their files.
    file = os.stat(compiler.path)
    identity = repr((_FORMAT, str(compiler.version), file.st_size, file.st_mtime_ns, key))
    path = Path(folder, hashlib.sha256(identity.encode(errors="backslashreplace")).hexdigest())
    with suppress(OSError):
        if folders.is_private(str(path)):
            stored = path.read_bytes()
            digest, payload = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
            if digest == hashlib.sha256(payload).digest():
                with suppress(OSError):
                    os.utime(path)
                return ObjectCode._from_parts(*marshal.loads(payload))
    code = build()
    if not key_still_holds():
        return code
    payload = marshal.dumps(code._parts(), 4)
    with suppress(OSError):
        folders.write_atomically(str(path), hashlib.sha256(payload).digest() + payload)
        _evict(folder, limit)
    return code


def _evict(folder: str, limit: int) -> None:
    """Other processes may be doing the same, so any file can vanish at any moment."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > limit:
            with suppress(OSError):
                os.unlink(path)
