"""The `cudaffi` command. It exits with 0 if all is well, 1 on findings, and 2 on wrong use."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from .. import __version__
from ..errors import ConfigurationError, Error
from . import demo

_COMMANDS = (demo,)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="cudaffi", description="CUDA for Python, from 11.8 to 13.5."
    )
    parser.add_argument("--version", action="version", version=f"cudaffi {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    options = parser.parse_args(arguments)
    try:
        return int(options.run(options))
    except Error as error:
        sys.stdout.flush()
        print(f"cudaffi: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigurationError) else 1
