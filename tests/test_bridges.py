"""Bridges give a function its newest signature on every version of CUDA."""

import inspect
import struct

import numpy as np
import pytest

import cudaffi
from cudaffi._dispatch.catalog import catalog

NEWEST_EXPORTS = frozenset(
    symbol for v in (11080, 12090, 13050) for symbol in catalog("driver").interface(v)["wrappers"]
)


@pytest.mark.parametrize(
    ("version", "symbol"),
    [
        (11080, "cuCtxCreate_v2"),
        (12040, "cuCtxCreate_v2"),
        (12090, "cuCtxCreate_v4"),
        (13050, "cuCtxCreate_v4"),
    ],
)
def test_a_plain_name_calls_the_newest_revision_that_there_is(standin, version, symbol):
    fake = standin("driver", version)
    fake.script(symbol, poke={0: struct.pack("Q", 5)})
    assert fake.load().cuCtxCreate(None, 4, 1) == cudaffi.driver.CUcontext(5)
    assert fake.trace[-1] == symbol
    assert str(inspect.signature(fake.load().cuCtxCreate)) == "(ctxCreateParams, flags, dev)"


def test_the_drivers_old_revisions_stay_usable_on_13(standin):
    fake = standin("driver", 13050, NEWEST_EXPORTS)
    fake.script("cuCtxCreate_v2")
    fake.load().cuCtxCreate_v2(4, 1)
    assert (fake.trace[-1], fake.word(1), fake.word(2)) == ("cuCtxCreate_v2", 4, 1)


def test_the_runtimes_old_revisions_are_unavailable_on_13(standin):
    with pytest.raises(cudaffi.SymbolUnavailableError, match="removed after CUDA 12.9"):
        standin("runtime", 13050).load().cudaGetDeviceProperties_v2(0)


@pytest.mark.parametrize(("library", "prefix"), [("driver", "cu"), ("runtime", "cuda")])
def test_missing_outputs_are_none_and_inexpressible_arguments_raise(standin, library, prefix):
    fake = standin(library, 11080)
    binding = fake.load()
    assert getattr(binding, f"{prefix}GraphGetEdges")(1) == ([0] * 3, [0] * 3, None)
    add = getattr(binding, f"{prefix}GraphAddDependencies")
    fake.script(f"{prefix}GraphAddDependencies")
    add(1, [2], [3], None)
    assert fake.word(3) == 1
    with pytest.raises(
        cudaffi.SymbolUnavailableError, match="with a value for 'edgeData' needs CUDA 12.3"
    ):
        add(1, [2], [3], [object()])


@pytest.mark.parametrize(
    ("library", "prefix", "location"),
    [("driver", "cu", "CUmemLocation"), ("runtime", "cuda", "cudaMemLocation")],
)
def test_a_location_becomes_a_device_ordinal_on_an_older_library(
    standin, library, prefix, location
):
    fake = standin(library, 12000)
    binding = fake.load()
    location = getattr(binding, location)
    advise, prefetch = (
        getattr(binding, f"{prefix}MemAdvise"),
        getattr(binding, f"{prefix}MemPrefetchAsync"),
    )
    fake.script(f"{prefix}MemAdvise")
    advise(8, 16, 3, location(type=1, id=2))
    assert fake.word(3) == 2
    fake.script(f"{prefix}MemPrefetchAsync")
    prefetch(8, 16, location(type=2), np.uint32(0), 9)
    assert (fake.value(2)[:4], fake.word(3)) == (struct.pack("i", -1), 9)
    with pytest.raises(cudaffi.SymbolUnavailableError, match="location of type .* needs CUDA 12.2"):
        advise(8, 16, 3, location(type=3))
    with pytest.raises(cudaffi.SymbolUnavailableError, match="'flags'"):
        prefetch(8, 16, location(type=2), 1, 9)
    with pytest.raises(TypeError, match="'location' must be a"):
        advise(8, 16, 3, 0)


@pytest.mark.parametrize(("library", "prefix"), [("driver", "cu"), ("runtime", "cuda")])
def test_graph_updates_and_instantiation_have_the_newest_signatures_on_11_8(
    standin, library, prefix
):
    fake = standin(library, 11080)
    binding, name = fake.load(), f"{prefix}GraphExecUpdate"
    fake.script(name, status=910, poke={2: struct.pack("Q", 7), 3: struct.pack("I", 2)})
    with pytest.raises(cudaffi.CudaError) as caught:
        getattr(binding, name)(1, 2)
    info = caught.value.details["resultInfo"]
    assert (info.result, info.errorNode, info.errorFromNode) == (2, 7, None)
    fake.script(f"{prefix}GraphInstantiateWithFlags")
    getattr(binding, f"{prefix}GraphInstantiate")(3, 1)
    assert (fake.word(1), fake.word(2)) == (3, 1)


def test_the_runtime_calls_the_revision_with_the_13_5_meaning(standin):
    fake = standin("runtime", 12090)
    runtime = fake.load()
    runtime.cudaGetDeviceCount()
    fake.script("")
    (
        runtime.cudaEventElapsedTime(1, 2),
        runtime.cudaGetDeviceProperties(0),
        runtime.cudaMemAdvise(1, 2, 3, (1, 0)),
    )
    assert fake.trace == [
        "cudaEventElapsedTime_v2",
        "cudaGetDeviceProperties_v2",
        "cudaMemAdvise_v2",
    ]
