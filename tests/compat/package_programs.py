"""Programs for the packages that are built on cuda-bindings. Each prints what it found.

python package_programs.py NAME
"""

import os
import sys
import tempfile

import numpy as np

SOURCE = 'extern "C" __global__ void scale(float a, float *x) { x[threadIdx.x] *= a; }'


def compile_without_a_gpu():
    from cuda import core

    def compiled(target, **options):
        program = core.Program(SOURCE, "c++", core.ProgramOptions(arch="sm_90", **options))
        return program.compile(target)

    options = core.LinkerOptions(arch="sm_90", link_time_optimization=True)
    linker = core.Linker(compiled("ltoir", link_time_optimization=True), options=options)
    print(bytes(compiled("cubin").code[:4]), bytes(linker.link("cubin").code[:4]))
    try:
        core.Program("not C++", "c++", core.ProgramOptions(arch="sm_90")).compile("cubin")
    except Exception as error:
        print(type(error).__name__, "not C++" in str(error))


def start_core():
    from cuda import core

    device = core.Device(0)
    device.set_current()
    program = core.Program(SOURCE, "c++", core.ProgramOptions(arch=f"sm_{device.arch}"))
    return core, device, program.compile("cubin").get_kernel("scale")


def core_launch():
    core, device, scale = start_core()
    stream, pinned = device.create_stream(), core.LegacyPinnedMemoryResource().allocate(128)
    host = np.from_dlpack(pinned).view(np.float32)
    host[:] = np.arange(32)
    memory = device.allocate(128, stream=stream)
    memory.copy_from(pinned, stream=stream)
    core.launch(stream, core.LaunchConfig(grid=1, block=32), scale, np.float32(3), memory)
    memory.copy_to(pinned, stream=stream)
    stream.record().sync()
    print(device.name, device.compute_capability, device.uuid, device.properties.warp_size)
    print(host.sum())


def core_graph_update():
    core, device, scale = start_core()
    stream, pinned = device.create_stream(), core.LegacyPinnedMemoryResource().allocate(128)
    host = np.from_dlpack(pinned).view(np.float32)
    host[:] = 1

    def build(*factors):
        builder = device.create_graph_builder().begin_building()
        for factor in factors:
            config = core.LaunchConfig(grid=1, block=32)
            core.launch(builder, config, scale, np.float32(factor), pinned)
        return builder.end_building()

    graph = build(2).complete()
    graph.update(build(5))
    graph.launch(stream)
    stream.sync()
    print(host.sum())
    try:
        graph.update(build(2, 2))
    except Exception as error:
        # The rest of the message is a member's `__doc__`, which is in each package's own words.
        text = str(error)
        print(type(error).__name__, text.partition(":")[0], "TOPOLOGY_CHANGED" in text)


def core_pool():
    core, device, _ = start_core()
    stream = device.create_stream()
    pool = core.DeviceMemoryResource(device, core.DeviceMemoryResourceOptions(max_size=64 << 20))
    memory = pool.allocate(1 << 20, stream=stream)
    print(pool.attributes.used_mem_current, memory.size, memory.is_device_accessible)
    memory.close(stream)
    stream.sync()
    print(pool.attributes.used_mem_current)
    try:
        pool.allocate(1 << 30, stream=stream)
    except Exception as error:
        print(type(error).__name__, str(error).partition(":")[0])


def show(label, read):
    try:
        print(label, read())
    except Exception as error:
        print(label, type(error).__name__, error)


def core_system():
    from cuda.core import system

    print(system.get_num_devices())
    device = system.Device(index=0)
    steady = """
        name uuid serial arch brand index minor_number cuda_compute_capability pci_bus_id
        memory_info.total bar1_memory_info.total pci_info.bus_id pci_info.device_id
        pci_info.link_generation pci_info.base_class supported_pstates num_fans is_c2c_enabled
        is_persistence_mode_enabled supported_clock_event_reasons addressing_mode
        inforom.image_version repair_status.channel_repair_pending mig.mode numa_node_id
        get_clock("sm").get_max_mhz() get_cpu_affinity() get_supported_event_types()
        temperature.get_threshold("shutdown") temperature.get_sensor().__class__
        get_field_values([system.typing.FieldId.DEV_POWER_MAX_LIMIT])[0].value
        get_nvlink(0).version compute_running_processes.__class__
    """
    for path in steady.split():
        show(path, lambda p=path: eval(f"device.{p}", {"device": device, "system": system}))


