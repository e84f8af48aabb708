"""The objects on real hardware, whatever version the driver acts as."""

import gc
import multiprocessing
import pickle
import threading

import numpy as np
import pytest
from packaging.version import Version
from support import kernels, process

import cudaffi
from cudaffi import driver as cu

pytestmark = pytest.mark.gpu
X = np.arange(256, dtype=np.float32)
ONE = {"grid": 1, "block": 1}
SOURCE = (
    kernels.SAXPY
    + """
#include <cuda_fp16.h>
struct Mixed { char c; double d; int i; };
struct __align__(128) Map { unsigned long long words[16]; };
extern "C" {
__global__ void late(float *x, float value) {
    for (int i = 0; i < 100; i++) __nanosleep(1000000);
    x[threadIdx.x] = value;
}
__global__ void sum(double *out, bool b, short s, long long l, double d, __half h, Mixed m) {
    *out = b + s + l + d + __half2float(h) + m.c + m.d + m.i;
}
__global__ void copy_map(const __grid_constant__ Map map, Map *out) { *out = map; }
__global__ void use_shared(int *out, int last) {
    extern __shared__ int words[];
    ((volatile int *)words)[last] = 7;
    *out = ((volatile int *)words)[last];
}
__global__ void cluster_size(unsigned *out) {
#if __CUDA_ARCH__ >= 900
    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(*out));
#endif
}
}
"""
)


@pytest.fixture(scope="module")
def dev():
    return cudaffi.Device(0)


@pytest.fixture(scope="module")
def code():
    return cudaffi.Program(SOURCE).compile()


def since(version, call):
    """The call's result, or a skip once it has said what this driver lacks."""
    if cu.info.version >= Version(version):
        return call()
    with pytest.raises(cudaffi.SymbolUnavailableError):
        call()
    return pytest.skip(f"needs CUDA {version}")


def test_a_device_answers_on_any_thread(dev):
    answers = []
    thread = threading.Thread(
        target=lambda: answers.extend(
            [dev.memory_info(), dev.zeros(3).to_host().sum(), dev.synchronize()]
        )
    )
    thread.start()
    thread.join()
    assert 0 < answers[0].used < answers[0].total
    assert answers[1:] == [0, None]
    assert cudaffi.is_available()
    assert (dev.name, dev.uuid.bytes) == (cu.cuDeviceGetName(0), cu.cuDeviceGetUuid(0).bytes)
    assert dev.attribute("warp_size") == 32
    assert dev.can_access(dev)


def test_streams_wait_time_and_call_back(dev, code):
    first, second = (
        dev.create_stream(priority=-1, nonblocking=True),
        dev.create_stream(nonblocking=True),
    )
    x, calls = dev.zeros(1, np.float32, stream=first), []
    start = first.record()
    code.kernel("late")(x, 5, **ONE, stream=first)
    end = first.record()
    assert not end.is_done()
    second.wait(first)
    second.add_callback(calls.append, "done")
    assert x.to_host(stream=second) == 5
    assert (calls, first.priority, first.is_done()) == (["done"], -1, True)
    assert end.milliseconds_since(start) > 0
    cu.cuStreamSynchronize(first)
    with pytest.raises(ValueError, match="must have been recorded"):
        dev.create_event().milliseconds_since(start)


def test_pinned_and_managed_memory(dev, code):
    pinned, managed = dev.allocate(X.nbytes, "pinned"), dev.allocate(X.nbytes, "managed")
    np.frombuffer(pinned.host_view(), np.float32)[:] = X
    managed.copy_from(pinned)
    (
        managed.advise("read_mostly"),
        managed.advise("read_mostly", enable=False),
        managed.advise("accessed_by", dev),
    )
    managed.prefetch(dev)
    code.kernel("saxpy")(2, pinned, managed, X.size, grid=1, block=256)
    managed.prefetch("host")
    dev.synchronize()
    np.testing.assert_array_equal(np.frombuffer(managed.host_view(), np.float32), 3 * X)
    assert cu.cuMemRangeGetAttribute(cu.CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY, managed.handle, 8) == [
        0
    ]


