"""compat takes much that the native bindings refuse. What it cannot take, it refuses by name."""

import pytest
from support.cases import FORMATS
from support.spoilers import BAD_INDEX, REFUSALS, exploding, outcome_of

from cudaffi._dispatch.catalog import catalog
from cudaffi._engine.values.convert import MAX_ITEMS
from cudaffi.compat._plans import inputs_of, is_struct, restate_function

WRONG = [
    object(),
    {1: 2},
    1j,
    1 << 20000,
    BAD_INDEX,
    exploding("__int__"),
    exploding("getPtr", "__int__"),
    exploding("__iter__"),
    exploding("__getattr__"),
]


def blank_arguments(names, known, plan):
    """Valid arguments for a function, as empty as they can be."""
    arguments = {}
    for slot in inputs_of(plan):
        if slot["role"] in ("in", "inout") and "length" in slot:
            count = int(slot["length"]) if slot["length"].isdecimal() else 0
            arguments[slot["name"]] = [0] * count
        elif "type" in slot and is_struct(known, slot):
            arguments[slot["name"]] = getattr(names, slot["type"])()
        else:
            arguments[slot["name"]] = b"x" if slot["role"] == "text" else 0
        if slot["role"] == "set":
            selector = next(s for s in plan["parameters"] if s["name"] == slot["argument"])
            types = known.attributes[selector["type"]]
            arguments[selector["name"]] = max(types, key=lambda n: types[n] in FORMATS)
    return arguments


@pytest.mark.parametrize("library", ["driver", "runtime", "nvrtc"])
def test_every_parameter_refuses_by_name_before_the_call(standin, compat_over, library):
    fake, known, faults, refused = standin(library), catalog(library), [], 0
    names = compat_over(fake)
    for name in known.names():
        if "routes" not in known[name] or not names._scope.available(name):
            continue
        plan, function = restate_function(known, name)["routes"][0][1], getattr(names, name)
        good = blank_arguments(names, known, plan)
        for parameter in good:
            for value in WRONG:
                fake.script("")
                outcome = outcome_of(function, *(good | {parameter: value}).values())
                is_named = f"() argument '{parameter}'" in str(outcome)
                if type(outcome) in REFUSALS and is_named and plan["symbol"] not in fake.trace:
                    refused += 1
                else:
                    faults.append(f"{name}, {parameter}, {WRONG.index(value)}: {outcome!r}")
    assert not faults[:20]
    assert refused


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("cuDeviceGetName", (MAX_ITEMS + 1, 0)),
        ("cuDeviceGetPCIBusId", (2**31 - 1, 0)),
        ("cuGraphGetNodes", (1, 1 << 60)),
        ("cuMemRangeGetAttribute", (1 << 60, 1, 1, 1)),
    ],
)
def test_outputs_past_the_limit_are_refused(fake, cu, name, arguments):
    function = getattr(cu, name)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"{name}.* the limit is {MAX_ITEMS}"):
            function(*arguments)
    assert not [symbol for symbol in fake.trace if symbol.startswith(name)]


@pytest.mark.parametrize("value", [BAD_INDEX, exploding("__int__")])
def test_an_argument_whose_own_code_fails_shows_that_failure(cu, value):
    with pytest.raises(TypeError, match=r"cuMemAlloc\(\) argument 'bytesize' .*exploded"):
        cu.cuMemAlloc(value)
