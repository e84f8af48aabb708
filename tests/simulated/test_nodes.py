"""Graphs that are built node by node, conditions, and what a graph's handle promises."""

import ctypes
import gc
import time
import weakref

import numpy as np
import pytest

import cudaffi
from cudaffi import driver as cu


class Thing:
    pass


def replayed(sim):
    return sim.read(ctypes.c_uint64, "replayed").value


def address(array):
    return array._address


def edges(graph):
    """By the nodes' places in the order of adding."""
    places = {node: place for place, node in enumerate(cu.cuGraphGetNodes(graph))}
    starts, ends, _ = cu.cuGraphGetEdges(graph)
    return sorted(zip(map(places.get, starts), map(places.get, ends), strict=True))


def until_dead(*references):
    deadline = time.monotonic() + 30
    while any(reference() for reference in references):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def graph(dev):
    return cudaffi.Graph(dev)


@pytest.fixture
def touch(kernel_of):
    return kernel_of("u64").configure(threads=1)


def test_nodes_follow_all_before_them_unless_told(dev, graph, touch):
    with graph.capture() as stream:
        dev.empty(4).fill(0, stream=stream)
    first = graph.add(touch, None)
    apart = graph.add(touch, None, after=[])
    graph.add(touch, None, after=[first, first])
    graph.add(touch, None, after=apart)
    graph.add(touch, None)
    assert edges(graph) == [(0, 1), (1, 3), (2, 4), (3, 5), (4, 5)]


@pytest.mark.parametrize("refuses_changes", [0, 1])
def test_an_update_does_not_instantiate_again(sim, dev, graph, touch, refuses_changes):
    arrays = [dev.empty(4) for _ in range(3)]
    node = graph.add(touch, arrays[0])
    graph.launch()
    sim.take_trace()
    sim.refuses_changes = refuses_changes
    for array in arrays[::-1]:
        node.update(array)
        graph.launch()
        assert replayed(sim) == address(array)
    sim.refuses_changes = 0
    assert not [call for call in sim.take_trace() if "Instantiate" in call]
    node.update(arrays[1])
    graph.add(int)
    graph.launch()
    assert replayed(sim) == address(arrays[1])


def test_a_refused_update_changes_nothing(sim, dev, graph, touch):
    array = dev.empty(4)
    node = graph.add(touch, array)
    for wrong, message in [((), "takes 1 arguments"), ((1.5,), "argument 1 of k")]:
        with pytest.raises(TypeError, match=message):
            node.update(*wrong)
    graph.launch()
    assert replayed(sim) == address(array)


@pytest.mark.usefixtures("racing")
def test_old_arguments_live_until_their_launches_are_done(sim, dev, graph, touch, package):
    stream, tensor, thing = dev.create_stream(nonblocking=True), package.empty(), Thing()
    nodes = graph.add(touch, tensor), graph.add(id, thing)
    old = weakref.ref(tensor.data.mem), weakref.ref(thing)
    del tensor, thing
    graph.launch(stream=stream)
    before = sim.own_waits
    nodes[0].update(None), nodes[1].update(None)
    dev.memory_info()
    assert (all(each() for each in old), sim.own_waits) == (True, before)
    dev.synchronize()
    assert not any(each() for each in old)


def test_callbacks_and_child_graphs_run_as_nodes(dev, graph):
    calls, child = [], cudaffi.Graph(dev)
    child.add(calls.append, "child")
    node = graph.add(lambda first, *, second: calls.append((first, second)), 1, second=2)
    with pytest.raises(TypeError, match="no arguments"):
        graph.add(child).update()
    child.close()
    dev.synchronize()
    graph.launch()
    node.update(3, second=4)
    graph.launch()
    assert calls == [(1, 2), "child", (3, 4), "child"]


def test_a_copy_may_become_another_kind_of_node(dev, graph, touch):
    target, source = dev.empty(8), dev.empty(16)
    graph.add(touch, None)
    node = graph.add(target.copy_from, source[:8])
    graph.add(touch, None)
    graph.launch()
    node.update(source[::2])
    graph.launch()
    kinds = {cu.cuGraphNodeGetType(each) for each in cu.cuGraphGetNodes(graph)}
    assert (kinds, edges(graph)) == ({cu.CU_GRAPH_NODE_TYPE_KERNEL}, [(0, 2), (2, 1)])


