"""All that cuda.bindings has, compared with compat. docs/migrating.md explains each exception."""

import importlib
import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest
from support import process
from support import standin as standins

from cudaffi._dispatch.catalog import catalog
from cudaffi.compat._cython import layer

HERE = Path(__file__).parent
MAIN = ("driver", "runtime", "nvrtc")
RAISING = ("nvjitlink", "nvvm", "nvfatbin")

DELIBERATE = {
    # cuda.bindings passes one float for four, and so reads or writes past it.
    "cuTexRefGetBorderColor",
    "cuTexRefSetBorderColor",
    # cuda.bindings cuts these eight bytes at a zero, or runs past their end.
    "cuDeviceGetLuid",
    # cuda.bindings reads this pointer as the number behind it.
    "CUmemDecompressParams.dstActBytes",
    # cuda.bindings reads half of this handle, which only Windows has.
    "cuMemExportToShareableHandle CU_MEM_HANDLE_TYPE_WIN32_KMT",
    "cuMemPoolExportToShareableHandle CU_MEM_HANDLE_TYPE_WIN32_KMT",
    "cudaMemPoolExportToShareableHandle cudaMemHandleTypeWin32Kmt",
}
BY_VERSION = {
    13050: {
        # cuda.bindings drops what CUDA writes into a list of several groups.
        "cuDevSmResourceSplit",
        "cudaDevSmResourceSplit",
        # dim3 members start as zeros in cuda.bindings 13, and as ones in 12 and in compat.
        "cudaKernelNodeParamsV2",
    },
    # Compat cannot tell these calls from their CUDA 13 forms by their arguments.
    12090: {
        "cuGraphGetEdges",
        "cuGraphNodeGetDependencies",
        "cuGraphNodeGetDependentNodes",
        "cuStreamGetCaptureInfo",
        "cuMemcpyBatchAsync",
        "cuMemcpy3DBatchAsync",
        "cudaGraphGetEdges",
        "cudaGraphNodeGetDependencies",
        "cudaGraphNodeGetDependentNodes",
        "cudaStreamGetCaptureInfo",
        "cudaMemcpyBatchAsync",
        "cudaMemcpy3DBatchAsync",
        "cudaGraphKernelNodeCopyAttributes",
    },
}
RECORDS = {
    "nvml": {
        # cuda.bindings takes `placementSize`, and not `count`, for the length of this list.
        "VgpuCreatablePlacementInfo_v1",
        "VgpuCreatablePlacementInfo_v1.placement_ids",
        # cuda.bindings shows only the first clique.
        "GpuFabricClique_v1",
        "GpuFabricInfo_v4",
        "GpuFabricInfo_v4.cliques",
        "device_get_gpu_fabric_info_v4",
        # The counts of cuda.bindings are those of an older header.
        "DeviceVgpuCapability.COUNT",
        "DeviceVgpuCapability.DEVICE_VGPU_CAP_COUNT",
        "GpuInstanceProfile.PROFILE_COUNT",
        "ComputeInstanceProfile.PROFILE_COUNT",
        # cuda.bindings gives the first text one byte, and leaves the NUL on the second.
        "device_get_gsp_firmware_version",
        "vgpu_type_get_name",
        # cuda.bindings never allocates this list.
        "device_get_nv_link_telemetry_samples_v1",
        # cuda.bindings does not pass on `mode`, or `threshold`.
        "device_get_vgpu_type_supported_placements",
        "device_set_nvlink_device_low_power_threshold",
    },
    # cuda.bindings drops the count.
    "cufile": {"use_count"},
}
# cuda.bindings calls this for each error, and would crash on the stand-in's NULL.
DESCRIBE = 'const char *nvmlErrorString(int status) { return status & 1 ? "odd" : "even"; }'
INTERNALS = re.compile(r"anon_|cudaBindings\w+Global|(Any|Callable|Optional|List|Tuple|IntEnum)$")


def pair(library):
    return (importlib.import_module(f"{p}.{library}") for p in ("cuda.bindings", "cudaffi.compat"))


def public(module):
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("_") and not inspect.ismodule(value)
    }


@pytest.mark.parametrize("library", MAIN)
def test_every_function_and_field_behaves_as_in_cuda_bindings(
    peer_version, standin, child_path, library
):
    paths = {
        f"CUDAFFI_{n.upper()}_PATH": standin(n, peer_version).path for n in ("driver", library)
    }
    arguments = library, standin(library, peer_version).path, peer_version
    done = process.run(HERE / "differential.py", *arguments, PYTHONPATH=child_path, **paths)
    report = json.loads(done.stdout)
    expected = (DELIBERATE | BY_VERSION[peer_version]) & set(report["compared"])
    assert {n: why for n, why in report["differences"].items() if n not in expected} == {}
    assert report["differences"].keys() == expected

    theirs, _ = pair(library)
    known = catalog(library)
    functions = {n for n in dir(theirs) if n in known and known[n]["kind"] == "function"}
    assert functions <= {name.split()[0] for name in report["compared"]}


