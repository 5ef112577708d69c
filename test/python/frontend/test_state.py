"""A buffer that a program updates becomes a pair of ports, whoever quantized it."""

import numpy as np
import pytest
import torch
from torch import nn

import tosa_rescale
from frontend.programs import qdq, randn
from tosa_rescale import CompileError

FRAMES = [randn(1, 2, 3, 4, seed=seed) for seed in range(5)]


class Stateful(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("held", qdq(randn(1, 2, 3, 4, seed=9)))
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        self.calls += 1
        return self.step(self, qdq(x))


def in_place(model, x):
    before = qdq(model.held)
    model.held.copy_(qdq(torch.maximum(before, x)))
    return qdq(before - x)


def assigned(model, x):
    before, model.held = qdq(model.held), x
    return qdq(before - x)


def written_more_finely(model, x):
    before = qdq(model.held, 1 / 8, 0)
    with torch.no_grad():
        model.held.copy_(qdq(x.abs().sqrt(), 1 / 1024, 0, -32768, 32767, torch.int16))
    return qdq(before - x)


def read_in_float(model, x):
    result = qdq(model.held - x)
    model.held.copy_(x)
    return result


def through_a_view(model, x):
    model.held[..., 1:] = model.held[..., :-1].clone()
    model.held[..., 0] = x[..., 0]
    model.held.copy_(qdq(model.held))
    return qdq(-model.held)


def at_a_counter(model, x):
    cache = qdq(model.held).index_copy(2, (model.calls % 3).view(1), x[:, :, :1])
    model.held.copy_(qdq(cache))
    return qdq(-cache)


def streamed(compiled, frames):
    """As firmware does it, by copying codes back."""
    state = [x.initial for x in compiled.state]
    for frame in frames:
        result, *state = compiled.run_codes(compiled.inputs[0].quantize(frame), *state)
        yield compiled.outputs[0].dequantize(result)


@pytest.mark.parametrize(
    "step", [in_place, assigned, written_more_finely, read_in_float, through_a_view, at_a_counter]
)
def test_a_buffer_streams_as_in_pytorch(step, tmp_path):
    torch.export.save(torch.export.export(Stateful(step), (FRAMES[0],)), tmp_path / "model.pt2")
    compiled = tosa_rescale.compile(tmp_path / "model.pt2")
    names = ["held", "calls"] if step is at_a_counter else ["held"]
    assert [(x.name, x.input, x.output) for x in compiled.state] == [
        (name, index, index) for index, name in enumerate(names, 1)
    ]
    assert [port.name for port in compiled.outputs[1:]] == [f"{name}_next" for name in names]
    model = Stateful(step)
    for found, frame in zip(streamed(compiled, FRAMES), FRAMES, strict=True):
        np.testing.assert_array_equal(found, model(frame))


def test_the_first_codes_are_in_the_ports_layout():
    program = torch.export.export(Stateful(in_place), (FRAMES[0],))
    source, nhwc = (tosa_rescale.compile(program, io_layout=x) for x in ("source", "nhwc"))
    assert nhwc.state[0].initial.dtype == np.int8
    np.testing.assert_array_equal(
        nhwc.state[0].initial, source.state[0].initial.transpose(0, 2, 3, 1)
    )


def test_state_that_is_never_quantized_is_refused():
    program = torch.export.export(Stateful(lambda m, x: qdq(m.held.add_(x) + 1)), (FRAMES[0],))
    with pytest.raises(CompileError, match="state 'held' is not quantized"):
        tosa_rescale.compile(program)
