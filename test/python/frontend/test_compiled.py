"""Programs written by hand, in the forms that other quantizers use, on the reference model."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops.while_loop import while_loop
from torch.utils._pytree import tree_leaves

import tosa_rescale
from frontend.programs import export, ops, qdq, randint, randn

INT8 = (-128, 127, torch.int8)
X = randn(2, 4, 6)


def assert_agrees(function, *input_sets, atol=0.0):
    compiled = tosa_rescale.compile(export(function, *input_sets[0], quantize=False))
    for inputs in input_sets:
        results = tree_leaves(compiled.run(*inputs))
        for result, wanted in zip(results, tree_leaves(function(*inputs)), strict=True):
            np.testing.assert_allclose(result, wanted, rtol=0, atol=atol + 1e-6)


def test_integer_arithmetic_on_inputs_is_proven_and_exact():
    def function(n, x):
        return (
            *(1 - n, n + torch.arange(4), n - 7, n.sum(1), n.sum(1) - 1, n // 7, n % 7, n % 2),
            *(qdq(x)[0, n % 4 - 4], (qdq(x) > 0)[0, n % 4]),
        )

    large = torch.tensor([[2**31 - 1, -(2**31) + 7, 65535, -65536], [-1, 0, 70000, 2**30]])
    assert_agrees(function, (randint(9, 2, 4, low=-9), X), (large, X))


def test_convolution_with_int32_bias_and_slice_copy():
    codes, scales = randint(127, 3, 2, 3, 3, low=-127).to(torch.int8), torch.full([3], 0.002)
    bias = randint(9999, 3).int()

    def function(x):
        weight = ops.dequantize_per_channel(codes, scales, None, 0, -127, 127, torch.int8)
        real_bias = ops.dequantize_per_channel(
            bias, scales / 32, None, 0, -(2**31) + 1, 2**31 - 1, torch.int32
        )
        y = qdq(F.conv2d(qdq(x), weight, real_bias, 1, 1).relu_(), 0.02, -128)
        y = qdq(torch.ops.aten.slice_copy(y, 3, 0, 5), 0.02, -128)
        return qdq(F.max_pool2d(y, 3, 2, 1), 0.02, -128)

    assert_agrees(function, (X[None],), atol=0.02)


def test_softmax_with_a_quantize_after_each_step():
    def function(x):
        x = qdq(x)
        powers = qdq(qdq(x - qdq(x.amax(-1, True)), 1 / 32, 127).exp(), 1 / 255, -128)
        total = qdq(powers.sum(-1, True), 6 / 255, -128)
        return qdq(powers * qdq(total.reciprocal(), 1 / 255, -128), 1 / 256, -128)

    assert_agrees(function, (X,), atol=2 / 256)


@pytest.mark.parametrize("codes_cross", [False, True])
def test_branch_with_its_own_scales(codes_cross):
    def enter(x, scale):
        return ops.dequantize_per_tensor(x, scale, 0, *INT8) if codes_cross else qdq(x, scale / 2)

    def function(flag, x, y):
        x, y = (ops.quantize_per_tensor(v, s, 0, *INT8) for v, s in ((x, 0.125), (y, 0.5)))
        if not codes_cross:
            x, y = (ops.dequantize_per_tensor(v, s, 0, *INT8) for v, s in ((x, 0.125), (y, 0.5)))
        result = torch.cond(
            flag,
            lambda a, b: qdq(enter(a, 0.125) + enter(b, 0.5), 0.125, -7),
            lambda a, b: qdq(enter(a, 0.125) * 2, 0.25, 5),
            (x, y),
        )
        return qdq(result, 0.125)

    assert_agrees(function, *((torch.tensor(flag), X, X.flip(0)) for flag in (True, False)))


def test_loop_with_a_run_time_trip_count():
    def function(trips, x):
        def body(i, h):
            return i + 1, qdq(
                torch.cond(i % 3 == 0, lambda a: a + 1, lambda a: a - 0.25, (h,)), 0.25
            )

        first = torch.tensor(0), qdq(x, 0.25)
        return qdq(while_loop(lambda i, _: i < trips, body, first)[1], 0.125, -9)

    assert_agrees(function, *((torch.tensor(trips), X) for trips in (0, 1, 5)))
