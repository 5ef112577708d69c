import io
from dataclasses import replace

import numpy as np
import pytest

import tosa_rescale

# A filtered frame, less the last such difference.
# Its names are hostile, and two of them make the same C identifier.
FILTER = r"""
!x = !quant.uniform<u8:f32, 0.02:128>
!w = !quant.uniform<i8:f32, 0.01>
!h = !quant.uniform<i16:f32, 0.0005>
!y = !quant.uniform<i8:f32, 0.07:5>
func.func @main(%x: tensor<1x3x5x4x!x> {tosa.name = "in.1 */ \"größe\" ??/"},
                %h: tensor<1x3x5x2x!h> {tosa.name = "in/1 gr e"})
    -> (tensor<1x3x5x2x!y> {tosa.name = "0"}, tensor<1x3x5x2x!h> {tosa.name = "next"}) {
  %codes = "tosa.const"() {values = dense<[[[[90, -30, 7, 55]]], [[[-80, 20, 127, 3]]]]>
    : tensor<2x1x1x4xi8>} : () -> tensor<2x1x1x4xi8>
  %stored = quant.scast %codes : tensor<2x1x1x4xi8> to tensor<2x1x1x4x!w>
  %w = quant.dcast %stored : tensor<2x1x1x4x!w> to tensor<2x1x1x4xf32>
  %bias = "tosa.const"() {values = dense<0.0> : tensor<2xf32>} : () -> tensor<2xf32>
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %frame = quant.dcast %x : tensor<1x3x5x4x!x> to tensor<1x3x5x4xf32>
  %sums = tosa.conv2d %frame, %w, %bias, %zero, %zero {acc_type = f32, dilation = array<i64: 1, 1>,
    pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>} : (tensor<1x3x5x4xf32>,
    tensor<2x1x1x4xf32>, tensor<2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x3x5x2xf32>
  %y = quant.qcast %sums : tensor<1x3x5x2xf32> to tensor<1x3x5x2x!y>
  %filtered = quant.dcast %y : tensor<1x3x5x2x!y> to tensor<1x3x5x2xf32>
  %old = quant.dcast %h : tensor<1x3x5x2x!h> to tensor<1x3x5x2xf32>
  %new = tosa.sub %filtered, %old
    : (tensor<1x3x5x2xf32>, tensor<1x3x5x2xf32>) -> tensor<1x3x5x2xf32>
  %next = quant.qcast %new : tensor<1x3x5x2xf32> to tensor<1x3x5x2x!h>
  %shown = quant.qcast %new : tensor<1x3x5x2xf32> to tensor<1x3x5x2x!y>
  return %shown, %next : tensor<1x3x5x2x!y>, tensor<1x3x5x2x!h>
}
"""


@pytest.fixture(scope="session")
def filter_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("filter") / "filter.mlir"
    path.write_text(FILTER, encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def compile_filter(filter_file):
    def compile_for(target):
        initial = np.arange(30, dtype=np.int16).reshape(1, 3, 5, 2) * 100
        state = tosa_rescale.State("history", 1, 1, initial)
        return replace(tosa_rescale.compile(filter_file, target), state=(state,))

    return compile_for


@pytest.fixture(scope="session", params=["ethos-u55-128", "ethos-u65-512", "ethos-u85-256"])
def built(request, compile_filter):
    """A graph and its firmware, for each family."""
    compiled = compile_filter(request.param.rpartition("-")[0])
    return compiled, compiled.build(request.param)


@pytest.fixture
def random_codes():
    random = np.random.default_rng(1)
    return lambda ports: [random.integers(x.min, x.max, x.shape, x.dtype, True) for x in ports]


@pytest.fixture
def as_raw():
    """Vela's raw format, so that the simulator runs only what a test has read from a file.

    A port is its offset, its number of elements and an element's size.
    """

    def pack(commands, weights, scratch, fast_scratch, inputs, outputs):
        arrays = {
            "cmd_data": np.frombuffer(commands, np.uint8),
            "weight_data": np.frombuffer(weights, np.uint8),
            "scratch_region": 1,
            "scratch_size": scratch,
            "scratch_fast_region": 2,
            "scratch_fast_size": fast_scratch,
            "variable_offset": [],
        }
        for side, ports in (("input", inputs), ("output", outputs)):
            offsets, counts, sizes = np.array(ports).T
            arrays[f"{side}_shape"], arrays[f"{side}_elem_size"] = counts[:, None], sizes
            arrays[f"{side}_offset"], arrays[f"{side}_region"] = offsets, np.ones_like(offsets)
        np.savez(file := io.BytesIO(), **arrays)
        return file.getvalue()

    return pack
