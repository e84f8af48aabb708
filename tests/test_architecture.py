"""Imports point down the layers, never up."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

import cudaffi
from cudaffi._dispatch.catalog import LIBRARIES

PACKAGE = Path(cudaffi.__file__).parent
SOURCE_TREE = Path(__file__).parents[1] / "cudaffi"
# Lowest first. A module may import its own layer and those before it.
LAYERS = [
    {"_system"},
    {"_codegen"},
    {"errors", "_pickles"},
    {"_dispatch"},
    {"_engine"},
    {"_binding", *LIBRARIES},
    {"core", "compat", "_require", "_prototype"},
    {"__init__"},
    {"cli", "__main__", "_pyinstaller"},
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


# Lowest first, as above.
CORE_LAYERS = (
    "backend shared wrappers bare primitives interrupts checks pickles releases resource ordering "
    "context ending streams memory arrays device kernels lending compiling graphs timing __init__"
).split()


def run_time_nodes(node):
    """All nodes of a syntax tree, except those under `if TYPE_CHECKING`."""
    yield node
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from run_time_nodes(child)


def imports_within(folder):
    """For each file of a folder, the files there that it imports, through `late` too."""
    files = {path for path in SOURCES if path.parts[0] == folder}

    def imported(path):
        for node in run_time_nodes(ast.parse((PACKAGE / path).read_text())):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "late":
                yield from (file for file in files if file.stem == node.attr)
            elif isinstance(node, ast.ImportFrom) and node.level:
                base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    choices = (f"{base}/{alias.name}.py", f"{base}.py", f"{base}/__init__.py")
                    yield from [file for file in map(Path, choices) if file in files][:1]

    return {path: set(imported(path)) for path in files}


@pytest.mark.parametrize(
    ("folder", "importer", "imported"),
    [
        ("core", "streams/stream.py", "context.py"),
        ("_engine", "values/structs.py", "values/fields.py"),
    ],
)
def test_there_is_no_circle_of_imports(folder, importer, imported):
    imports = imports_within(folder)
    assert Path(folder, imported) in imports[Path(folder, importer)]
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(imports)


def test_no_import_points_up_within_core():
    def level(path):
        return CORE_LAYERS.index(path.parts[1].removesuffix(".py"))

    for path, imported in imports_within("core").items():
        assert [other for other in imported if level(other) > level(path)] == [], path


def test_the_engine_knows_nothing_of_the_objects():
    files = [*SOURCE_TREE.glob("_engine/**/*.py"), *SOURCE_TREE.glob("_engine/native/*")]
    assert len(files) > 40
    assert [f for f in files if re.search(r"\bcore\b|objects\.h", f.read_text("utf-8"))] == []


SYSTEM_QUESTIONS = (
    r"sys\.platform|os\.name\b|platform\.(system|machine)|IS_WINDOWS|/proc/|"
    r"os\.(fork|register_at_fork|gete?uid|sched_|uname|RTLD_)|import (fcntl|msvcrt|resource|pwd)\b"
)
COMPILER_QUESTIONS = (
    r"_WIN32|__linux|_MSC_VER|__GNUC__|__attribute__|__builtin_|__int128|\btypeof\b| \?: |"
    r"#include <(pthread|sched|unistd|windows|sys/\w+)\.h>"
)


def test_only_the_system_layer_asks_which_system_this_is():
    asking = {
        path.parts[0]
        for path in SOURCES
        if re.search(SYSTEM_QUESTIONS, (PACKAGE / path).read_text("utf-8"))
    }
    assert asking == {"_system"}


def test_the_rest_of_the_engine_is_plain_c():
    sources = [*SOURCE_TREE.glob("*/native/*"), *SOURCE_TREE.glob("_system/*.[ch]")]
    asking = {path.name for path in sources if re.search(COMPILER_QUESTIONS, path.read_text())}
    assert asking == {"system.h", "linux.c", "windows.c"}
