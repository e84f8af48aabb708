"""What programs for cuda.bindings do to its structs."""

import ctypes
import gc

import numpy as np
import pytest
from support import process

import cudaffi
from cudaffi._dispatch.catalog import catalog
from cudaffi.compat import driver


def public(value):
    return {name for name in dir(value) if not name.endswith("__")}


@pytest.mark.parametrize("library", ["driver", "runtime"])
@pytest.mark.parametrize("version", [11080, 12090, 13050])
def test_dir_and_hasattr_show_the_fields_of_this_version(standin, compat_over, library, version):
    names, known, seen = compat_over(standin(library, version)), catalog(library), 0
    for name in (name for name in known.names() if known[name]["kind"] == "struct"):
        cls, entry = getattr(names, name), known[name]
        layouts = [layout for versions, layout in entry["layouts"] if version in versions]
        present = {field["name"] for layout in layouts for field in layout["fields"]}
        listed = {field for field in present if not field.startswith("_")}
        if not layouts:
            with pytest.raises(RuntimeError, match=f"{name} (needs|was removed after) CUDA"):
                cls()
        for value in [cls, cls()] if layouts else [cls]:
            assert public(value) - {"set_dsts_srcs"} == listed | {"getPtr"}, name
            assert {field for field in entry["fields"] if hasattr(value, field)} == present, name
        seen += 1
    assert seen > 90


def test_a_missing_field_is_an_attribute_error_that_says_why(standin, compat_over):
    fake = standin("runtime", 13050)
    for names in compat_over(fake), fake.load():
        properties = names.cudaDeviceProp()
        assert getattr(properties, "clockRate", None) is None
        assert "clockRate" not in dir(properties)
        assert not hasattr(names.cudaDeviceProp, "clockRate")
        with pytest.raises(AttributeError, match="clockRate was removed after CUDA 12.9") as caught:
            properties.clockRate = 1
        assert isinstance(caught.value, cudaffi.SymbolUnavailableError)


def test_a_struct_needs_no_library_but_must_fit_one_that_comes_later(standin, tmp_path):
    code = f"""
        import os
        from cudaffi.compat import runtime
        parameters = runtime.cudaGraphNodeParams()
        parameters.kernel.gridDim.x = 7
        print(parameters.kernel.gridDim.x, hasattr(runtime.cudaDeviceProp(), "clockRate"))
        os.environ["CUDAFFI_RUNTIME_PATH"] = {str(standin("runtime", 12090).path)!r}
        try:
            runtime.cudaGetDeviceProperties(0)
        except RuntimeError as error:
            print(error)
    """
    first, second = process.output(code, CUDAFFI_RUNTIME_PATH=tmp_path / "absent").splitlines()
    assert first == "7 False"
    assert "was used before any library could be found, and its layout does not fit" in second


def test_a_pointer_to_what_a_view_allocated_is_cleared_when_the_view_is_dropped(cu):
    owner = cu.CUlaunchConfig()
    view = cu.CUlaunchConfig(_ptr=owner.getPtr(), numAttrs=1, attrs=[cu.CUlaunchAttribute()])
    assert len(owner.attrs) == 1
    del view
    assert owner.attrs == []

    owner = cu.CUgraphNodeParams()
    view = cu.CUgraphNodeParams(_ptr=owner.getPtr())
    view.kernel.kernelParams = (1,), (ctypes.c_int,)
    assert owner.kernel.kernelParams
    del view
    gc.collect()
    assert owner.kernel.kernelParams == 0


def test_a_view_leaves_alone_what_others_keep_alive(cu):
    owner = cu.CUlaunchConfig(numAttrs=1)
    view = cu.CUlaunchConfig(_ptr=owner.getPtr(), attrs=[cu.CUlaunchAttribute()])
    owner.attrs = [cu.CUlaunchAttribute(id=2)]
    del view
    assert owner.attrs[0].id == 2

    pointers, node = np.zeros(2, np.uint64), cu.CUgraphNodeParams()
    typed = cu.CUDA_KERNEL_NODE_PARAMS_v3(kernelParams=((1,), (ctypes.c_int,)))
    cu.CUgraphNodeParams(_ptr=node.getPtr()).kernel = typed
    gc.collect()
    assert node.kernel.kernelParams == typed.kernelParams != 0
    cu.CUgraphNodeParams(_ptr=node.getPtr()).kernel.kernelParams = pointers
    gc.collect()
    assert node.kernel.kernelParams == pointers.ctypes.data


def test_a_char_array_takes_numbers_of_either_sign(cu, standin, compat_over):
    handle, properties = cu.CUipcMemHandle(), compat_over(standin("runtime")).cudaDeviceProp()
    for numbers in [-1, 255, -128, 7], (-1, -1, 128, 7), np.array([-1, -1, -128, 7], np.int8):
        handle.reserved = properties.name = properties.luid = numbers
        assert handle.reserved[:4] == properties.name == properties.luid[:4] == b"\xff\xff\x80\x07"
    for wrong, error in ([256], OverflowError), ([-129], OverflowError), ("ab", TypeError):
        with pytest.raises(error, match="CUipcMemHandle.reserved must be"):
            handle.reserved = wrong


@pytest.mark.parametrize(
    ("library", "name"), [("driver", "CUgraphNodeParams"), ("runtime", "cudaGraphNodeParams")]
)
def test_a_conditional_nodes_graphs_are_null_until_it_is_added(standin, compat_over, library, name):
    conditional = getattr(compat_over(standin(library)), name)().conditional
    conditional.size = 2
    assert conditional.phGraph_out == [driver.CUgraph(0)] * 2
    graphs = (ctypes.c_uint64 * 2)(5, 6)
    field = conditional.getPtr() + type(conditional).phGraph_out.offset
    ctypes.c_uint64.from_address(field).value = ctypes.addressof(graphs)
    assert conditional.phGraph_out == [driver.CUgraph(5), driver.CUgraph(6)]


def test_a_struct_that_is_assigned_back_to_its_array_is_copied(standin, compat_over):
    frame = compat_over(standin("runtime")).cudaEglFrame()
    plane = frame.planeDesc[0]
    plane.width, plane.channelDesc.x = 123, 8
    assert frame.planeDesc[0].width == 123
    frame.planeDesc = [plane, plane, plane]
    plane.width, plane.channelDesc.x = 1234, 16
    assert [(each.width, each.channelDesc.x) for each in frame.planeDesc] == [(123, 8)] * 3
    assert (plane.width, plane.channelDesc.x) == (1234, 16)