def nvml_getters():
    """Each getter that takes only a device: its error, or its result's type and fields' types."""
    import inspect

    from cuda.bindings import nvml

    def shape(value):
        if isinstance(value, tuple):
            return [*map(shape, value)]
        is_record = hasattr(value, "from_data") or isinstance(value, int | str)
        return type(value).__name__ if is_record else len(value)

    nvml.init_v2()
    device = nvml.device_get_handle_by_index_v2(0)
    for name in sorted(dir(nvml)):
        # cuda-bindings gives the firmware version a buffer of one byte.
        if name.startswith("device_get_") and name != "device_get_gsp_firmware_version":
            getter = getattr(nvml, name)
            if [*inspect.signature(getter).parameters] == ["device"]:
                try:
                    print(name, shape(getter(device)))
                except (nvml.NvmlError, RuntimeError) as error:
                    print(name, getattr(error, "status", "missing"))
    print(nvml.device_get_pci_info_v3(device).bus_id, nvml.device_get_memory_info_v2(device).total)
    print(list(nvml.device_get_supported_memory_clocks(device)))


def cufile_round_trip():
    from cuda.bindings import cufile
    from cuda.bindings import runtime as rt

    written, read = np.arange(4096, dtype=np.int32), np.zeros(4096, np.int32)
    _, memory = rt.cudaMalloc(written.nbytes)
    cufile.driver_open()
    cufile.buf_register(memory, written.nbytes, 0)
    limit = cufile.SizeTConfigParameter.PROPERTIES_MAX_DIRECT_IO_SIZE_KB
    print(cufile.get_version(), cufile.get_parameter_size_t(limit))
    with tempfile.NamedTemporaryFile() as file:
        written.tofile(file.name)
        description = cufile.Descr()
        description.type, description.fs_ops = cufile.FileHandleType.OPAQUE_FD, 0
        description.handle.fd = os.open(file.name, os.O_RDONLY)
        try:
            handle = cufile.handle_register(description.ptr)
        except cufile.cuFileError as error:
            print("cuFile does not take this file system:", error.status)
        else:
            print(cufile.read(handle, memory, written.nbytes, 0, 0))
            cufile.handle_deregister(handle)
            rt.cudaMemcpy(read, memory, read.nbytes, rt.cudaMemcpyKind.cudaMemcpyDeviceToHost)
            print(read.sum())
    cufile.buf_deregister(memory)
    cufile.driver_close()


def numba_kernel():
    # numba-cuda 0.30 needs this name, which NumPy 2.5 removed.
    np.row_stack = np.vstack
    from numba import cuda

    @cuda.jit
    def histogram(values, counts):
        i = cuda.grid(1)
        if i < values.size:
            cuda.atomic.add(counts, values[i] % 7, 1)

    stream = cuda.stream()
    values = cuda.to_device(np.arange(100_000) ** 2, stream=stream)
    counts = cuda.to_device(np.zeros(7, np.int32), stream=stream)
    histogram[400, 256, stream](values, counts)
    result = counts.copy_to_host(stream=stream)
    stream.synchronize()
    print(result)


def nvmath_fft():
    import nvmath

    signal = np.cos(np.arange(256) * np.pi / 16).astype(np.complex64)
    spectrum = nvmath.fft.fft(signal, execution="cuda")
    print(np.flatnonzero(abs(spectrum) > 1), np.allclose(spectrum, np.fft.fft(signal), atol=1e-3))


def rmm_pool():
    import rmm
    from rmm._cuda import gpu

    rmm.reinitialize(pool_allocator=True, initial_pool_size=1 << 24)
    buffer = rmm.DeviceBuffer.to_device(np.arange(100, dtype=np.uint8))
    print(buffer.copy().copy_to_host().sum(), rmm.mr.get_current_device_resource().pool_size())
    print(gpu.getDeviceCount(), gpu.getDeviceProperties(0).name)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
