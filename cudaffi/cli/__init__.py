"""The `cudaffi` command. It exits with 0 if all is well, 1 on findings, and 2 on wrong use."""

from __future__ import annotations

import sys

from . import run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    # Importing the parser and the other commands would delay the program's start.
    if words[:1] == ["run"] and (program := run.parse(words[1:])):
        return run.run(*program)
    from .parser import run_command

    return run_command(words)