def test_a_nodes_options_reach_the_driver(sim, graph, kernel_of):
    kernel, before = kernel_of(), sim.programmatic_edges
    graph.add(kernel.configure(threads=1))
    graph.launch()
    assert sim.instantiation_flags == 0
    graph.add(kernel.configure(grid=4, block=1, cluster=2, priority=-3, dependent=True))
    graph.launch()
    attributes = sim.read(ctypes.c_int * 16, "node_attributes")
    assert attributes[cu.CU_LAUNCH_ATTRIBUTE_PRIORITY] == -3
    assert attributes[cu.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION] == 2
    assert (sim.programmatic_edges, edges(graph)) == (before + 1, [(0, 1)])
    assert sim.instantiation_flags == cu.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY


def test_a_captured_priority_is_heeded(sim, graph, kernel_of):
    kernel = kernel_of()
    for options in ({"priority": -1}, {}, {"priority": -1}):
        with graph.capture() as stream:
            kernel(threads=1, stream=stream, **options)
        assert bool(sim.instantiation_flags) == bool(options)


def test_what_cannot_be_a_node_is_refused(dev, graph, kernel_of):
    kernel, array, other = kernel_of(), dev.empty(4), cudaffi.Graph(dev)
    for add, error, message in [
        (lambda: graph.add(kernel), TypeError, "k.configure"),
        (lambda: graph.add(array), TypeError, "not DeviceArray"),
        (lambda: graph.add(array.copy), TypeError, "DeviceArray.copy cannot be a node"),
        (lambda: graph.add(array.copy_from, np.zeros(4)), ValueError, "pinned"),
        (lambda: graph.add(array.fill, 0, stream=0), TypeError, "no stream"),
        (lambda: graph.add(kernel.configure(grid=1, block=2048)), ValueError, "at most 1024"),
        (lambda: graph.add(int, after=[other.add(int)]), ValueError, "another graph"),
        (lambda: graph.add(int, after=[1]), TypeError, "must be a Node"),
        (lambda: graph.add(graph), TypeError, "another graph"),
        (lambda: graph.add(cudaffi.Graph(cudaffi.Device(1))), ValueError, "of device 1"),
        (graph.launch, ValueError, "the graph is empty"),
    ]:
        with pytest.raises(error, match=message):
            add()
    node = graph.add(array.fill, 0)
    with pytest.raises(ValueError, match="would replace the nodes"), graph.capture():
        pass
    graph.close()
    with pytest.raises(ValueError, match="closed"):
        node.update(1)


def test_building_a_graph_leaks_nothing_whichever_step_fails(sim, dev, touch):
    array, failures = dev.empty(8), 0
    for step in range(1, 60):
        sim.fail_in = step
        try:
            graph = cudaffi.Graph(dev)
            graph.add(touch, array).update(None)
            graph.add(array[:4].copy_from, array[4:]).update(array[::2])
            graph.launch()
        except cudaffi.OutOfMemoryError:
            failures += 1
    assert 10 < failures < 59


def test_a_new_capture_leaves_old_handles_valid_but_frees_their_arrays(
    sim, dev, graph, package, kernel_of
):
    kernel, handles, old = kernel_of("u64"), [graph.handle], []
    for _ in range(2):
        with graph.capture() as stream:
            kernel(tensor := package.empty(), threads=1, stream=stream)
        handles.append(graph.handle)
        old.append(weakref.ref(tensor.data.mem))
    del tensor
    dev.synchronize()
    assert [len(cu.cuGraphGetNodes(handle)) for handle in handles] == [0, 1, 1]
    assert [each() is None for each in old] == [True, False]


def test_adding_to_an_exposed_graph_does_not_list_its_edges_each_time(sim, graph, touch):
    handle, _ = graph.handle, graph.add(touch, None)
    assert "find_edges" in sim.take_trace()
    for _ in range(19):
        graph.add(touch, None)
    assert "find_edges" not in sim.take_trace()
    assert len(cu.cuGraphGetEdges(handle)[0]) == 19


def test_a_node_comes_after_those_from_the_bindings_too(graph, touch):
    handle, first = graph.handle, graph.add(touch, None)
    theirs = cu.cuGraphAddEmptyNode(handle, [])
    graph.add(touch, None, after=[first])
    graph.add(touch, None)
    assert cu.cuGraphNodeGetDependentNodes(theirs)[0] == cu.cuGraphGetNodes(handle)[-1:]


def test_nodes_from_the_bindings_are_launched(graph):
    calls, handle = [], graph.handle
    for turn in range(3):
        cu.cuGraphAddHostNode(handle, [], cu.CUDA_HOST_NODE_PARAMS(calls.append, turn))
        graph.launch()
    assert calls == [0, 0, 1, 0, 1, 2]


def test_nodes_from_the_bindings_join_a_graph_which_launches_in_c(sim, dev, graph, touch):
    graph.add(touch, None)
    handle, calls = graph.handle, []
    graph.launch(), graph.launch()
    cu.cuGraphAddHostNode(handle, [], cu.CUDA_HOST_NODE_PARAMS(calls.append, 1))
    graph.launch()
    assert calls == [1]


