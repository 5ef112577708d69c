"""Branches and loops, from a float module to the reference model."""

import io

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda, assert_accurate, normal


def branch(x, first, second):
    return torch.cond(x.sum() > 0, lambda x: first(x).relu(), lambda x: 3 * second(x), (x,))


def recurrence(x, cell):
    def step(count, hidden, state):
        return count + 1, *cell(x, (hidden, state))

    start = (torch.tensor(0), torch.zeros(4, 16), torch.zeros(4, 16))
    return while_loop(lambda count, *_: count < 3, step, start)[1]


def nested(x, layer):
    def step(count, total):
        return count + 1, total + torch.cond(count > 1, layer, torch.tanh, (x,))

    return while_loop(lambda count, _: count < 4, step, (torch.tensor(0.0), x.clone()))[1]


def linear():
    return nn.Linear(16, 16)


BUILDERS = {
    "branch": lambda: Lambda(branch, first=linear(), second=linear()),
    "recurrence": lambda: Lambda(recurrence, cell=nn.LSTMCell(16, 16)),
    "nested": lambda: Lambda(nested, layer=nn.Sequential(linear(), nn.BatchNorm1d(16))),
}


@pytest.mark.parametrize(
    ("name", "width"), [("branch", "int8"), ("recurrence", "int16"), ("nested", "int8")]
)
def test_regions(name, width):
    model, samples = BUILDERS[name](), normal((4, 16))
    program = assert_accurate(model, samples, width)
    torch.export.save(program, file := io.BytesIO())
    loaded = torch.export.load(file)
    assert torch.equal(loaded.module()(*samples[0]), program.module()(*samples[0]))


def test_a_branch_never_taken_is_reported_and_still_works():
    model = BUILDERS["branch"]()
    samples = [x - 0.5 for (x,) in normal((4, 16))]
    with pytest.warns(UserWarning, match="true branch of 'cond'.* never taken"):
        program = tosa_rescale.quantize(model, samples, "int8", verbose=False)
    x = samples[0].clamp(-0.5, 1) + 0.3
    assert x.sum() > 0
    assert sqnr(model(x), program.module()(x)) > 20


def test_a_loop_that_never_ends_is_refused(monkeypatch):
    monkeypatch.setattr("tosa_rescale.pytorch.interpreter.Interpreter.max_trips", 20)
    model = Lambda(lambda x: while_loop(lambda x: x.sum() < 9, lambda x: (x * 0.5,), (x,))[0])
    with pytest.raises(tosa_rescale.InputError, match="did not end in 20 trips"):
        tosa_rescale.quantize(model, [torch.ones(4)])
