"""`torch.cond` and `while_loop` become TOSA's own, with isolated regions."""

import pytest
import torch
import torch.nn.functional as F
from torch._higher_order_ops.while_loop import while_loop

from frontend.programs import assert_faithful, export, ops, qdq, randint, randn, text_of

X, Y = randn(2, 4), randn(2, 4, seed=1)
CODES = randint(127, 4, 4, low=-127).to(torch.int8)
SCALES = torch.full([4], 1 / 256)


def weight():
    return ops.dequantize_per_channel(CODES, SCALES, None, 0, -127, 127, torch.int8)


def test_both_branches():
    def function(flag, x, y):
        return torch.cond(
            flag,
            lambda a: (qdq(qdq(a, 0.25) + y, 0.5), a > 0),
            lambda a: (qdq(F.linear(a, weight())), y > 0),
            (x,),
        )

    program = export(function, torch.tensor([True]), X, Y)
    assert "tosa.cond_if" in text_of(program)
    for flag in (True, False):
        assert_faithful(program, torch.tensor([flag]), X, Y)


def test_predicate_from_a_number():
    program = export(lambda x: torch.cond(x.sum().item() > 0, torch.relu, torch.neg, (x,)), X)
    assert_faithful(program, X)
    assert_faithful(program, -X)


def test_loop_with_counter_captures_and_a_branch():
    def function(trips, x, steps):
        outside = weight()

        def body(i, h):
            h = qdq(F.linear(h, outside) + steps.index_select(0, i.reshape(1))[0], 0.125)
            return i + 1, torch.cond(i % 2 == 0, lambda a: qdq(a * x), lambda a: a @ outside, (h,))

        return while_loop(lambda i, h: i < trips, body, (torch.tensor(0), x.clone()))

    steps = randn(5, 2, 4)
    program = export(function, torch.tensor(3), X, steps)
    for trips in (0, 1, 5):
        assert_faithful(program, torch.tensor(trips), X, steps)
    # The weight is no operand of the loop: it is built where it is used.
    loop = next(line for line in text_of(program).splitlines() if "tosa.while_loop" in line)
    assert "4x4x" not in loop


def test_nested_loops_with_python_counter():
    def function(x):
        def outer(i, a):
            (a,) = while_loop(lambda b: b.amax() < 6, lambda b: (qdq(b + 0.5, 0.25),), (a + x[i],))
            return i + 1, a - 3

        return while_loop(lambda i, a: i < 2, outer, (0, x.clone()))[1]

    assert_faithful(export(function, X), X)


@pytest.mark.parametrize("scope", [torch.no_grad, lambda: torch.autocast("cpu", enabled=False)])
def test_scopes_are_inlined(scope):
    def function(x):
        with scope():
            y = x.tanh()
        return y + x

    assert_faithful(export(function, X), X)
