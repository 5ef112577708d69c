"""However a softmax, a mask or a norm is spelled, it compiles and is accurate on unseen data."""

import pytest
import torch
from torch.nn import functional

import tosa_rescale
from benchmarks.accuracy import sqnr
from models.harness import Lambda
from quantizer.reading import outline, quantized

N = 16
INF, LOWEST = torch.inf, torch.finfo(torch.float32).min
GAIN, OFFSET = torch.linspace(0.5, 1.5, N), torch.linspace(-0.5, 0.5, N)
BIAS = -(torch.arange(N)[:, None] - torch.arange(N)).abs() / 4
CAUSAL = torch.ones(N, N, dtype=torch.bool).triu(1)


def mean(x, axis=-1):
    return x.mean(axis, keepdim=True)


def total(x, axis=-1):
    return x.sum(axis, keepdim=True)


def less_maximum(x, axis=-1):
    return x - x.amax(axis, keepdim=True)


def shares(e, axis=-1):
    return e / total(e, axis)


def added(hidden, value=-1e9):
    return hidden.float() * value


def written_softmax(x):
    return shares(less_maximum(x).exp())


SOFTMAXES = {
    "less_maximum": written_softmax,
    "max_with_indices": lambda x: shares((x - x.max(-1, keepdim=True).values).exp()),
    "no_maximum": lambda x: shares(x.exp()),
    "two_exponentials": lambda x: x.exp() / total(x.exp()),
    "reciprocal": lambda x: (e := less_maximum(x).exp()) * total(e).reciprocal(),
    "guarded": lambda x: (e := less_maximum(x).exp()) / (total(e) + 1e-9),
    "unsqueezed": lambda x: (e := (x - x.amax(-1)[..., None]).exp()) / e.sum(-1).unsqueeze(-1),
    "other_axis": lambda x: shares(less_maximum(x, 1).exp(), 1),
    "temperature": lambda x: written_softmax(x / 0.7),
    "log_sum_exp": lambda x: (x - x.logsumexp(-1, keepdim=True)).exp(),
    "exp_of_log": lambda x: x.log_softmax(-1).exp(),
    "log_of_softmax": lambda x: x.softmax(-1).log(),
    "written_log": lambda x: (d := less_maximum(x)) - total(d.exp()).log(),
}

NORMS = {
    "mean_of_squares": lambda x: (x - mean(x)) / (mean(x * x) - mean(x) ** 2 + 1e-5).sqrt(),
    "variance": lambda x: (x - mean(x)) * (x.var(-1, False, True) + 1e-5).rsqrt() * GAIN + OFFSET,
    "unbiased_deviation": lambda x: GAIN * (x - mean(x)) / (x.std(-1, keepdim=True) + 1e-6),
    "sums": lambda x: (d := x - total(x) / N) / (total(d**2) / N + 1e-12) ** 0.5,
    "distributed": lambda x: x * (r := (x.var(-1, False, True) + 1e-5).rsqrt()) - mean(x) * r,
    "channels_first": lambda x: (
        (d := x - mean(x, 1)) / (mean(d.pow(2), 1) + 1e-6).sqrt() * GAIN[:, None] + OFFSET[:, None]
    ),
    "two_axes": lambda x: (d := x - mean(x, (1, 2))) * (mean(d.square(), (1, 2)) + 1e-5) ** -0.5,
    "groups": lambda x: ((d := (g := x.view(1, 4, -1)) - mean(g)) / mean(d * d).sqrt()).view_as(x),
    "rms": lambda x: x * (mean(x.pow(2)) + 1e-6).rsqrt() * (1 + GAIN),
    "rms_by_length": lambda x: GAIN * x / (x.norm(dim=-1, keepdim=True) * N**-0.5 + 1e-8),
    "normalize": lambda x: functional.normalize(x, dim=-1) * N**0.5 * GAIN,
    "clamped_length": lambda x: x / x.norm(dim=1, keepdim=True).clamp(min=1e-5),
    "no_epsilon": lambda x: x / total(x * x).sqrt(),
}