def test_a_captured_callbacks_arguments_are_released_with_the_graph(dev, graph):
    thing = Thing()
    with graph.capture() as stream:
        stream.add_callback(id, thing)
    thing = weakref.ref(thing)
    graph.launch()
    dev.synchronize()
    assert thing()
    graph.close()
    dev.synchronize()
    assert thing() is None


def test_a_captured_callbacks_arguments_live_as_long_as_the_users_executable(dev, graph):
    calls, thing = [], Thing()
    with graph.capture() as stream:
        stream.add_callback(calls.append, thing)
    executable, thing = cu.cuGraphInstantiate(graph, 0), weakref.ref(thing)
    graph.close()
    dev.synchronize()
    cu.cuGraphLaunch(executable, 0)
    assert calls.pop() is thing()
    cu.cuGraphExecDestroy(executable)
    until_dead(thing)


@pytest.mark.parametrize("is_general", [False, True])
def test_a_host_nodes_callbacks_live_as_long_as_its_graph_or_executable(is_general):
    calls, things, graph = [], [Thing(), Thing()], cu.cuGraphCreate(0)

    def call(thing):
        calls.append(type(thing))

    if is_general:
        parameters = cu.CUgraphNodeParams(type=cu.CU_GRAPH_NODE_TYPE_HOST)
        parameters.host.fn, parameters.host.userData = call, things[0]
        node = cu.cuGraphAddNode(graph, [], None, parameters)
        del parameters
    else:
        node = cu.cuGraphAddHostNode(graph, [], cu.CUDA_HOST_NODE_PARAMS(call, things[0]))
    executable = cu.cuGraphInstantiate(graph, 0)
    cu.cuGraphExecHostNodeSetParams(executable, node, cu.CUDA_HOST_NODE_PARAMS(call, things[1]))
    references = [weakref.ref(each) for each in (call, *things)]
    del call, things
    cu.cuGraphDestroy(graph)
    gc.collect()
    time.sleep(0.3)
    cu.cuGraphLaunch(executable, 0)
    assert calls == [Thing]
    cu.cuGraphExecDestroy(executable)
    until_dead(*references)


@pytest.mark.usefixtures("racing")
def test_a_graph_keeps_and_orders_its_conditions_and_bodies(sim, dev, graph, kernel_of):
    kernel, side = kernel_of("u64"), dev.create_stream(nonblocking=True)
    for _ in range(2):
        flag, inner = dev.zeros(1, "i4"), dev.zeros(4)
        with graph.capture() as stream, graph.while_(flag, stream=stream):
            with graph.if_(dev.zeros((), bool, stream=side)) as body:
                kernel(inner, threads=1, stream=body)
            gc.collect(0)
        expected = address(inner)
        del inner
        graph.launch(stream=side)
        assert (replayed(sim), flag.item()) == (expected, 0)
    with pytest.raises(ValueError, match="cannot be a child"):
        cudaffi.Graph(dev).add(graph)


def test_mistakes_that_would_loop_for_ever_are_refused(dev, graph, kernel_of):
    kernel, flag = kernel_of(), dev.zeros(1, "i4")
    for inside, message in [
        (lambda outer, body: None, "nothing was captured inside while_"),
        (lambda outer, body: kernel(threads=1, stream=outer), "goes to a stream outside that"),
        (lambda outer, body: cu.cuMemsetD8Async(8, 0, 0, outer), "went to the stream outside it"),
        (lambda outer, body: body.add_callback(int), "callback cannot be inside"),
    ]:
        with pytest.raises(ValueError, match="ended in an error"), graph.capture() as outer:  # noqa: SIM117
            with pytest.raises(ValueError, match=message), graph.while_(flag) as body:
                inside(outer, body)
    with pytest.raises(ValueError, match="the graph is empty"):
        graph.launch()


def test_what_cannot_be_a_condition_is_refused(dev, graph, kernel_of):
    flag, wrong = dev.zeros(1, "i4"), (dev.empty(2), dev.empty(1, "c8"))
    with pytest.raises(ValueError, match="belongs inside"):
        graph.if_(flag)
    with graph.capture() as stream:
        for condition, options, error, message in [
            (True, {}, TypeError, "a GPU array of one element, not bool"),
            (wrong[0], {}, ValueError, r"one element, not shape \(2,\)"),
            (wrong[1], {}, TypeError, "not complex64"),
            (flag, {"stream": dev.create_stream()}, ValueError, "not capturing this graph"),
        ]:
            with pytest.raises(error, match=message), graph.if_(condition, **options):
                pass
        kernel_of()(threads=1, stream=stream)
