"""Builds small quantized programs by hand, and compares their import with PyTorch's run."""

import re

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from support import evaluate
from tosa_rescale import _native
from tosa_rescale.frontend import import_program

ops = torch.ops.quantized_decomposed
# A power of two, so that float32 and the oracle's float64 see the same inputs and the same ties.
SCALE = 1 / 32


def qdq(x, scale=SCALE, zero_point=3, low=-128, high=127, dtype=torch.int8):
    codes = ops.quantize_per_tensor(x, scale, zero_point, low, high, dtype)
    return ops.dequantize_per_tensor(codes, scale, zero_point, low, high, dtype)


def randn(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), dtype=torch.float32)


def randint(high, *shape, low=0):
    return torch.tensor(np.random.default_rng(0).integers(low, high, shape))


class Call(torch.nn.Module):
    """Calls a function or a module, by default on quantized copies of its float inputs."""

    def __init__(self, function, quantize=True):
        super().__init__()
        self.function = function
        self.quantize = quantize

    def forward(self, *inputs):
        wanted = [self.quantize and x.is_floating_point() for x in inputs]
        return self.function(*(qdq(x) if q else x for x, q in zip(inputs, wanted, strict=True)))


def export(function, *inputs, quantize=True):
    return torch.export.export(Call(function, quantize).eval(), inputs)


def text_of(program, locations=False):
    """The import, as the compiler's own MLIR reads, verifies and prints it."""
    return _native.Module(import_program(program), "test").text(locations=locations)


def assert_faithful(program, *inputs):
    bytecode = import_program(program)
    text = _native.Module(bytecode, "test").text()
    assert not re.search(r"[<x](f64|i64|ui\d+)>|torch", text)
    with torch.no_grad():
        expected = tree_leaves(program.module(check_guards=False)(*(x.clone() for x in inputs)))
    results = evaluate(bytecode, *(x.numpy() for x in inputs))
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        found = result.real if wanted.is_floating_point() else result.codes
        assert found.shape == wanted.shape, f"output {index}"
        np.testing.assert_allclose(found, wanted.numpy(), 1e-4, 2e-5, err_msg=f"output {index}")


def check(function, *inputs, quantize=True):
    assert_faithful(export(function, *inputs, quantize=quantize), *inputs)
