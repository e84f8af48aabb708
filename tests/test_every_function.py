"""Every function of every library, through the engine of this run, against the recording stand-in.

Both engines are held to the same expected bytes, so whatever passes arrives identically in both.
"""

import sys

import pytest
from support.cases import Case, covering_versions, plans

from cudaffi._dispatch.catalog import LIBRARIES, catalog


@pytest.mark.parametrize(
    ("library", "version"), [(name, v) for name in LIBRARIES for v in covering_versions(name)]
)
def test_arguments_arrive_and_outputs_return(standin, mode, library, version):
    fake = standin(library, version)
    binding = fake.load()
    assert binding.info.mode == mode
    called = 0
    for name, plan in plans(library, version):
        is_version_call = any(name in way.values() for way in catalog(library).library["version"])
        if is_version_call or plan["symbol"] not in catalog(library).interface(version)["wrappers"]:
            continue
        # The first call binds the function, the second takes the quick path, the third has
        # keywords.
        for attempt in range(3):
            case = Case(binding, library, name, plan)
            case.script(fake)
            function, arguments = getattr(binding, name), list(case.arguments.values())
            keywords = dict(zip(catalog(library)[name]["inputs"], arguments, strict=True))
            result = function(**keywords) if attempt == 2 else function(*arguments)
            assert plan["symbol"] in fake.trace, name
            assert case.observed(fake, result) == case.expected(), (name, attempt)
        called += 1
    declared = catalog(library).interface(version)["wrappers"]
    assert called >= len(declared.keys() - catalog(library).only_in_lib.keys()) * 0.8


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_declared_symbol_has_a_checked_form(library):
    known = catalog(library)
    routes = [route for name in known.names() for route in known[name].get("routes", ())]
    for version in known.versions:
        planned = {plan["symbol"] for versions, plan in routes if version in versions}
        # This first revision is declared beside a second that does all that it does.
        unplanned = set(known.interface(version)["wrappers"]) - planned - known.only_in_lib.keys()
        assert unplanned <= {"cudaStreamGetCaptureInfo"}
    assert known.skipped == {}


def test_a_function_that_only_lib_offers_points_to_lib_and_works_there(standin):
    fake = standin("cusparse")
    binding = fake.load()
    with pytest.raises(AttributeError, match="is deprecated, .* call lib.cusparseCreateColorInfo"):
        binding.cusparseCreateColorInfo  # noqa: B018
    fake.script("")
    assert binding.lib.cusparseCreateColorInfo(binding.ffi.new("cusparseColorInfo_t *")) == 0
    assert fake.trace[-1] == "cusparseCreateColorInfo"


def test_common_calls_do_not_enter_python(fake, mode):
    if mode != "api":
        pytest.skip("only the C engine avoids Python")
    binding, entered = fake.load(), set()
    functions = dict(plans("driver", 13050))
    functions = {name: plan for name, plan in functions.items() if binding.available(name)}
    for name, plan in functions.items():
        case = Case(binding, "driver", name, plan)
        function, arguments = getattr(binding, name), list(case.arguments.values())
        case.script(fake)
        function(*arguments)
        sys.setprofile(lambda _frame, event, _, name=name: event == "call" and entered.add(name))
        function(*arguments)
        sys.setprofile(None)
    common = "cuLaunchKernel cuLaunchKernelEx cuMemcpyHtoD cuMemAlloc cuEventRecord cuStreamQuery"
    common += (
        " cuPointerGetAttribute cuTensorMapEncodeTiled cuModuleGetFunction cuGraphAddKernelNode"
    )
    assert not entered & set(common.split())
    assert 0 < len(entered) < len(functions) / 4
