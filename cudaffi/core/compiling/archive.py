"""Zip archives that are the same for the same content."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping


def pack(members: Mapping[str, bytes]) -> bytes:
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return file.getvalue()


def unpack(content: bytes) -> dict[str, bytes]:
    """An archive's members by name, each verified against its checksum."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return {name: archive.read(name) for name in archive.namelist()}
    except Exception as error:  # A damaged header can name any codec, and each has its own errors.
        raise damaged(error) from None


def damaged(reason: object) -> ValueError:
    return ValueError(f"this saved code is damaged ({reason}); copy or save it again")
