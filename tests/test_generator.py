"""The generator, on small headers of its own and on the committed snapshots."""

import re
import tomllib
from pathlib import Path

import pytest

from cudaffi._codegen import refresh, snapshot
from cudaffi._codegen.extract import extract
from cudaffi._codegen.library import Library
from cudaffi._codegen.model import Constant, GeneratorError
from cudaffi._codegen.rules import Rules
from cudaffi._dispatch.artifacts import HEADERS

# The generator reads headers only on Linux.
pytestmark = pytest.mark.linux
COMMITTED = Path(__file__).parent.parent / "headers"


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", newline="\n"):
        folder = tmp_path / "inclüde dir"
        folder.mkdir(exist_ok=True)
        (folder / "toy.h").write_text(
            f"typedef enum {{ OK }} status;\n{text}\n", encoding=encoding, newline=newline
        )
        return extract([folder], ["toy.h"])

    return read


def plan(headers, rules=""):
    return Library("toy", Rules(tomllib.loads(f"{rules}\n[library]\nstatus = 'status'")), headers)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("~0u", 2**32 - 1),
        ("~0ULL", 2**64 - 1),
        ("(1 << 4) | 010", 24),
        ("((int)-1)", -1),
        ("(unsigned char)258", 2),
        ("-7 / 2", -3),
        ("0xFFFFFFFF + 1", 0),
        ("sizeof(pair) | 2 << 24U", 16 | 2 << 24),
    ],
)
def test_macros_are_evaluated_as_c_does(read, expression, value):
    header = read(f"typedef struct {{ char a; double b; }} pair;\n#define VALUE {expression}")
    assert header.constants == {"VALUE": Constant(value)}


def test_a_snapshot_keeps_the_interface_and_nothing_else(read):
    text = """
        /* Prose: größe. */
        #define GREETING "prose"
        #define run run_v2
        struct __attribute__((aligned(16))) quad { float x, y, z, w; };
        __attribute__((deprecated("prose"))) status run(int n);
        status __go_1(int n);
        static inline status go(int n) { return __go_1(n); }
        static inline const char *name(void) { return "prose"; }
    """
    header = read(text)
    assert "prose" not in snapshot.write(header).lower()
    assert header.symbols == {"run": "run_v2", "go": "__go_1"}
    assert header.types["struct quad"].alignment == 16
    assert read(text, encoding="utf-8-sig", newline="\r\n") == header


@pytest.mark.parametrize(
    "text",
    [
        "struct __attribute__ ((aligned (16))) s { int a; };",
        "struct __attribute((__aligned__(16), unused)) s { int a; };",
        "struct s { int a; } __attribute__ ( (aligned(2 * 8)) );",
    ],
)
def test_an_alignment_is_read_in_each_spelling(read, text):
    assert read(text).types["struct s"].alignment == 16


def test_only_a_librarys_own_declarations_are_kept(tmp_path):
    (tmp_path / "other.h").write_text(
        "#include <sys/unheard_of.h>\n#define OTHER 1\n"
        "typedef int used, unused; enum { FAR }; int other(void);"
    )
    (tmp_path / "toy.h").write_text(
        '#include <math.h>\n#include "other.h"\n#define TOY 2\nint toy(used); int ptoy(used);'
    )
    header = extract([tmp_path], ["toy.h"], own=["toy*.h"], ignored=["ptoy*"])
    assert [*header.functions, *header.types, *header.constants] == ["toy", "used", "TOY"]


@pytest.mark.parametrize("rest", ["status toy(absent_t value);", ""], ids=["type", "everything"])
def test_a_missing_include_is_named_when_the_header_needs_it(read, rest):
    unneeded = "#include <stdio.h>\n#if 0\n#include <windows.h>\n#endif\n"
    with pytest.raises(GeneratorError, match=r"no include folder has <sub/absent\.h>$"):
        read(f"{unneeded}#include <sub/absent.h>\n{rest}")