@pytest.mark.parametrize("kind", ["device", "pinned", "managed", "growable"])
@pytest.mark.parametrize("where", ["stream", "partition"])
def test_memory_is_not_freed_under_queued_work(dev, code, kind, where):
    stream = (
        dev.create_stream(nonblocking=True)
        if where == "stream"
        else since("12.4", lambda: dev.split([16])[0].create_stream())
    )
    late = code.kernel("late")
    late(dev.empty(1, "f4"), 1, **ONE)
    dev.synchronize()
    buffer = dev.allocate_growable(4) if kind == "growable" else dev.allocate(4, kind)
    late(buffer, 1, **ONE, stream=stream)
    address = buffer.handle
    buffer.close()
    again = dev.allocate_growable(4) if kind == "growable" else dev.allocate(4, kind)
    assert (again.handle != address, stream.is_done()) == (True, False)
    dev.synchronize()


def test_pool_memory_is_not_reused_under_another_streams_work(dev, code):
    pool, home, other = (
        dev.create_pool(),
        dev.create_stream(nonblocking=True),
        dev.create_stream(nonblocking=True),
    )
    with pool.allocate(4, stream=home) as buffer:
        other.wait(home)
        code.kernel("late")(buffer, 1, **ONE, stream=other)
        address = buffer.handle
    assert not other.is_done()
    with cudaffi.DeviceArray(pool.allocate(4, stream=home), 1, np.float32) as reused:
        reused.buffer.fill(0, stream=home)
        dev.synchronize()
        assert (reused.handle, reused.to_host(), pool.used) == (address, 0, 4)
    dev.synchronize()
    assert pool.reserved > pool.used == 0
    pool.trim()
    assert pool.reserved == 0


def test_a_growable_buffer_keeps_its_address_and_content(dev):
    buffer = dev.allocate_growable(X.nbytes, limit=1 << 40)
    buffer.copy_from(X)
    address = buffer.handle
    buffer.grow(9 << 20)
    with pytest.raises(cudaffi.OutOfMemoryError):
        buffer.grow(1 << 39)
    assert (buffer.handle, buffer.nbytes) == (address, 9 << 20)
    np.testing.assert_array_equal(cudaffi.DeviceArray(buffer, X.shape, X.dtype).to_host(), X)
    buffer.fill(1)


def test_buffers_events_and_kernels_pickle_to_another_process(dev, code):
    array, event = dev.zeros(1, np.float32), dev.create_event(ipc=True)
    assert pickle.loads(pickle.dumps(array.buffer)).handle == array.handle
    spawn = multiprocessing.get_context("spawn")
    ours, theirs = spawn.Pipe()
    script = "k, b, e, c = stored; k(b, 9, grid=1, block=1); e.record(); c.send(0); c.recv()"
    worker = spawn.Process(
        target=exec, args=(script, {"stored": (code.kernel("late"), array.buffer, event, theirs)})
    )
    worker.start()
    assert ours.poll(60)
    event.synchronize()
    assert array.to_host() == 9
    ours.send(None)
    worker.join()
    assert worker.exitcode == 0


@pytest.mark.parametrize("size", [1, 4097, (32 << 20) + 1, 100_000_007])
def test_transfers_keep_their_bytes_and_the_streams_order(dev, code, size):
    source = np.random.default_rng(size).integers(0, 256, size + 7, np.uint8)[3:]
    stream, array = dev.create_stream(nonblocking=True), dev.empty(size + 4, np.uint8)
    code.kernel("late")(array.buffer, 1, **ONE, stream=stream)
    array.copy_from(source, stream=stream)
    assert np.array_equal(array.to_host(stream=stream), source)
    code.kernel("late")(array.buffer, 1, **ONE, stream=stream)
    assert array.to_host(stream=stream)[:4].tobytes() == np.float32(1).tobytes()


