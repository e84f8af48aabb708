"""Whatever C users hand us, the outcome is a binding or one clear error; and whatever symbols,
sources and logs the compiling side reads, it gives an answer or none, within its limits.

The inputs are seeded. CUDAFFI_FUZZ=100 tries a hundred times as many.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import cudaffi
from cudaffi._codegen import snapshot
from cudaffi._codegen.library import Library
from cudaffi._codegen.model import GeneratorError
from cudaffi._codegen.pasted import MAX_CHARACTERS
from cudaffi._codegen.refresh import take_snapshot
from cudaffi._codegen.rules import Rules
from cudaffi._dispatch.artifacts import HEADERS
from cudaffi.core.compiling import hollow, includes, logs, precompiled, ptx
from cudaffi.core.compiling.declarations import Declarations
from cudaffi.core.compiling.probes import Probe
from cudaffi.core.kernels import mangled
from cudaffi.core.kernels.image import Image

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
    """Mutations of a text. Most change a token or two, so that many get past the parser."""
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
            try:
                value = getattr(binding, name)
            except cudaffi.SymbolUnavailableError:
                continue  # It is a variable, which this library lacks.
            if isinstance(value, type) and hasattr(value, "buffer") and hasattr(value, "ctype"):
                repr(value())

    return use_prototype


def test_mutated_declarations_give_a_binding_or_a_clear_error(use_prototype):
    assert survives(use_prototype, SAMPLE)
    accepted = [survives(use_prototype, text) for text in mutants(SAMPLE, 500)]
    assert 0.03 < sum(accepted) / len(accepted) < 0.9


@pytest.mark.slow
@pytest.mark.linux
def test_a_mutated_header_gives_a_binding_or_a_clear_error(use_prototype, tmp_path):
    def use_header(text):
        (tmp_path / "toy.h").write_text(f"#include <stddef.h>\n{text}")
        use_prototype(tmp_path / "toy.h")

    constants = "static const item_t usual = { 1 , { 2 } } ;\nconst handle_t none = 0 ;\n"
    accepted = [survives(use_header, text) for text in mutants(SAMPLE + constants, 40)]
    assert sum(accepted) > len(accepted) / 2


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
def test_a_mutated_header_gives_a_snapshot_or_a_clear_error(use_snapshot, tmp_path):
    def use_header(text):
        (tmp_path / "nvvm.h").write_text(f"#include <stddef.h>\n{text}")
        use_snapshot(take_snapshot(Path(HEADERS), "nvvm", [tmp_path]))

    accepted = [survives(use_header, text) for text in mutants(SAMPLE, 80)]
    assert 0.03 < sum(accepted) / len(accepted) < 0.9


@pytest.mark.slow
def test_a_damaged_snapshot_is_read_or_gives_a_clear_error(use_snapshot):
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


# Mangled symbols as g++ and NVIDIA's compilers write them, with their declarations.
SYMBOLS = {
    "_Z1kPKfS0_PVKPiRA3_A2_d": (
        "k(const float *, const float *, int *const volatile *, double (&)[3][2])"
    ),
    "_ZN3sim5scaleIfLi3ELb1EEEvPT_PAT0__S1_": "sim::scale<float, 3, true>(float *, float (*)[3])",
    "_Z4manyIJi4PairEEvDpPKT_": "many<int, Pair>(const int *, const Pair *)",
    "_Z4noneIJEEviDpT_": "none<>(int)",
    "_Z3boxIJcsEEv5TupleIJDpT_EEDp3BoxIS1_E": (
        "box<char, short>(Tuple<char, short>, Box<char>, Box<short>)"
    ),
    "_Z1kN4cuda3std3__47complexIfEEPS3_": (
        "k(cuda::std::complex<float>, cuda::std::complex<float> *)"
    ),
    "_Z1kPFviEM1AiSt4pairIifE": "k(void (*)(int), int A::*, std::pair<int, float>)",
    "_Z4eachIZ4mainEUliE_EvT_j": "each<main()::{unnamed}>(main()::{unnamed}, unsigned int)",
    "_Z4wrapI3BoxKiEvT_IT0_ES3_": "wrap<Box, const int>(Box<const int>, int)",
    "_ZN29_GLOBAL__N__00000000_4_p_cu_k2akEf": "ak(float)",
    "__nv_static_19__e4b3a77e_4_k_cu_n0__Z2sti": "st(int)",
}
SYMBOL_PIECES = (
    "S_ S0_ S1_ S2_ SZZ_ T_ T0_ T9_ Dp J I E E N Z L X K V P R O F A A3_ A_ M v i f 1a 9 0 99999 "
    "St Sa Ul Ut_ _ B3tag C1 cl Li3E L_Z sp ad é \n"
).split(" ")


@pytest.mark.parametrize("symbol", SYMBOLS)
def test_mangled_symbols_give_their_names_and_types(symbol):
    read = mangled.parse(symbol)
    assert f"{read.name}({', '.join(map(str, read.parameters))})" == SYMBOLS[symbol]


def test_any_symbol_gives_types_that_can_be_shown_or_nothing():
    symbols, read_whole = list(SYMBOLS), 0
    for seed in range(5000 * SCALE):
        generator = random.Random(seed)
        symbol = generator.choice(symbols)
        for _ in range(generator.choice((1, 1, 2, 5))):
            start, other = generator.randint(2, len(symbol)), generator.choice(symbols)
            cut = generator.randrange(len(other))
            piece = generator.choice((*SYMBOL_PIECES, "", *[other[cut : cut + 6]] * 9))
            symbol = symbol[:start] + piece + symbol[start + generator.choice((0, 0, 1, 2)) :]
        read = mangled.parse(symbol)
        for each in (read and read.parameters) or ():
            assert isinstance(hash(each), int)
            assert type(each).__name__[0] != "_", symbol
            assert len(str(each)) < 10_000
            assert each.numbers is None or each.numbers.itemsize > 0
        read_whole += bool(read and read.parameters)
        image = Image(b"", "cubin", {}, {symbol: ()}, {symbol: symbol})
        assert image.symbol(image.labels([symbol])[symbol]) == symbol
    assert read_whole > 500


def numbered(index):
    digits = np.base_repr(index - 1, 36) if index else ""
    return f"S{digits}_"


@pytest.mark.parametrize(
    "ending",
    [
        "P" * 60_000 + "i",
        "N1aI" * 10_000 + "i" + "EE" * 10_000,
        "Pi" + "".join(f"P{numbered(index)}" for index in range(5000)),
        "i" * (mangled.MOST_TYPES + 1),
        "I" + "J" * 30_000,
        "IJ" + "i" * 5000 + "EEv" + "DpPT_" * 5000,
        "IXplLi1ELi2EEEvi",
    ],
    ids=["deep", "deep names", "deep by reference", "long", "deep packs", "wide packs", "a sum"],
)
def test_a_symbol_beyond_the_limits_has_no_types(ending):
    read = mangled.parse(f"_Z1k{ending}")
    assert read is None or (read.name[0], read.parameters) == ("k", None)


def test_a_type_name_that_grows_exponentially_is_cut_short():
    steps = "".join(f"S_I{numbered(index)}{numbered(index)}E" for index in range(1, 200))
    parameters = mangled.parse(f"_Z1k1aIiE{steps}").parameters
    assert len(parameters) == 200
    assert max(len(str(each)) for each in parameters) <= 2 * mangled.LONGEST_SPELLING


CUDA_SAMPLE = """
# include <cub/a.cuh>
# define EXPORT extern "C" __global__
namespace a { namespace { __device__ int x [ 2 ] = { 1 , 2 } , * y ; } // a comment
extern "C" { __global__ void __launch_bounds__ ( 1 ) k ( int * p ) { char c = '}' ; } } }
template < class T > __constant__ T z ; /* another */ EXPORT void e ( ) { R"x( " )x" ; }
.global .align 4 .b8 v[12];
a.cu(1): warning #47-D: incompatible redefinition of macro "INT_MAX"
"""


def test_any_source_or_log_is_read_without_an_error():
    for text in mutants(CUDA_SAMPLE, 2000):
        found = Declarations([text]).found
        assert all(each.name.isidentifier() for each in found)
        assert len(Probe(found).expressions) <= len(found)
        assert precompiled._leading_lines(text.split("\n")) <= text.count("\n") + 1
        assert len(includes._directives(text)) <= text.count("include")
        assert hollow.text_of(text).count("{") <= text.count("{")
        assert len(logs.without_our_own(text)) <= len(text)
        assert len(ptx.variables(text.encode())) <= text.count(".global")
