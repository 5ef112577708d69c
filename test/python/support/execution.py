"""Compiles a graph, runs it on the TOSA reference model, and asserts the numeric promise."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tosa_rescale
from tosa_rescale.errors import CompileError

from .bounds import BoundsOracle
from .graph import Graph
from .npu import assert_same_on_npu, reference_codes
from .oracle import argument_port, result_ports
from .program import parse, with_taps

TARGETS = ("tosa", "ethos-u55", "ethos-u85")
U55 = ("ethos-u55",)


def compile_source(source, target="tosa"):
    """Compiles a `Graph`, text or bytecode."""
    source = source.text if isinstance(source, Graph) else source
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "graph.mlir" if isinstance(source, str) else "graph.mlirbc")
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        return tosa_rescale.compile(path, target=target)


def check(source, *runs, targets=TARGETS, taps=True, refused_on=()):
    """Asserts the promise on each target, and returns the first target's codes from the last run.

    `source` is a `Graph`, text or bytecode. Each run is a list of input codes; a `Graph` brings
    one of its own. The graph is judged twice. As it is, since only then do its ops fuse, with a
    choice left at each inner near-tie. Then, with `taps`, returning its inner quantizes too, so
    that each is judged on the codes that really went into it.

    The targets in `refused_on` must refuse the graph for an op that they lack. No other may.
    On an Ethos-U target, the simulated NPU must give the reference model's codes.
    """
    if isinstance(source, Graph):
        source, runs = source.text, runs or [source.inputs]
    function = parse(source)
    for target in set(targets) & set(refused_on):
        with pytest.raises(CompileError, match=f"cannot run on {target}"):
            compile_source(source, target)
    targets = [target for target in targets if target not in refused_on]
    outputs = _check_targets(source, function, runs, targets, [])
    if taps and (positions := _inner_quantizes(function)):
        tapped = [function.ops[position].results[0] for position in positions]
        _check_targets(with_taps(source, positions), function, runs, targets, tapped)
    return outputs


def _check_targets(source, function, runs, targets, taps):
    outputs = {}
    for target in targets:
        compiled = compile_source(source, target)
        # Locations and the target's name do not change what a graph computes.
        text = re.sub(r"(?m)^(module|#loc).*| loc\(.*", "", compiled.mlir)
        if text not in outputs:
            outputs[text] = [reference_codes(compiled, _typed(compiled, x)) for x in runs]
            for inputs, codes in zip(runs, outputs[text], strict=True):
                assert_promise(function, inputs, codes, taps, label=target)
        # Taps are there to judge the arithmetic, which the NPU is then held to.
        if not taps:
            typed = [_typed(compiled, inputs) for inputs in runs]
            assert_same_on_npu(compiled, zip(typed, outputs[text], strict=True))
    return next(iter(outputs.values()), [None])[-1]


def _typed(compiled, inputs):
    return [np.asarray(x, port.dtype) for x, port in zip(inputs, compiled.inputs, strict=True)]


def _inner_quantizes(function):
    ports = {*result_ports(function), *(argument_port(function, a) for a in function.arguments)}
    variable = set(function.arguments)
    positions = []
    for position, op in enumerate(function.ops):
        if op.regions or variable.intersection(op.operands):
            variable.update(op.results)
            if op.name == "quant.qcast" and op.results[0] not in ports:
                positions.append(position)
    return positions


def assert_promise(function, inputs, outputs, taps=(), label=""):
    """Asserts that `outputs`, the codes of the results and then of `taps`, keep the promise."""
    ports = [*result_ports(function), *taps]
    oracle = BoundsOracle(observed=dict(zip(ports, outputs, strict=True)))
    oracle.call(function, inputs)
    for index, (port, codes) in enumerate(zip(ports, outputs, strict=True)):
        name = f"{label}: result {index}{' (an inner quantize)' if port in taps else ''}"
        assert codes.shape == port.shape, f"{name} has shape {codes.shape}, not {port.shape}"
        bounds, codes = oracle.bounds(port), codes.astype(np.int64)
        excess = np.maximum(bounds.low - codes, codes - bounds.high)
        if excess.max(initial=0) > 0:
            at = tuple(map(int, np.unravel_index(excess.argmax(), codes.shape)))
            low, high = oracle.unrounded.get(port, (bounds.low, bounds.high))
            raise AssertionError(
                f"{name} has {np.count_nonzero(excess > 0)} wrong codes of {codes.size}. The worst "
                f"is {codes[at]} at {at}, where the real value is {low[at]:.4f} to {high[at]:.4f} "
                f"steps and the promise allows {bounds.low[at]} to {bounds.high[at]}."
            )
