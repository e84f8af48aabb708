import functools
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

import cudaffi
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi.cli import main

# Wine 8 lacks the function behind the default, copy2.
copy_tree = functools.partial(shutil.copytree, copy_function=shutil.copy)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Runs the command in this process."""

    def cli(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return cli


@pytest.fixture(scope="session")
def trimmed_package(tmp_path_factory):
    """Gives the environment for an unbuilt copy of cudaffi that ships only some versions."""

    def trimmed_package(*minors):
        root = tmp_path_factory.mktemp("copy")
        built = shutil.ignore_patterns("_generated", "_headers", "*.pyi")
        copy_tree(Path(cudaffi.__file__).parent, root / "cudaffi", ignore=built)
        for name in ("rules", *minors):
            copy_tree(Path(HEADERS, name), root / "cudaffi" / "_headers" / name)
        return {
            "PYTHONPATH": root,
            "CUDAFFI_CACHE_DIR": root / "cache",
            "CUDAFFI_DATA_DIR": root / "my données",
            "CUDAFFI_MODE": None,
        }

    return trimmed_package
