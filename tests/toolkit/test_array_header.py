"""`cudaffi::array` on each compiler, and the reading of templates' declarations."""

import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import whole_arrays

import cudaffi
from cudaffi.core.compiling import templates
from cudaffi.core.kernels.array_types import WholeArray
from cudaffi.core.kernels.layouts import innermost

pytestmark = [pytest.mark.toolkit, pytest.mark.usefixtures("toolkit")]
ARCH = "sm_80"


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_an_arrays_size_is_the_compilers_as_a_parameter_and_as_a_member(compiler, debug):
    if compiler == "nvcc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    names = ["add_one<float>", "add_one<char, short>"]
    program = cudaffi.Program(whole_arrays.OURS)
    image = program.compile(arch=ARCH, names=names, compiler=compiler, debug=debug)._image
    assert image.log == ""
    for name in names:
        symbol = image.symbol(name)
        sizes = [size for _, size in image.signatures[symbol]]
        assert [(each.size, each.is_checked) for each in image.types[symbol]] == [
            (size, debug) for size in sizes
        ]
    (pair,) = image.types[image.symbol("in_struct")]
    members = [each.type for each in pair.members[1:]]
    assert [type(each) for each in members] == [WholeArray] * 2
    assert [(each.element.const, each.index.size) for each in members] == [(True, 4), (False, 8)]


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("a(0) = 1", "one index for each"),
        ("a[0] = 1", r"write a\(i, j\)"),
        ("a(0, 0.5) = 1", "integral"),
        ("b(0, 0) = 1", "modifiable"),
        ("a = b", "no operator"),
    ],
)
def test_a_wrong_use_of_an_array_does_not_compile(statement, message):
    source = f"""#include <cudaffi/array.cuh>
    __global__ void k(cudaffi::array<float, 2> a) {{
        cudaffi::array<const float, 2> b = a; {statement};
    }}"""
    with pytest.raises(cudaffi.CompileError, match=message):
        cudaffi.Program(source).compile(arch=ARCH)


def test_a_struct_behind_a_members_pointer_has_its_layout():
    source = """#include <cudaffi/array.cuh>
    namespace sim { struct Body { int id; double mass; }; }
    struct alignas(16) World { const sim::Body *bodies; cudaffi::array<sim::Body, 1> all; };
    __global__ void k(const World *w) { w->all[0].mass = w->bodies[1].mass; }"""
    image = cudaffi.Program(source).compile(arch=ARCH)._image
    world = innermost(image.types[image.symbol("k")][0])
    assert [innermost(each.type).size for each in world.members] == [16, 16]
    assert world.alignment == 16


WORDS = "template < > , class typename int T N ... = ( ) [ ] * :: array const void k { ; # /* \n"
TEXTS = st.lists(st.sampled_from(WORDS.split(" "))).map(" ".join)


@settings(max_examples=300, deadline=None, database=None)
@given(TEXTS, TEXTS)
def test_any_text_is_read_as_a_template_or_as_none(head, arguments):
    for template in templates.named("k", [f"template <{head}> void k({arguments})"]):
        positions = [clue.position for each in template.parameters for clue in each.clues]
        assert all(position < template.argument_count for position in positions)


def test_a_declaration_beyond_the_limit_is_not_read():
    def declared(count):
        return f"template <class T> __global__ void k(T *x{', int' * count});"

    assert templates.named("k", [declared(100)])[0].argument_count == 101
    assert templates.named("k", [declared(templates.MOST_TOKENS)]) == []
