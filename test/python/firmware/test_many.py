"""`run_many` gives `run`'s results, on the reference model and on IREE."""

import numpy as np
import pytest

import tosa_rescale
from support import Graph, i8, i16
from support.layers import conv
from support.random_graphs import RandomGraph
from tosa_rescale import InputError
from tosa_rescale.running import iree


@pytest.fixture(scope="module")
def compiled(filter_file):
    return tosa_rescale.compile(filter_file)


@pytest.fixture
def iree_runs(monkeypatch):
    """Makes IREE's compile pay back at once, and collects the samples that IREE then runs."""
    runs, compile_graph = [], iree.Graph.compile

    def compile_and_watch(graph):
        run = compile_graph(graph)
        return lambda codes: runs.append(codes) or run(codes)

    monkeypatch.setattr(iree.Graph, "compile_seconds", 0)
    monkeypatch.setattr(iree.Graph, "compile", compile_and_watch)
    monkeypatch.setattr("tosa_rescale.running.many._cores", lambda: 2)
    return runs


def real_samples(compiled, count):
    random = np.random.default_rng(3)
    return [tuple(random.normal(size=port.shape) for port in compiled.inputs) for _ in range(count)]


def test_few_samples_stay_on_the_reference_model(compiled, monkeypatch):
    monkeypatch.setattr(iree.Graph, "compile", lambda _: pytest.fail("it cannot pay back"))
    monkeypatch.setattr(iree.Graph, "compile_seconds", 1e3)
    samples = real_samples(compiled, 7)
    by_name = {port.name: x for port, x in zip(compiled.inputs, samples[1], strict=True)}
    given = (x for x in [list(samples[0]), by_name, *samples[2:]])
    np.testing.assert_equal(list(compiled.run_many(given)), [compiled.run(*x) for x in samples])


def test_without_iree(compiled, monkeypatch):
    monkeypatch.setattr(iree, "is_installed", lambda: False)
    samples = real_samples(compiled, 9)
    np.testing.assert_equal(list(compiled.run_many(samples)), [compiled.run(*x) for x in samples])
    assert list(compiled.run_many([])) == []


@pytest.mark.parametrize("target", ["tosa", "ethos-u55"])
def test_iree_gives_the_same_bits(target, iree_runs, random_codes, tmp_path):
    graph = Graph()
    for seed in range(4):
        RandomGraph(graph, seed, target, reach=1).add_ops()
    # IREE's own way from TOSA gets both wrong. MLIR prints over 100 biases as raw bytes.
    x = graph.input(i16(0.001), (1, 3, 3, 2))
    for kind, shape, count in (
        ("conv2d", (120, 1, 1, 2), 120),
        ("depthwise_conv2d", (1, 1, 2, 1), 2),
    ):
        weight, bias = graph.weight(i8(0.01), shape), graph.rng.normal(size=count)
        graph.output(conv(x, weight, bias, kind), "i16")
    (tmp_path / "graph.mlir").write_text(graph.text)
    compiled = tosa_rescale.compile(tmp_path / "graph.mlir", target)
    samples = [tuple(random_codes(compiled.inputs)) for _ in range(8)]
    results = list(compiled.run_many(samples, codes=True))
    assert len(iree_runs) == len(samples)
    for result, sample in zip(results, samples, strict=True):
        for ours, expected in zip(result, compiled.run_codes(*sample), strict=True):
            np.testing.assert_array_equal(ours, expected, strict=True)


def test_a_wrong_result_of_iree_is_not_used(compiled, iree_runs, monkeypatch):
    monkeypatch.setattr(iree.Graph, "compile", lambda _: lambda codes: [codes[1], codes[1]])
    samples = real_samples(compiled, 5)
    with pytest.warns(UserWarning, match="staying on the reference model"):
        results = list(compiled.run_many(samples))
    np.testing.assert_equal(results, [compiled.run(*x) for x in samples])


def test_a_bad_sample_is_named(compiled):
    samples = real_samples(compiled, 3)
    samples[2] = (samples[2][0], np.zeros(3))
    with pytest.raises(InputError, match="sample 2: input 'in/1 gr e' must have shape"):
        list(compiled.run_many(samples))
