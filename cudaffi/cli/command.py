"""What the commands share."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable
from typing import Any

from .._dispatch import numbering
from .._dispatch.catalog import catalog

FINE, FINDINGS, WRONG_USE = 0, 1, 2


class UsageError(Exception):
    """Wrong use that argparse cannot see."""


def add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], int], summary: str, example: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=summary, epilog=f"example: cudaffi {name} {example}"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON document")
    parser.set_defaults(run=run)
    return parser


def known_version(text: str) -> int:
    """An argparse type. A patch number is allowed, and makes no difference."""
    version, known = numbering.parse(text), catalog("driver").versions
    if version is None or version not in known:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a CUDA version that cudaffi knows; use one of "
            f"{', '.join(map(numbering.text, known))}"
        )
    return version


def print_report(options: argparse.Namespace, report: object, lines: Iterable[str]) -> None:
    for line in [json.dumps(report, indent=2)] if options.json else lines:
        print(line)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
