"""What cannot be imported is refused with its place and its cause."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from frontend.programs import Call, check, export, ops, randn
from tosa_rescale.errors import CompileError, InputError
from tosa_rescale.frontend import import_program

X = randn(2, 3, 4)


class Exotic(nn.Module):
    def forward(self, x):
        ordered = x.sort().values
        return ordered + x.lgamma() + torch.rand_like(x), x.nonzero()


def dynamically_quantized(x):
    scale, zero_point = ops.choose_qparams.tensor(x, -128, 127, 1e-8, torch.int8)
    return ops.quantize_per_tensor.tensor(x, scale, zero_point, -128, 127, torch.int8)


def test_never_quantized():
    with pytest.raises(InputError, match=r"never quantized.*tosa_rescale\.quantize"):
        import_program(export(nn.Linear(4, 2), X, quantize=False))


def test_dynamic_shape():
    shapes = {"inputs": ({0: torch.export.Dim("batch")},)}
    program = torch.export.export(Call(torch.relu), (X,), dynamic_shapes=shapes)
    with pytest.raises(InputError, match=r"'inputs_0' has the dynamic shape \[s\d+, 3, 4\]"):
        import_program(program)


def test_unsupported_ops_are_listed_together():
    with pytest.raises(CompileError) as raised:
        import_program(export(Exotic(), X))
    first = Exotic.forward.__code__.co_firstlineno
    expected = [(1, "sort"), (2, "lgamma"), (2, "rand_like"), (2, "nonzero")]
    for line, (offset, op) in zip(str(raised.value).splitlines(), expected, strict=True):
        place = f"test_errors.py:{first + offset}: error: function/{op}"
        assert line.startswith(f"{place}: unsupported op aten.{op}.")
    error = raised.value
    assert (error.op, error.place) == ("function/sort", f"test_errors.py:{first + 1}")
    assert [fault.kind for fault in error.diagnostics] == ["unsupported"] * 4


def test_unsupported_op_inside_a_branch():
    program = export(lambda x: torch.cond(x.sum() > 0, torch.lgamma, torch.neg, (x,)), X)
    with pytest.raises(CompileError, match=r"unsupported op aten\.lgamma"):
        import_program(program)


def test_unused_op_is_no_error():
    check(lambda x: (x.lgamma() + 1, F.max_pool1d(x, 2, return_indices=True)[0])[1], X)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: F.dropout(x, 0.5, training=True), r"training mode; call eval\(\)"),
        (lambda x: F.max_pool1d(x, 2, return_indices=True), "indices of a max pool"),
        (lambda x: x[x > 0], "depends on the data"),
        (lambda x: x.long() + 2**40, "does not fit int32"),
        (lambda x: x[:0], "no empty tensors"),
        (lambda x: x.topk(2), "k must be 1"),
        (dynamically_quantized, "dynamic quantization"),
    ],
)
def test_cause(function, cause):
    with pytest.raises(CompileError, match=cause):
        import_program(export(function, X))