# These are none of the known functions, and are quantized step by step.
LOOKALIKES = {
    "plus_one": lambda x: x.exp() / (1 + total(x.exp())),
    "large_guard": lambda x: (x - mean(x)) / (x.std(-1, keepdim=True) + 0.5),
    "mean_deviation": lambda x: (d := x - mean(x)) / (mean(d.abs()) + 1e-5),
    "uncentred_numerator": lambda x: x * (x.var(-1, False, True) + 1e-5).rsqrt(),
    "response_norm": lambda x: x * ((g := x.norm(dim=1, keepdim=True)) / (mean(g) + 1e-6)),
}

MASKS = {
    "fill_then_scale": lambda x, k: (x.masked_fill(k, -1e9) / 4).softmax(-1),
    "fill_then_bias": lambda x, k: (x.masked_fill(k, -INF) + BIAS).softmax(-1),
    "fill_then_computed_bias": lambda x, k: (x.masked_fill(k, -1e9) + x.mT.tanh()).softmax(-1),
    "fill_then_maximum": lambda x, k: x.masked_fill(k, -INF).clamp(min=LOWEST).softmax(-1),
    "add_then_scale": lambda x, k: ((x + added(k, -1e4)) / 16).softmax(-1),
    "add_then_bias": lambda x, k: (x + added(k) + BIAS).softmax(-1),
    "add_then_maximum": lambda x, k: (x + added(k, LOWEST)).max(torch.tensor(LOWEST)).softmax(-1),
    "bias_in_the_mask": lambda x, k: (x + (BIAS + added(k))).softmax(-1),
    "subtracted": lambda x, k: (x - added(k, 1e9)).softmax(-1),
    "blended": lambda x, k: (x * (~k).float() + added(k, -1e4)).softmax(-1),
    "log_of_flags": lambda x, k: (x + (~k).float().log()).softmax(-1),
    "where_full": lambda x, k: torch.where(k, torch.full_like(x, LOWEST), x).softmax(-1),
    "two_fills": lambda x, k: x.masked_fill(CAUSAL, -INF).masked_fill(k, -1e4).softmax(-1),
    "fill_then_reshape": lambda x, k: x.masked_fill(k, -1e9).view(N, N).softmax(-1),
    "fill_then_sink": lambda x, k: torch.cat([x.masked_fill(k, -1e9), mean(x)], -1).softmax(-1),
    "mild": lambda x, k: (x + added(k, -100)).softmax(-1),
    "written_fill": lambda x, k: written_softmax(x.masked_fill(k, -1e9)),
    "written_infinity": lambda x, k: written_softmax(x.masked_fill(k, -INF)),
    "written_added": lambda x, k: written_softmax(x + added(k)),
    "masked_exponentials": lambda x, k: shares(less_maximum(x).exp() * ~k),
    "zeroed_after": lambda x, k: x.masked_fill(k, LOWEST).softmax(-1).masked_fill(k, 0),
    "log_softmax": lambda x, k: x.masked_fill(k, -1e9).log_softmax(-1)[..., :4],
    "max_pooling": lambda x, k: (x + added(k)).amax(-1),
}


def samples(count, masked):
    scores = [1.5 * torch.randn(1, N, N) + 0.3 for _ in range(count)]
    hidden = [torch.arange(N)[None, None] >= 4 + 5 * i % (N - 3) for i in range(count)]
    return list(zip(scores, hidden, strict=True)) if masked else [(x,) for x in scores]


@pytest.mark.parametrize("name", SOFTMAXES | NORMS | LOOKALIKES | MASKS)
def test_spelling(name):
    model = Lambda((SOFTMAXES | NORMS | LOOKALIKES | MASKS)[name])
    program = quantized(model, samples(32, name in MASKS), "auto")
    compiled = tosa_rescale.compile(program)
    unseen = samples(3, name in MASKS)
    assert sqnr([model(*x) for x in unseen], [compiled.run(*x) for x in unseen]) >= 25
    is_one_op = any(op in outline(program) for op in ("softmax", "_norm"))
    assert name in MASKS or is_one_op == (name not in LOOKALIKES)


def test_a_stretch_that_the_target_refuses_is_quantized_inside():
    model = Lambda(lambda x, flags: MASKS["fill_then_scale"](x, flags > 0))
    data = [(x, hidden.to(torch.int8)) for x, hidden in samples(3, masked=True)]
    program = quantized(model, data, target="ethos-u55")
    assert "masked_fill | div |" in outline(program)
    assert sqnr(model(*data[0]), tosa_rescale.compile(program, "ethos-u55").run(*data[0])) >= 25