@pytest.mark.parametrize(
    "declaration",
    ["int *out", "const int *values", "void *data", "char *text", "const pair *pairs, int count"],
)
def test_a_pointer_without_a_rule_stops_the_generator(read, declaration):
    header = read(f"typedef struct {{ int a, b; }} pair; status get({declaration});")
    with pytest.raises(
        GeneratorError, match=re.escape(f"get: no rule covers `{declaration.split(',')[0]}`")
    ):
        plan({12000: header})


def test_missing_unused_and_conflicting_rules_stop_the_generator(read):
    with pytest.raises(GeneratorError, match="no rule covers `int \\*items`"):
        plan({12000: read("typedef struct { int *items; } list;")})
    with pytest.raises(GeneratorError, match="unused rule functions.get.nothing"):
        plan({12000: read("status get(int n);")}, "[functions]\nget = { nothing = 'out' }")
    with pytest.raises(GeneratorError, match="`n` sizes an output"):
        plan({12000: read("status get(int *out, int n);")}, "[functions]\nget = { out = 'out[n]' }")
    with pytest.raises(GeneratorError, match="needs a bridge"):
        plan({12000: read("status set(int n);"), 13000: read("status set(float n);")})
    with pytest.raises(GeneratorError, match="B moved from 1 to 2"):
        plan({12000: read("enum e { A, B };"), 13000: read("enum e { A, C, B };")})


def test_packing_that_moves_nothing_is_read_as_in_cuptis_records(read):
    record = """struct {} s {{
        int kind; union {{ uint8_t both; {} }} cache; uint8_t shared; uint16_t regs; long start;
    }};"""
    packed = record.format(
        "__attribute__ ((__packed__)) __attribute__ ((aligned (8)))",
        "struct { uint8_t requested:4; uint8_t executed:4; } halves;",
    )
    assert read(f"#include <string>\n{packed}\nstatus f(void);") == read(
        record.format("__attribute__((aligned(8)))", "") + "status f(void);"
    )


@pytest.mark.parametrize(
    "text",
    [
        "struct s { int a : 3; };",
        "union u { char all; struct { char a : 5, b : 5; } parts; };",
        "union u { char all; struct { int a : 5; } parts; };",
        "struct s { char a; int b; } __attribute__((packed));",
        "struct s { char a; int b; } __attribute__((packed, aligned(8)));",
        "struct __attribute__((packed)) s { int a; char b; };",
        "struct s { char a; int b __attribute__((packed)); };",
        "enum __attribute__((packed)) e { A };",
    ],
)
def test_layouts_that_cffi_would_get_wrong_are_refused(read, text):
    with pytest.raises(GeneratorError, match="cannot lay out"):
        read(text)


def test_keywords_stay_when_a_later_header_renames_them(read):
    library = plan({13050: read("status set(int old);"), 13060: read("status set(int new);")})
    assert library.functions["set"]["inputs"] == ["old"]


def test_identical_snapshots_share_a_module(read):
    library = plan(
        {
            12000: read("status a(void);"),
            12010: read("status a(void);"),
            12020: read("status b(void);"),
        }
    )
    assert library.module_names == {12000: "toy_12000", 12010: "toy_12000", 12020: "toy_12020"}


def test_snapshots_hold_no_comment_or_body():
    files = list(Path(HEADERS).glob("*/*.h"))
    assert len(files) >= 115
    for file in files:
        text = re.sub(
            r"__attribute__\(\(aligned\(\d+\)\)\)", "", file.read_text().partition("\n")[2]
        )
        assert not re.search(r'/\*|//|"|\)\s*\{|\breturn\b', text), file


@pytest.mark.slow
def test_the_committed_report_and_signatures_are_current(mode):
    if mode != "api":
        pytest.skip("the same in both modes")
    for name, text in refresh.summaries(Path(HEADERS)).items():
        assert text.splitlines() == (COMMITTED / name).read_text().splitlines(), (
            "run `nox -s snapshots`"
        )
