"""Arm's serializer and reference model, on integer TOSA that our passes have not touched."""

import numpy as np
import pytest

from support import Graph
from support.regions import branch, repeat, while_loop
from tosa_rescale import CompileError, InputError, RunError, run_tosa
from tosa_rescale.arm import flatbuffer, vela
from tosa_rescale.native import parse

TARGET_ENV = """module attributes {tosa.target_env = #tosa.target_env<specification_version = "1.0",
    level = "8k", profiles = [pro_int], extensions = [int16, controlflow]>} {%s}"""


def serialized(text):
    return flatbuffer.serialize(parse((TARGET_ENV % text).encode(), "g").bytecode(), "g")


def counting_loop(trips):
    graph = Graph()
    start = graph.argument("i32", [0])
    graph.output(*repeat("tosa.while_loop", trips, [start], lambda x: [x + 2]))
    return graph


def two_branches():
    graph = Graph()
    taken, x = graph.argument("i1", [True]), graph.argument("i32", [1])
    for step in (10, 100):
        [x] = branch("tosa.cond_if", taken, [x], lambda v, s=step: [v + s], lambda v: [v - 1])
    graph.output(x)
    return graph


def test_ports_keep_their_order():
    graph = Graph()
    arguments = [graph.argument("i32", [index]) for index in range(12)]
    for argument in reversed(arguments[1:]):
        graph.output(argument + argument)
    results = run_tosa(graph.text.encode(), *graph.inputs)
    assert np.concatenate(results).tolist() == list(range(22, 0, -2))


def test_an_overflow_is_a_failure():
    graph = Graph()
    graph.output(graph.argument("i32", [0]) + 1)
    assert run_tosa(graph.text.encode(), [2**31 - 2])[0].tolist() == [2**31 - 1]
    with pytest.raises(RunError, match=r"(?s)unpredictable.*overflow"):
        run_tosa(graph.text.encode(), [2**31 - 1])


@pytest.mark.parametrize("trips", [0, 1, 10_000, 25_000])
def test_a_loop_makes_all_of_its_trips(trips):
    graph = counting_loop(trips)
    assert run_tosa(graph.text.encode(), *graph.inputs)[0].tolist() == [2 * trips]


def test_an_endless_loop_raises():
    graph = Graph()
    start = [graph.argument("i32", [1])]
    graph.output(*while_loop("tosa.while_loop", start, lambda x: x > 0, lambda x: [x + 0]))
    with pytest.raises(RunError, match=r"did not finish in 0\.5 s"):
        run_tosa(graph.text.encode(), [1], timeout=0.5)


def test_regions_that_the_serializer_would_confuse_are_refused():
    graph = two_branches()
    assert run_tosa(graph.text.encode(), *graph.inputs)[0].tolist() == [111]
    with pytest.raises(CompileError, match="share a source line"):
        run_tosa(graph.text.replace("\n", " ").encode(), *graph.inputs)


@pytest.mark.parametrize("graph", [counting_loop(3), two_branches()], ids=["loop", "branches"])
def test_vela_reads_control_flow(graph):
    assert vela.estimate(serialized(graph.text), "ethos-u85").cycles > 0


@pytest.mark.parametrize("element", ["i8", "i16", "i32"])
def test_large_weights_serialize_like_small_ones(element, monkeypatch):
    graph = Graph()
    for _ in range(2):
        weights = graph.rng.integers(-128, 128, (64, 129))
        graph.output(graph.const(weights, element).transpose(1, 0))
    graph.output(graph.const(np.full(5000, -7), element).transpose(0))
    plain = serialized(graph.text)
    monkeypatch.setattr(flatbuffer, "_LEAST_BYTES_FOR_BLOBS", 0)
    assert serialized(graph.text) == plain
    np.testing.assert_array_equal(run_tosa(graph.text.encode())[1], weights.T)


def test_a_damaged_flatbuffer_is_refused():
    content = serialized(two_branches().text)
    for length in range(8, len(content) - 200, 97):
        with pytest.raises((InputError, RunError), match="<graph>: error"):
            run_tosa(content[:length], [True], [1])
