"""The file of `ObjectCode.save`: an archive of the code and a manifest in JSON.

Users store these files, so every later release has to read each format. In format 1 the member
"code" has the bytes, and "cudaffi.json" has `format`, `long_bytes` and each of `_FIELDS`, which
`Image` describes. `kernels/traits.py` and `kernels/layouts.py` describe the last two.
"""

from __future__ import annotations

import json
import re
from typing import Any

from ..._system import system
from ..kernels.image import Image, Parts
from . import archive, bundle

FORMAT = 1
_MANIFEST = "cudaffi.json"
_FIELDS = "kind names signatures spellings variables log traits layouts".split()
_LONG = re.compile(r"(?<!long )\blong\b(?! long)")


def dumps(image: Image) -> bytes:
    code, *known = image.parts()
    manifest = {"format": FORMAT, "long_bytes": system.LONG_BYTES}
    text = json.dumps(manifest | dict(zip(_FIELDS, known, strict=True)))
    return archive.pack({_MANIFEST: text.encode(), "code": code})


def loads(content: bytes) -> Parts:
    """The parts of a saved file. The bare code of a bundle is accepted too, and has no types."""
    members = archive.unpack(content)
    if members and all(map(bundle.MEMBER.fullmatch, members)):
        return Image(content, "bundle", {}, None).parts()
    try:
        manifest = json.loads(members[_MANIFEST])
        is_newer = manifest["format"] > FORMAT
        image = (
            None if is_newer else Image(members["code"], *(_frozen(manifest[f]) for f in _FIELDS))
        )
        is_foreign = image and manifest["long_bytes"] != system.LONG_BYTES and _has_long(image)
    except (LookupError, TypeError, ValueError) as error:
        raise archive.damaged(f"{type(error).__name__}: {error}") from None
    if image is None:
        raise ValueError(
            f"this code was saved in format {manifest['format']}; upgrade cudaffi to read it"
        )
    if is_foreign:
        raise ValueError(
            f"this code's kernels take a `long`, which had {manifest['long_bytes']} bytes where it "
            f"was compiled and has {system.LONG_BYTES} here; compile it on this system, or declare "
            "`int` or `long long`"
        )
    return image.parts()


def _frozen(value: Any) -> Any:
    """The value with its lists turned back into the tuples that they were before JSON."""
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _has_long(image: Image) -> bool:
    return any(_LONG.search(str(each)) for types in image.types.values() for each in types)
