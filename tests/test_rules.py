"""Rules for a library with device pointers, on small headers: patterns, formulas, misspellings."""

import re
import tomllib

import pytest

from cudaffi._codegen.extract import extract
from cudaffi._codegen.library import Library
from cudaffi._codegen.model import GeneratorError
from cudaffi._codegen.rules import Rules

# The generator reads headers only on Linux.
pytestmark = pytest.mark.linux
HEADER = """
    typedef enum { OK } status;
    typedef struct toy *handle;
    status toySscal(handle h, int n, const float *alpha, float *x, int step);
    status toyDscal(handle h, int n, const double *alpha, double *x, int step);
    status toyBind(handle h, void *stream);
"""
RULES = """
    [library]
    status = "status"

    [formulas]
    "vector(length)" = "1 + (length - 1) * abs(step)"

    [functions]
    toyBind = { stream = "value as address" }
    toyDscal = { x = "device[n]" }
    '/toy[SD]scal/' = { alpha = "scalar on host if 1", '/x|y/' = "device[vector(n)]" }

    [streams]
    '/toy.scal/' = "h.stream"

    [notes]
    toyBind = { h.stream = "stream" }
"""


@pytest.fixture(scope="module")
def plan(tmp_path_factory):
    folder = tmp_path_factory.mktemp("include")

    def plan(rules, text=HEADER):
        (folder / "toy.h").write_text(text)
        return Library("toy", Rules(tomllib.loads(rules)), {12000: extract([folder], ["toy.h"])})

    return plan


def test_a_name_comes_before_a_pattern_and_formulas_are_written_out(plan):
    def pointers(name):
        [(_, route)] = functions[name]["routes"]
        return [(s["element"], s.get("length"), s["writable"]) for s in route["parameters"][2:4]]

    functions = plan(RULES).functions
    vector = "1 + (n - 1) * abs(step)"
    assert pointers("toySscal") == [("float32", None, False), ("float32", vector, True)]
    assert pointers("toyDscal") == [("float64", None, False), ("float64", "n", True)]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("[library]", "[library]\nsoname = []", "unknown key library.soname"),
        ("[library]", "[library]\nversion = [{ cal = 'x' }]", "unknown key library.version.cal"),
        ("[library]", "[library]\ndescribe = 'toyWord'", "no snapshot declares toyWord"),
        ("[streams]", "[stream]", "unknown tables in the rules: ['stream']"),
        ("device[n]", "device[m]", "`m` in the rule `m` is not a parameter or a name"),
        ("device[n]", "read[count]", "`count` in the rule `count` is not a parameter"),
        ("device[n]", "device[n +]", "`n +` in a rule is not an expression"),
        ("device[n]", "device[n] on hots if 1", "is malformed"),
        ("device[n]", "device[n] kept by g", "`g` in a rule is not a parameter"),
        ("vector(n)", "vector(n, 1)", "the formula `vector(length)` is given 2 arguments"),
        ("abs(step)", "abs(stride)", "`stride` in the rule"),
        ('"h.stream"', '"h.steam"', "a rule reads `.steam`, which nothing in [notes] sets"),
        ("/toy.scal/", "/toySscal/", "toyDscal: no rule gives the stream that uses its arrays"),
        ("/toy.scal/", "/toy(.scal/", "the pattern /toy(.scal/ is malformed"),
        (
            "[streams]",
            "[overlaps]\ntoyDscal = { y = '1' }\n[streams]",
            "unused rule overlaps.toyDscal.y",
        ),
        ("[streams]", "[overlaps]\ntoyDscal = { x = 'x == z' }\n[streams]", "`z` in the rule"),
        ("[streams]", "[kept]\ntoyDscal = { h.x = 'device' }\n[streams]", "of [kept] is malformed"),
        ("[streams]", "[kept]\ntoyDscal = { h.y = 'device[n]' }\n[streams]", "an array under `y`"),
        ("[streams]", "[only_reads]\ntoyDscal = 'y'\n[streams]", "an array under `y`"),
        ("[streams]", "[[refusals.toyDscal.x]]\nwhen = 'n'\n[streams]", "needs `when` and `says`"),
        ("[library]", "[library]\ngraphs_need.handle = 'toyBind'", "that [forgets] does not name"),
        ("[streams]", "[cython]\nfailrue = 1\n[streams]", "unknown key cython.failrue"),
        ("[streams]", "[streams]\n'/toy.axpy/' = '0'", "unused rule streams./toy.axpy/"),
    ],
)
def test_a_misspelling_stops_the_generator(plan, right, wrong, message):
    assert RULES.count(right) == 1
    with pytest.raises(GeneratorError, match=re.escape(message)):
        plan(RULES.replace(right, wrong))


def test_a_pointer_to_a_const_struct_is_on_the_host_only_where_the_rules_say_so(plan):
    text = "typedef enum { OK } status; typedef struct { float x, y; } z; status use(const z *a);"
    rules = "[library]\nstatus = 'status'\n"
    with pytest.raises(GeneratorError, match=re.escape("use: no rule covers `const z *a`")):
        plan(rules, text)
    [(_, route)] = plan(rules + "const_structs_are_inputs = true", text).functions["use"]["routes"]
    assert route["parameters"][0]["role"] == "in"


def test_a_const_handle_takes_the_plain_one_but_not_the_other_way_round(plan):
    text = "typedef struct toy *plain; typedef struct toy const *fixed; typedef struct o *other;"
    entries = plan("", text + "void use(plain a, fixed b, other c);").entries
    taken = [entries[name]["substitutes"] for name in ("plain", "fixed", "other")]
    assert taken == [[], ["plain"], []]


SOLVER = """
    typedef enum { OK } status;
    status toySolve(int n, float *a, void *work, size_t size);
    status toySolve_size(float *d_a, int n, size_t *size);
    status toyOld(float *a);
"""
SOLVER_RULES = """
    single_outputs = ["toySolve_size"]
    library.status = "status"
    only_in_lib.toyOld = "is deprecated"
    streams.'/toy.*/' = "0"
    queries.'/(toySolve)/' = '\\1_size(d_a=a)'

    [declarations]
    '/float .(d_)?a/' = "device[n]"
    "void *work" = "workspace[size] sized by size supplied with asked(0)"
"""


def test_a_query_takes_the_calls_arguments_by_name(plan):
    library = plan(SOLVER_RULES, SOLVER)
    [(_, route)] = library.functions["toySolve"]["routes"]
    assert route["query"]["arguments"] == [1, 0, "ANSWER"]
    assert library.left_out == {"toyOld": "toyOld is deprecated"}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("(d_a=a)", "", "toySolve: no rule gives `d_a` of toySolve_size"),
        ("d_a=a", "d_a=n", "toySolve: no rule gives `d_a` of toySolve_size"),
        ("d_a=a", "d_b=a", "`d_b` in the rule"),
        ("d_a=a", "d_a=a, size=NULL", "must give one size or two"),
        ("1_size", "1_room", "a rule names toySolve_room"),
        ("/(toySolve)/", "/(toyOther)/", "no rule gives the function that sizes its workspace"),
        ("by size", "by room", "`room` in a rule is not a parameter"),
        ("workspace[size]", "device[size]", "a clause that only a workspace takes"),
    ],
)
def test_a_wrong_rule_for_a_workspace_stops_the_generator(plan, right, wrong, message):
    assert SOLVER_RULES.count(right) == 1
    with pytest.raises(GeneratorError, match=re.escape(message)):
        plan(SOLVER_RULES.replace(right, wrong), SOLVER)
