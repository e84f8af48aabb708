"""The cost of one call, in nanoseconds. Each case is a statement for each contender."""

import ctypes
import timeit
from functools import partial

from sampling import Results, interleave, summarise
from workbench import ARGUMENT_COUNTS, Workbench

Cases = dict[str, dict[str, str]]
# Short enough that launches never fill the GPU's queue.
REPEATS = 250


def _bindings(
    c: str | None, ours: str, v2: str | None, tuples: str | None = None, **others: str
) -> dict[str, str]:
    statements = {
        "C": c,
        "cudaffi": ours,
        "cudaffi ABI": ours,
        "cudaffi.compat": tuples or ours,
        "cuda.bindings": tuples or ours,
        "its _v2": v2,
    }
    names = {"core": "cuda.core", "cupy": "CuPy", "torch": "PyTorch"}
    return {name: text for name, text in statements.items() if text} | {
        names[key]: text for key, text in others.items()
    }


def _create(c: str, create: str, destroy: str, v2: str, **others: str) -> dict[str, str]:
    return _bindings(c, f"{destroy}({create})", v2, f"{destroy}({create}[1])", **others)


def _fill(constructor: str, fields: str) -> str:
    values = ("32", "1", "1", "256", "1", "1", "stream")
    return f"c = {constructor}(); " + "; ".join(
        f"c.{field} = {value}" for field, value in zip(fields.split(), values, strict=True)
    )


def binding_cases() -> Cases:
    return {
        "cuCtxGetDevice": _bindings(
            "context_device",
            "cuCtxGetDevice()",
            "ctx_get_device()",
            cupy="runtime.getDevice()",
            torch="current_device()",
        ),
        "cuCtxGetCurrent": _bindings("context_current", "cuCtxGetCurrent()", "ctx_get_current()"),
        "cuDeviceGetAttribute": _bindings(
            "device_attribute",
            "cuDeviceGetAttribute(WARP, 0)",
            "device_get_attribute(10, 0)",
            cupy="runtime.deviceGetAttribute(10, 0)",
        ),
        "stream create and destroy": _create(
            "stream_create",
            "cuStreamCreate(1)",
            "cuStreamDestroy",
            "stream_destroy_v2(stream_create(1))",
            core="device.create_stream().close()",
            cupy="runtime.streamDestroy(runtime.streamCreateWithFlags(1))",
        ),
        "cuStreamQuery": _bindings(
            "stream_query",
            "cuStreamQuery(stream)",
            "stream_query(stream)",
            cupy="stream.done",
            torch="stream.query()",
        ),
        "event create and destroy": _create(
            "event_create",
            "cuEventCreate(2)",
            "cuEventDestroy",
            "event_destroy_v2(event_create(2))",
            core="device.create_event().close()",
            cupy="runtime.eventDestroy(runtime.eventCreateWithFlags(2))",
        ),
        "cuEventRecord": _bindings(
            "event_record",
            "cuEventRecord(event, stream)",
            "event_record(event, stream)",
            core="stream.record(event)",
            cupy="event.record(stream)",
            torch="event.record(stream)",
        ),
        "cuEventQuery": _bindings(
            "event_query",
            "cuEventQuery(event)",
            "event_query(event)",
            core="event.is_done",
            cupy="event.done",
            torch="event.query()",
        ),
        "allocate and free": _create(
            "allocate",
            "cuMemAlloc(256)",
            "cuMemFree",
            "mem_free_v2(mem_alloc_v2(256))",
            cupy="runtime.free(runtime.malloc(256))",
        ),
        "8 bytes to the device": _bindings(
            "upload", "cuMemcpyHtoD(pointer, host, 8)", "memcpy_htod_v2(pointer, host, 8)"
        ),
        "8 bytes to the host": _bindings(
            "download", "cuMemcpyDtoH(host, pointer, 8)", "memcpy_dtoh_v2(host, pointer, 8)"
        ),
        "four rows to the device": _bindings("upload_rows", "cuMemcpy2D(rows)", None),
        "cuPointerGetAttribute": _bindings(
            "pointer_attribute",
            "cuPointerGetAttribute(TYPE, pointer)",
            "pointer_get_attribute(2, pointer)",
        ),
        "fill a launch configuration": _bindings(
            None,
            _fill(
                "CUlaunchConfig", "gridDimX gridDimY gridDimZ blockDimX blockDimY blockDimZ hStream"
            ),
            _fill(
                "LaunchConfig",
                "grid_dim_x grid_dim_y grid_dim_z block_dim_x block_dim_y block_dim_z h_stream",
            ),
            core="LaunchConfig(grid=32, block=256)",
        ),
        "cuTensorMapEncodeTiled": _bindings(
            "tensor_map",
            "cuTensorMapEncodeTiled(F32, 2, pointer, *shape, *modes)",
            "tensor_map_encode_tiled(7, 2, pointer, *shape, 0, 0, 0, 0)",
        ),
    }


def _launch(suffix: int | str) -> dict[str, str]:
    kernel, values = f"k{suffix}", f"a{suffix}"
    geometry = f"{kernel}, 1, 1, 1, 1, 1, 1, 0, stream, {values}"
    listed = (
        "blob, " if isinstance(suffix, str) else "scale, array, array, length, " * (suffix // 4)
    )
    statements = _bindings(
        f"launch {kernel} {listed.count(',')}",
        f"cuLaunchKernel({geometry}, None)",
        f"launch_kernel({geometry}, 0)",
        f"cuLaunchKernel({geometry}, 0)",
        cupy=f"{kernel}((1,), (1,), {values}, stream=stream)",
    )
    if suffix != "blob":  # It takes no struct by value.
        statements["cuda.core"] = f"launch(stream, config, {kernel}, {listed})"
    return statements | {
        "Kernel": f"{kernel}({listed}grid=1, block=1, stream=stream)",
        "configured": f"c{kernel}({listed})",
    }


def launch_cases() -> Cases:
    return {
        **{f"{count} arguments": _launch(count) for count in ARGUMENT_COUNTS},
        "a 2 kB struct": _launch("blob"),
    }


def measure(bench: Workbench, cases: Cases, rounds: int) -> Results:
    results: Results = {}
    for case, statements in cases.items():
        runs = {
            name: _runner(bench, name, text)
            for name, text in statements.items()
            if name == "C" or name in bench.namespaces
        }
        samples = interleave(runs, rounds, bench.device.synchronize)
        results[case] = {
            name: summarise([seconds * 1e9 / REPEATS for seconds in taken])
            for name, taken in samples.items()
        }
    return results


def _runner(bench: Workbench, contender: str, statement: str) -> partial[object]:
    if contender == "C":
        loop, kernel, count = [*statement.split(), "k0", "0"][:3]
        function = ctypes.c_void_p(int(bench.kernels[kernel].handle))
        return partial(
            getattr(bench.loops, loop), REPEATS, function, int(count) if count.isdecimal() else 0
        )
    namespace = bench.namespaces[contender]
    if contender in ("cuda.bindings", "cudaffi.compat") and ";" not in statement:
        # The tuple API raises nothing, so a failing call would be timed as if it worked.
        assert eval(statement, namespace)[0] == 0, statement
    return partial(timeit.Timer(statement, globals=namespace).timeit, REPEATS)
