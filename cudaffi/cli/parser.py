"""Reads the command line, runs a command, and turns its errors into an exit status."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from .. import __version__
from .._system.processes import INTERRUPTED, READER_LEFT, is_closed_pipe
from ..errors import ConfigurationError, Error
from . import check, demo, diff, doctor, run, show, snapshot
from .command import FINDINGS, WRONG_USE, UsageError

_COMMANDS = (doctor, demo, run, check, diff, show, snapshot)


def run_command(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="cudaffi",
        description="CUDA for Python, from 11.8 to 13.5.",
        epilog="example: cudaffi doctor",
    )
    parser.add_argument("--version", action="version", version=f"cudaffi {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for command in _COMMANDS:
        command.add_parser(commands)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may be in any encoding.
    try:
        return _run(parser.parse_args(arguments))
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        # The reader has left, as `head` does. Python would complain again on flushing at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return READER_LEFT


def _run(options: argparse.Namespace) -> int:
    try:
        return int(options.run(options))
    except (Error, UsageError) as error:
        sys.stdout.flush()
        print(f"cudaffi: {error}", file=sys.stderr)
        return WRONG_USE if isinstance(error, ConfigurationError | UsageError) else FINDINGS
    finally:
        sys.stdout.flush()