def test_every_kind_of_parameter(dev, code):
    mixed = np.array([(1, 0.5, 1000)], np.dtype("i1,f8,i4", align=True))[0]
    out, kernel = dev.empty(1), code.kernel("sum")
    for _ in range(2):
        out.buffer.fill(0)
        kernel(out, True, -3, 1 << 40, 2, np.float16(0.25), mixed, **ONE)
        assert out.to_host() == 1 - 3 + (1 << 40) + 2 + 0.25 + 1 + 0.5 + 1000


def test_a_tensor_map_by_value(dev, code):
    x, out = dev.to_device(X), dev.empty(128, np.uint8)
    arguments = (cu.CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 1, x.handle, [256], [], [16], [1], 0, 0, 0, 0)
    tensor_map, kernel = (
        since("12.0", lambda: cu.cuTensorMapEncodeTiled(*arguments)),
        code.kernel("copy_map"),
    )
    for _ in range(2):
        kernel(tensor_map, out, **ONE)
        assert out.to_host().tobytes() == bytes(tensor_map)


def test_a_bare_cubin_is_checked_by_the_driver_where_it_can_be(dev, code):
    kernel, x = cudaffi.ObjectCode(code.code).kernel("saxpy"), dev.to_device(X)
    kernel(np.float32(2), x, x, np.int32(256), grid=1, block=256)
    np.testing.assert_array_equal(x.to_host(), 3 * X)
    with pytest.raises(TypeError, match="argument 1 of saxpy is a bare int"):
        kernel(2, x, x, np.int32(256), **ONE)
    if cu.available("cuFuncGetParamInfo"):
        with pytest.raises(TypeError, match="argument 4 of saxpy .* takes 4 bytes"):
            kernel(np.float32(2), x, x, np.int64(256), **ONE)
    with pytest.raises(ValueError, match="no kernel 'absent'"):
        cudaffi.ObjectCode(code.code).kernel("absent")(**ONE)


def test_shared_memory_attributes_and_occupancy(dev, code):
    kernel, out = code.kernel("use_shared"), dev.zeros(1, np.int32)
    kernel(out, 15_999, **ONE, shared=64_000)
    assert out.to_host() == 7
    assert kernel.occupancy(32, shared=64_000) < kernel.occupancy(32)
    assert 32 <= kernel.best_block_size() <= kernel.attribute("max_threads_per_block")
    kernel.set_attribute("preferred_shared_memory_carveout", 50)
    assert kernel.attribute("preferred_shared_memory_carveout") == 50


def test_the_chosen_block_is_within_the_launch_bounds(dev):
    source = "__global__ void __launch_bounds__(64) width(int *out) { *out = blockDim.x; }"
    kernel = cudaffi.Program(source).kernel("width")
    for _ in range(3):
        kernel(out := dev.zeros(1, np.int32), threads=1000)
        assert out.item() == 64


def test_clusters_and_cooperative_launches(dev, code, arch):
    kernel, out = code.kernel("cluster_size"), dev.zeros(1, np.uint32)
    kernel(out, grid=2, block=1, cooperative=True)
    with pytest.raises(cudaffi.CudaError, match="COOPERATIVE_LAUNCH_TOO_LARGE"):
        kernel(out, grid=1 << 20, block=1, cooperative=True)
    if arch >= 90:
        launcher = kernel.configure(grid=8, block=1, cluster=4)
        launcher(out), launcher(out)
        assert out.to_host() == 4


@pytest.mark.parametrize("how", ["ltoir", "ptx", "cubin", "in the driver"])
def test_linked_code_runs(dev, how, request):
    target = "cubin" if how == "in the driver" else how
    units = [
        cudaffi.Program(source).compile(target, options=["-rdc=true"] * (how != "ltoir"))
        for source in (kernels.CALLER, kernels.CALLEE)
    ]
    if how == "in the driver":
        request.getfixturevalue("without_nvjitlink")
    linked, out = cudaffi.Linker(*units).link(), dev.empty(8, np.int32)
    linked.kernel("call")(out, grid=1, block=8)
    np.testing.assert_array_equal(out.to_host(), 3 * np.arange(8))


