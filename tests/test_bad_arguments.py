"""Every parameter of every function is given what it must refuse, in each engine.

The random choices are seeded by the function's name.
"""

import itertools
import re

import pytest
from support.cases import SLOW_BUT_DRIVER, Case, covering_versions, plans
from support.spoilers import NOT_ANYTHING, REFUSALS, outcome_of, spoiled_calls

from cudaffi._dispatch.catalog import catalog
from cudaffi._engine.backend import HAS_C_ENGINE
from cudaffi._engine.values.convert import MAX_ITERATOR_ITEMS


def refusals(fake, binding, name, plan):
    """What each wrong call raised, and what was amiss with that."""
    case, function = Case(binding, fake.library, name, plan), getattr(binding, name)
    case.script(fake)
    function(*case.arguments.values())  # Only later calls can take an engine's quick path.
    fake.script("")
    seen, faults = [], []
    # What an argument must be can depend on a handle's settings.
    rules = repr([(slot.get("on_host"), slot.get("element_by")) for slot in plan["parameters"]])
    asked = {s for name in re.findall(r"(\w+Get\w+)\(", rules) for s in (name, f"{name}_v2")}
    for arguments, keywords, names in spoiled_calls(case, catalog(fake.library)[name]["inputs"]):
        outcome = outcome_of(function, *arguments, **keywords)
        text, called = str(outcome), [s for s in fake.trace if s not in asked]
        seen.append((type(outcome), text))
        is_named = text.startswith(f"{name}()") and any(n in text for n in names)
        if type(outcome) not in REFUSALS or not is_named or called:
            faults.append(f"{name}, {names}, call {len(seen)}: {outcome!r}, called {called}")
            fake.script("")
    return seen, faults


@pytest.fixture(scope="module")
def modes(mode):
    if HAS_C_ENGINE and mode == "abi":
        pytest.skip("the run in API mode tests both engines")
    return ("abi", "api") if HAS_C_ENGINE else ("abi",)


@pytest.mark.parametrize("library", SLOW_BUT_DRIVER)
def test_wrong_arguments_are_refused_by_name_before_the_call(standin, modes, library):
    done, shapes, faults = set(), set(), []
    for version in covering_versions(library):
        fake = standin(library, version)
        bindings = [fake.load(mode=mode) for mode in modes]
        assert tuple(binding.info.mode for binding in bindings) == modes
        for name, plan in plans(library, version):
            key = name, repr(plan["parameters"])
            if key in done or not bindings[0].available(name):
                continue
            done.add(key)
            # cuBLAS has most of its functions under two names.
            if (shape := (plan["symbol"], key[1])) in shapes:
                continue
            shapes.add(shape)
            outcomes = [refusals(fake, binding, name, plan) for binding in bindings]
            faults += [fault for _, found in outcomes for fault in found]
            assert outcomes[0][0] == outcomes[-1][0], name
    assert not faults[:20]
    known = catalog(library)
    assert {name for name, _ in done} == {n for n in known.names() if "routes" in known[n]}


@pytest.mark.parametrize("version", [11080, 12020])
@pytest.mark.parametrize("library", ["driver", "runtime"])
def test_bridges_refuse_by_name_before_the_call(standin, library, version):
    fake, known, faults, refused = standin(library, version), catalog(library), [], 0
    binding = fake.load()
    for name, plan in plans(library, version, bridged=True):
        older = Case(binding, library, name, plan).arguments
        absent = {"flags": 0, "location": (1, 0)}
        good = {n: older.get(n, absent.get(n)) for n in known[name]["inputs"]}
        getattr(binding, name)(**good)
        for parameter, value in itertools.product(good, [*NOT_ANYTHING, "\0", 1j, 1 << 20000]):
            fake.script("")
            outcome = outcome_of(getattr(binding, name), **good | {parameter: value})
            is_named = str(outcome).startswith(name) and f"'{parameter}'" in str(outcome)
            if type(outcome) in REFUSALS and is_named and not fake.trace:
                refused += 1
            else:
                faults.append(f"{name}, {parameter}: {outcome!r}, called {fake.trace}")
    assert not faults[:20]
    assert refused


def test_iterators_are_read_up_to_their_limit_and_no_further(fake):
    cu, endless = fake.load(), itertools.count(1)
    with pytest.raises(ValueError, match=f"'dependencies' .* limit is {MAX_ITERATOR_ITEMS} for"):
        cu.cuGraphAddEmptyNode(1, endless)
    assert next(endless) == MAX_ITERATOR_ITEMS + 2
    fake.script("cuGraphAddEmptyNode")
    cu.cuGraphAddEmptyNode(1, itertools.repeat(1, MAX_ITERATOR_ITEMS))
    assert fake.word(3) == MAX_ITERATOR_ITEMS
    with pytest.raises(ValueError, match="attrs has too many items"):
        cu.CUlaunchConfig().attrs = itertools.repeat(cu.CUlaunchAttribute())
