"""What a compiler is asked to do, and what it gives."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from .probes import Probe


class Job(NamedTuple):
    """`architecture` is what follows "sm_". `options` include the user's folders."""

    source: str
    name: str
    headers: dict[str, str]
    target: str
    architecture: str
    options: tuple[str, ...]
    defines: dict[str, str]
    names: tuple[str, ...]


class Output(NamedTuple):
    """`assembly` is the PTX, which LTO-IR lacks. `lowered` holds each name expression's symbol."""

    code: bytes
    assembly: bytes
    lowered: dict[str, str]
    log: str


class Compiler(Protocol):
    def compile(self, job: Job, probe: Probe) -> Output: ...

    def lower(self, job: Job, probe: Probe) -> dict[str, str]:
        """The symbols of the probe's expressions alone, by the quickest way."""
