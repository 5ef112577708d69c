"""Our output, lowered by upstream's tosa-to-linalg and executed, equals the reference model's."""

import json
import re

import numpy as np
import pytest

import tosa_rescale
from support import Graph, compile_source, i8, i16, layers, regions, u8

from .toolchain import LLVM, output_of

TO_LLVM = """builtin.module(
    func.func(tosa-to-scf, tosa-to-linalg-named, tosa-to-linalg,
              tosa-to-arith{include-apply-rescale}, tosa-to-tensor),
    convert-elementwise-to-linalg,
    one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops},
    convert-linalg-to-loops, expand-strided-metadata, lower-affine, convert-scf-to-cf,
    arith-expand, convert-to-llvm, reconcile-unrealized-casts)"""


def _tensor_type(array, bits=None):
    return f"tensor<{''.join(f'{n}x' for n in array.shape)}i{bits or 8 * array.itemsize}>"


def _with_driver(module, inputs, output):
    """Adds a function that calls `main` on constants and prints its result."""
    types = [_tensor_type(x) for x in inputs]
    result, wide = _tensor_type(output), _tensor_type(output, 64)
    constants = "\n".join(
        f'%{i} = arith.constant dense<"0x{x.tobytes().hex()}"> : {types[i]}'
        for i, x in enumerate(inputs)
    )
    arguments = ", ".join(f"%{i}" for i in range(len(inputs)))
    driver = f"""
        func.func private @printMemrefI64(tensor<*xi64>)
        func.func @driver() {{
          {constants}
          %result = call @main({arguments}) : ({", ".join(types)}) -> {result}
          %wide = arith.extsi %result : {result} to {wide}
          %unranked = tensor.cast %wide : {wide} to tensor<*xi64>
          call @printMemrefI64(%unranked) : (tensor<*xi64>) -> ()
          return
        }}
    """
    module = re.sub(r"module attributes \{.*?\}", "module", module)  # The runner lacks TOSA.
    return module.replace("func.func @main", f"{driver}func.func @main")


def run_through_linalg(module, inputs, like):
    pipeline = "--pass-pipeline=" + " ".join(TO_LLVM.split())
    lowered = output_of(LLVM / "bin/mlir-opt", pipeline, stdin=_with_driver(module, inputs, like))
    libraries = ",".join(f"{LLVM}/lib/libmlir_{name}_utils.so" for name in ("runner", "c_runner"))
    options = ["-e", "driver", "--entry-point-result=void", f"--shared-libs={libraries}"]
    printed = output_of(LLVM / "bin/mlir-runner", *options, stdin=lowered)
    return np.array(json.loads(re.split(r"data =", printed)[1]))


def residual_block(g):
    x = g.input(i8(0.05, -7), (1, 6, 6, 4))
    weights = g.weight(i8(0.004), (4, 3, 3, 4))
    y = layers.conv(x, weights, [0.1, -0.2, 0.3, 0.0], pad=(1, 1, 1, 1)).relu().q("i8")
    g.output(layers.pool((x + y).q("i8"), "max_pool2d", (2, 2), (2, 2)), "i8")


def int16_linear(g):
    x = g.input(i16(1e-5), (3, 32))
    g.output(layers.linear(x, g.weight(i8(0.01), (8, 32))).q("i16").op("tanh"), "i16")


def unsigned_ports(g):
    x, y = g.input(u8(0.1, 120), (64,)), g.input(i8(0.03, 4), (64,))
    g.output(x * y, u8(0.2, 128))


def softmax(g):
    g.output(layers.softmax(g.input(i8(0.03), (4, 16)), 1), i8(1 / 256, -128))


def layer_norm(g):
    g.output(layers.layer_norm(g.input(i8(0.05, 3), (4, 16)), 1), "i8")


def loop(g):
    first = [g.input(i8(0.1, 3), (32,))]
    (x,) = regions.repeat("tosa.while_loop", 3, first, lambda x: [(x * 0.7 + 1.0).q(i8(0.09))])
    g.output(x, "i8")


@pytest.mark.parametrize(
    "build", [residual_block, int16_linear, unsigned_ports, softmax, layer_norm, loop]
)
def test_linalg_matches_the_reference_model(build):
    graph = Graph()
    build(graph)
    compiled = compile_source(graph)
    (expected,) = tosa_rescale.run_tosa(compiled.flatbuffer, *graph.inputs)
    assert len(np.unique(expected)) > 4
    np.testing.assert_array_equal(
        run_through_linalg(compiled.mlir, graph.inputs, expected), expected
    )
