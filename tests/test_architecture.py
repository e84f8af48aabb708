"""Imports point down the layers, never up."""

import ast
from pathlib import Path

import pytest

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES

PACKAGE = Path(cudaffi.__file__).parent
# Lowest first. A module may import its own layer and those before it.
LAYERS = [
    {"_codegen"},
    {"errors"},
    {"_dispatch"},
    {"_engine", "_pickles"},
    {"_binding", *LIBRARIES},
    {"core", "compat", "_require", "_prototype"},
    {"__init__"},
    {"cli", "__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
SOURCES = [
    path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if "_generated" not in path.parts
]


def imported_parts(path):
    """The top-level parts of cudaffi that a module imports."""
    for node in ast.walk(ast.parse((PACKAGE / path).read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("cudaffi") for alias in node.names), (
                "import relatively"
            )
        elif isinstance(node, ast.ImportFrom) and node.level == len(path.parts):
            names = (
                [node.module.partition(".")[0]]
                if node.module
                else [alias.name for alias in node.names]
            )
            yield from (name if name in LEVELS else "__init__" for name in names)


@pytest.mark.parametrize("part", sorted({path.parts[0].removesuffix(".py") for path in SOURCES}))
def test_no_import_points_up(part):
    for path in (path for path in SOURCES if path.parts[0].removesuffix(".py") == part):
        assert {name for name in imported_parts(path) if LEVELS[name] > LEVELS[part]} == set(), path
