"""Whatever C users hand us, the outcome is a binding or one clear error.

The inputs are seeded. CUDAFFI_FUZZ=100 tries a hundred times as many.
"""

import os
import random
import re
from pathlib import Path

import pytest

import cudaffi
from cudaffi._codegen import snapshot
from cudaffi._codegen.library import Library
from cudaffi._codegen.model import GeneratorError
from cudaffi._codegen.pasted import MAX_CHARACTERS
from cudaffi._codegen.refresh import take_snapshot
from cudaffi._codegen.rules import Rules
from cudaffi._dispatch.artifacts import HEADERS

SCALE = int(os.environ.get("CUDAFFI_FUZZ", "1"))
SAMPLE = """
#define LIMIT ( 4 << 2 )
typedef enum status { OK_SUCCESS = 0 , BAD = 1 + 2 , WORSE } status_t ;
typedef struct opaque * handle_t ;
typedef void ( * callback_t ) ( int code , void * data ) ;
typedef struct item { int version ; char name [ 8 ] ; union { float f ; long l ; } ;
    struct { short a [ 2 ] ; } inner ; struct item * next ; } item_t ;
struct __attribute__((aligned( 16 ))) wide { unsigned char bytes [ sizeof ( item_t ) ] ; } ;
status_t first ( handle_t handle , const item_t * item , callback_t callback ) ;
#define renamed first
const char * second ( size_t n , double values [ ] , enum status status ) ;
"""
ODDITIES = (
    "void int long double signed const struct union enum typedef static inline extern _Bool "
    "_Complex _Alignas(0) _Atomic __int128 sizeof ... ; , : = * ( ) [ ] { } [-1] [0] [2][3] - / << "
    "0 08 0x 1e9 'ab' \"s\" 4294967296 99999999999999999999 /* // \\ # $ é \0 \n class self name "
    "value buffer _x __init__ CUstream CUresult"
).split(" ")


def mutants(text, count):
    """Most differ by a token or two, so that many get past the parser."""
    tokens = re.findall(r"\S+|\n", text)
    for seed in range(count * SCALE):
        generator, mutant = random.Random(seed), list(tokens)
        words = [index for index, token in enumerate(tokens) if token.isidentifier()]
        for _ in range(generator.choice((1, 1, 2, 5))):
            token = generator.choice(
                generator.choice((ODDITIES, tokens, [tokens[i] for i in words]))
            )
            at = generator.choice(generator.choice((words, range(len(tokens)))))
            mutant[at] = generator.choice((token, token, "", f"{token} {mutant[at]}"))
        yield " ".join(mutant).replace("\n ", "\n")


def survives(action, text):
    """Whether the text was accepted."""
    try:
        action(text)
    except GeneratorError as error:
        message = str(error)
    except Exception as error:
        error.add_note(text)
        raise
    else:
        return True
    assert re.fullmatch(".{10,1000}", message)
    return False


@pytest.fixture(scope="module")
def use_prototype(c_library):
    path = c_library("libempty.so", "int unrelated;")

    def use_prototype(text):
        try:
            binding = cudaffi.prototype(text, path)
        except ValueError as error:
            if str(error).startswith("prototype() cannot use"):
                raise GeneratorError(error) from None
            raise
        for name in (name for name in dir(binding) if not name.startswith("_")):
            value = getattr(binding, name)
            if isinstance(value, type) and hasattr(value, "buffer") and hasattr(value, "ctype"):
                repr(value())

    return use_prototype


def test_prototype(use_prototype):
    assert survives(use_prototype, SAMPLE)
    accepted = [survives(use_prototype, text) for text in mutants(SAMPLE, 500)]
    assert 0.03 < sum(accepted) / len(accepted) < 0.9


@pytest.fixture(scope="module")
def use_snapshot():
    shipped = snapshot.read(Path(HEADERS, "13.5", "nvvm.h"))

    def use_snapshot(text):
        headers = {13050: shipped, 13060: snapshot.parse(text, "nvvm.h")}
        library = Library("nvvm", Rules.read(Path(HEADERS, "rules", "nvvm.toml")), headers, [13060])
        library.catalog()
        library.modules[library.module_names[13060]].abi("fuzzed")

    return use_snapshot


@pytest.mark.slow
def test_headers(use_snapshot, tmp_path):
    def use_header(text):
        (tmp_path / "nvvm.h").write_text(f"#include <stddef.h>\n{text}")
        use_snapshot(take_snapshot(Path(HEADERS), "nvvm", [tmp_path]))

    accepted = [survives(use_header, text) for text in mutants(SAMPLE, 80)]
    assert 0.03 < sum(accepted) / len(accepted) < 0.9


@pytest.mark.slow
def test_damaged_snapshots(use_snapshot):
    stamp, _, body = Path(HEADERS, "13.5", "nvvm.h").read_text().partition("#include")
    texts = (stamp + text for text in mutants(body[body.index("typedef") :], 150))
    accepted = [survives(use_snapshot, text) for text in texts]
    assert 0.03 < sum(accepted) / len(accepted) < 0.9


def doubling(template):
    return "typedef int t0;" + "".join(template.format(n, n + 1) for n in range(80))


@pytest.mark.parametrize(
    "text",
    [
        doubling("typedef struct {{ t{0} a, b; }} t{1};"),
        doubling("typedef void (*t{1})(t{0}, t{0});"),
        "typedef " + "struct { " * 40 + "int a;" + " } a, b;" * 39 + " } t;",
        "struct s { struct s inside; };",
        "typedef int t[1 << 30][1 << 30];",
        "typedef int " + "*" * 5000 + "t;",
        "enum { A = " + "(" * 5000 + "1" + ")" * 5000 + " };",
        "enum { A = " + "1 + " * 5000 + "1 };",
        "enum { A = " + "9" * 5000 + " };",
        "enum { A = " + "sizeof(int[" * 40 + "x" + "])" * 40 + " };",
        "enum { A = " + "(int[" * 40 + "x" + "])0" * 40 + " };",
        "int g(" + "int (*)(" * 40 + "x y" + ")" * 41 + ";",
        "__attribute__((" * 20_000,
        '"\\' * 100_000,
        "/* " * 100_000,
        "extern" + " " * 500_000 + "?",
        "int" + " " * MAX_CHARACTERS + "g(void);",
    ],
    ids=lambda text: text[:40],
)
def test_input_that_would_take_for_ever_is_refused(use_prototype, text):
    assert not survives(use_prototype, text + "int f(void);")