@pytest.mark.usefixtures("newest_peer")
@pytest.mark.parametrize("library", RECORDS)
def test_nvml_and_cufile_behave_as_in_cuda_bindings(tmp_path, child_path, library):
    (source := tmp_path / "describe.c").write_text(DESCRIBE)
    path = standins.build(tmp_path, library, 13050, working=[source]).path
    environment = {
        "PYTHONPATH": child_path,
        f"CUDAFFI_{library.upper()}_PATH": path,
    }
    done = process.run(HERE / "differential_records.py", library, path, **environment)
    report = json.loads(done.stdout)
    expected = RECORDS[library]
    assert {n: why for n, why in report["differences"].items() if n not in expected} == {}
    assert report["differences"].keys() == expected

    theirs, _ = pair(library)
    assert public(theirs).keys() - {"pyCUresult"} <= {n.split(".")[0] for n in report["compared"]}


@pytest.mark.usefixtures("peer_version")
@pytest.mark.parametrize("library", [*MAIN, *RAISING, "utils"])
def test_every_public_name_of_cuda_bindings_exists(library):
    theirs, ours = pair(library)
    missing = [name for name in public(theirs) if not hasattr(ours, name)]
    assert [name for name in missing if not INTERNALS.search(name)] == []


@pytest.mark.parametrize("library", MAIN + RAISING)
def test_constants_and_members_have_the_same_values(peer_version, library):
    theirs, ours = pair(library)
    pairs = {}
    for name, value in public(theirs).items():
        if type(value) is int and hasattr(ours, name):
            pairs[name] = value, getattr(ours, name)
            assert isinstance(getattr(ours, name), int)
        elif hasattr(value, "__members__") and hasattr(ours, name):
            members = getattr(ours, name).__members__
            pairs |= {n: (int(member), members.get(n)) for n, member in value.__members__.items()}
    different = {name for name, (a, b) in pairs.items() if a != b}
    assert pairs
    # Ours have their newest value, and these grow from version to version.
    grows = re.compile(
        r"(?i)(max|count|mask|flags|num_options|version|max_error|external_bytes|_v1)$"
    )
    assert {n for n in different if peer_version == 13050 or not grows.search(n)} == set()


@pytest.mark.usefixtures("peer_version")
@pytest.mark.parametrize("library", RAISING)
def test_nvjitlink_nvvm_and_nvfatbin_have_the_same_keywords(library):
    theirs, ours = pair(library)
    functions = [n for n, f in public(theirs).items() if inspect.isroutine(f)]
    assert functions
    for name in functions:
        keywords = [list(inspect.signature(getattr(m, name)).parameters) for m in (theirs, ours)]
        assert keywords[0] == keywords[1], name


@pytest.mark.usefixtures("newest_peer")
@pytest.mark.parametrize("library", [*MAIN, *RAISING, *RECORDS])
def test_every_capsule_has_the_same_prototype(library):
    def prototypes(capsules):
        return {name: repr(capsule).split('"')[1] for name, capsule in capsules.items()}

    theirs = prototypes(importlib.import_module(f"cuda.bindings.cy{library}").__pyx_capi__)
    ours = prototypes(layer(library).capsules())
    assert theirs
    assert {name: ours.get(name) for name in theirs} == theirs


@pytest.mark.usefixtures("newest_peer", "toolkit")
@pytest.mark.parametrize("library", ["driver", "nvrtc", "nvjitlink", "nvvm"])
def test_the_private_table_of_addresses_has_the_same_functions(real_driver, library):
    code = f"""
        from cuda.bindings._internal.{library} import _inspect_function_pointers
        print(*(name for name, address in _inspect_function_pointers().items() if address))
    """
    folder = real_driver("13.2").parent
    theirs = process.output(code, LD_LIBRARY_PATH=folder).split()
    ours = process.run("-m", "cudaffi", "run", "-c", textwrap.dedent(code), LD_LIBRARY_PATH=folder)
    assert theirs
    assert set(theirs) - set(ours.stdout.split()) == set()


@pytest.mark.usefixtures("newest_peer", "toolkit")
def test_the_v2_package_of_cuda_bindings_runs_on_our_cython_layer():
    code = "from cuda.bindings._v2 import nvrtc; print(nvrtc.version())"
    assert process.run("-m", "cudaffi", "run", "-c", code).stdout == "(13, 5)\n"