def test_graphs_keep_update_and_draw_what_they_captured(dev, code, tmp_path):
    graph, y, calls, side = (
        cudaffi.Graph(dev),
        dev.zeros(256, np.float32),
        [],
        dev.create_stream(nonblocking=True),
    )
    for scale, launches in [(1, 1), (2, 1), (4, 2)]:
        with graph.capture() as stream:
            side.wait(stream)
            for _ in range(launches):
                temporary = dev.to_device(X)
                code.kernel("saxpy")(scale, temporary, y, 256, grid=1, block=256, stream=side)
            del temporary
            stream.wait(side)
            stream.add_callback(calls.append, scale)
        for _ in range(5):
            gc.collect()
            dev.zeros(256, np.float32)
            graph.launch()
    np.testing.assert_array_equal(y.to_host(), 5 * (1 + 2 + 8) * X)
    assert calls == [1] * 5 + [2] * 5 + [4] * 5
    graph.write_dot(tmp_path / "my gräph.dot")
    assert (tmp_path / "my gräph.dot").read_text().count("saxpy") == 2


@pytest.mark.parametrize(
    ("counts", "aligned", "version"),
    [([16, 16], True, "12.4"), ([16, None], True, "12.5"), ([6, 10], False, "12.5")],
)
def test_partitions_are_disjoint(dev, counts, aligned, version):
    since(version, lambda: dev.split(counts, aligned=aligned))
    source = (
        'extern "C" __global__ void k(unsigned *s) '
        '{ asm("mov.u32 %0, %%smid;" : "=r"(s[blockIdx.x])); __nanosleep(9999); }'
    )
    # In a process that has loaded no kernel that launches kernels, which adds two SMs to each.
    code = f"""
        import cudaffi
        dev, kernel, used = cudaffi.Device(), cudaffi.Program({source!r}).compile().kernel("k"), []
        for partition, count in zip(dev.split({counts}, aligned={aligned}), {counts}, strict=True):
            stream, sms = partition.create_stream(), dev.empty(9999, "u4")
            start = stream.record()
            kernel(sms, grid=sms.size, block=1, stream=stream)
            assert stream.record().milliseconds_since(start) > 0
            used.append(set(sms.to_host(stream=stream)))
            assert len(used[-1]) == partition.sm_count == (count or partition.sm_count)
            assert not {aligned} or partition.sm_count % 8 == 0
        print(len(used[0] & used[1]))
    """
    assert process.output(code) == "0"


def test_after_a_sticky_error_the_message_says_so_and_clean_up_is_quiet():
    code = """if True:
        import cudaffi
        dev = cudaffi.Device()
        stream, pool = dev.create_stream(), dev.create_pool()
        things = [dev.zeros(8), pool.allocate(8, stream=stream), dev.allocate_growable(8)]
        crash = cudaffi.Program('extern "C" __global__ void k(int *p) { *p = 1; }').compile()
        crash.kernel("k")(8, grid=1, block=1)
        try:
            dev.synchronize()
        except cudaffi.CudaError as error:
            print(error)
        for thing in (*things, stream, pool, crash):
            thing.close()
    """
    done = process.run("-c", code)
    assert "The context is lost" in done.stdout
    assert done.stderr == ""


def test_exit_with_live_objects_and_pending_callbacks_is_silent():
    code = f"""if True:
        import cudaffi
        from cudaffi import driver as cu
        dev = cudaffi.Device()
        stream, x, graph = dev.create_stream(), dev.zeros(8, "f4"), cudaffi.Graph()
        if cu.available("cuLogsRegisterCallback"):
            cu.cuLogsRegisterCallback(lambda *_: None, None)
        late = cudaffi.Program({SOURCE!r}).compile().kernel("late")
        with graph.capture() as captured:
            captured.add_callback(len, [])
        for _ in range(3):
            late(x, 1, grid=1, block=1, stream=stream)
            stream.add_callback(len, [])
        for _ in range(20000):
            graph.launch(stream=stream)
    """
    done = process.run("-c", code)
    assert (done.stdout, done.stderr) == ("", "")
