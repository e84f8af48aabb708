"""Tells whether generated files are still current, without loading the generator."""

from __future__ import annotations

import os
import zlib
from io import FileIO  # The built-in `open` is gone by the time of the finalisers.


def fingerprint(headers: str, library: str, *added: str) -> int:
    """Changes whenever a library's snapshots, its rules or the generator do.

    `added` are the files of a user's snapshots.
    """
    generator = os.path.dirname(__file__)
    paths = [
        os.path.join(headers, "rules", f"{library}.toml"),
        *(
            os.path.join(headers, version, f"{library}.h")
            for version in sorted(os.listdir(headers))
        ),
        *(os.path.join(generator, name) for name in sorted(os.listdir(generator))),
        *added,
    ]
    checksum = zlib.crc32(os.fsencode("".join(added)))  # Their folders name their versions.
    for path in filter(os.path.isfile, paths):
        with FileIO(path) as file:
            checksum = zlib.crc32(file.read(), checksum)
    return checksum
