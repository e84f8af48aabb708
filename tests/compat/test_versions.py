"""Programs written for 12 or for 13, on libraries of 11, 12 and 13."""

import struct

import pytest

import cudaffi
from cudaffi._dispatch.catalog import catalog
from cudaffi.compat._plans import inputs_of, restate_function

HOST, DEVICE = 2, 1


def numbers(fake, count):
    return [fake.word(position) for position in range(count)]


@pytest.mark.parametrize("arguments", [(4, 5), (None, 4, 5)])
def test_both_forms_of_cuctxcreate_reach_either_driver(standin, compat_over, arguments):
    for version, symbol, expected in (11080, "_v2", [4, 5]), (13050, "_v4", [0, 4, 5]):
        fake = standin("driver", version)
        fake.script(f"cuCtxCreate{symbol}", poke={0: struct.pack("Q", 9)})
        assert compat_over(fake).cuCtxCreate(*arguments) == (0, 9)
        assert numbers(fake, len(expected) + 1)[1:] == expected


@pytest.mark.parametrize(("device", "location"), [(3, (DEVICE, 3)), (-1, (HOST, 0))])
def test_a_device_ordinal_becomes_a_location_on_a_newer_driver(fake, cu, device, location):
    for call in (
        lambda: cu.cuMemAdvise(1, 2, 3, device),
        lambda: cu.cuMemAdvise(1, 2, 3, device=device),
    ):
        fake.script("cuMemAdvise_v2")
        assert call() == (0,)
        assert fake.value(3)[:8] == struct.pack("2i", *location)
    fake.script("cuMemPrefetchAsync_v2")
    cu.cuMemPrefetchAsync(1, 2, device, 7)
    assert (fake.value(2)[:8], numbers(fake, 5)[3:]) == (struct.pack("2i", *location), [0, 7])


def test_an_older_driver_serves_the_newest_signatures(standin, compat_over):
    fake = standin("driver", 11080)
    cu = compat_over(fake)
    fake.script("cuMemAdvise")
    cu.cuMemAdvise(1, 2, 3, cu.CUmemLocation(type=DEVICE, id=4))
    assert numbers(fake, 4) == [1, 2, 3, 4]
    fake.script("cuGraphInstantiateWithFlags", poke={0: struct.pack("Q", 9)})
    assert cu.cuGraphInstantiate(1, 0) == (0, 9)
    assert cu.cuGraphGetEdges(1) == (0, [], [], None, 3)
    fake.script("cuGraphExecUpdate", poke={3: struct.pack("I", 2)})
    assert cu.cuGraphExecUpdate(1, 2)[1].result == 2
    fake.script("cuGraphExecUpdate", status=910)
    assert cu.cuGraphExecUpdate(1, 2) == (910, None)
    with pytest.raises(cudaffi.SymbolUnavailableError, match="a value for 'edgeData'"):
        cu.cuGraphAddDependencies(1, [2], [3], [object()], 1)


def test_a_suffixed_name_of_12_works_on_the_runtime_of_13(standin, compat_over):
    fake = standin("runtime", 13050)
    fake.script("cudaGraphAddDependencies", peek={2: 8})
    assert compat_over(fake).cudaGraphAddDependencies_v2(1, [2], [3], None, 1) == (0,)
    assert fake.pointee(2) == struct.pack("Q", 3)


def test_a_function_newer_than_the_runtime_returns_a_status(standin, compat_over):
    rt = compat_over(standin("runtime", 12090))
    assert rt.cudaGraphGetId(1) == (rt.cudaError_t.cudaErrorCallRequiresNewerDriver, None)


def test_a_driver_that_acts_as_an_older_one_reports_that_version(fake, compat_over):
    assert compat_over(fake, cuda="12.4").cuDriverGetVersion() == (0, 12040)


@pytest.mark.parametrize("library", ["driver", "runtime", "nvrtc", "nvjitlink", "nvvm", "nvfatbin"])
def test_every_revision_fits_its_functions_signature(library):
    known = catalog(library)
    for name in (name for name in known.names() if known[name]["kind"] == "function"):
        entry = restate_function(known, name)
        for _, plan in entry["routes"]:
            inputs = [slot["name"] for slot in inputs_of(plan)]
            if "bridge" not in plan:
                assert len(inputs) == len(entry["inputs"]), name
            elif plan["bridge"] == "by_name":
                assert set(inputs) <= set(entry["inputs"]), name
