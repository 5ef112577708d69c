"""Models that carry state from frame to frame."""

import copy
import io

import pytest
import torch
from torch import nn
from torch.nn import functional

import tosa_rescale
from benchmarks.accuracy import sqnr
from quantizer.reading import quantized, widths

WIDTH, FRAMES = 16, 12


class History(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Conv1d(WIDTH, WIDTH, 4)
        self.register_buffer("history", torch.zeros(1, WIDTH, 3))

    def forward(self, x):
        window = torch.cat([self.history, x[..., None]], -1)
        self.history.copy_(window[..., 1:])
        return self.convolution(window)[..., 0]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.lstm = nn.GRUCell(WIDTH, WIDTH), nn.LSTM(WIDTH, WIDTH)
        for name in ("g", "h", "c"):
            self.register_buffer(name, torch.zeros(1, WIDTH))

    def forward(self, x):
        self.g.copy_(self.gru(x, self.g))
        y, (h, c) = self.lstm(self.g, (self.h, self.c))
        self.h.copy_(h)
        self.c.copy_(c)
        return y


class CachedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(WIDTH, 3 * WIDTH)
        self.register_buffer("keys", torch.zeros(1, FRAMES, WIDTH))
        self.register_buffer("values", torch.zeros(1, FRAMES, WIDTH))

    def forward(self, x, position):
        query, key, value = self.project(x[None]).chunk(3, -1)
        self.keys.index_copy_(1, position, key)
        self.values.index_copy_(1, position, value)
        visible = torch.arange(FRAMES) <= position[:, None]
        return functional.scaled_dot_product_attention(query, self.keys, self.values, visible)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x, h):
        h = self.cell(x, h)
        return self.head(h), h


class Smoother(nn.Module):
    """Each frame moves the state by less than an int8 step, which only a closed loop shows."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(1, WIDTH))

    def forward(self, x):
        return self.level.add_(0.002 * (x - self.level)) * 1


def recording(model, length=FRAMES):
    frames = [(torch.randn(1, WIDTH),) for _ in range(length)]
    if isinstance(model, CachedAttention):
        return [(x, torch.tensor([position])) for position, (x,) in enumerate(frames)]
    return frames


def streamed(model, frames):
    model = copy.deepcopy(model)
    with torch.no_grad():
        return [model(*frame).clone() for frame in frames]


def on_reference_model(compiled, frames):
    """The first output of each frame, with the state's codes copied back as firmware would."""
    state, outputs = [x.initial for x in compiled.state], []
    for frame in frames:
        codes = [port.quantize(x.numpy()) for port, x in zip(compiled.inputs, frame, strict=False)]
        results = compiled.run_codes(*codes, *state)
        state = [results[x.output] for x in compiled.state]
        outputs.append(compiled.outputs[0].dequantize(results[0]))
    return outputs


def saved_and_loaded(program):
    torch.export.save(program, file := io.BytesIO())
    return torch.export.load(file)


@pytest.mark.parametrize("build", [History, Recurrent, CachedAttention])
def test_buffers_stream_with_their_codes_copied_back(build):
    model = build().eval()
    program = quantized(model, [recording(model) for _ in range(6)], "auto")
    assert not any(buffer.any() for buffer in model.buffers())
    compiled = tosa_rescale.compile(saved_and_loaded(program))
    assert [x.name for x in compiled.state] == [name for name, _ in model.named_buffers()]
    for x in compiled.state:
        ends = compiled.inputs[x.input], compiled.outputs[x.output]
        assert len({(port.scale, port.zero_point, port.dtype) for port in ends}) == 1
    frames = recording(model)
    expected = streamed(model, frames)
    assert sqnr(expected, on_reference_model(compiled, frames)) >= 25
    assert sqnr(expected, streamed(program.module(), frames)) >= 25


def test_tied_ports_are_calibrated_on_what_is_fed_back():
    model, zeros = Tied(), torch.zeros(1, WIDTH)
    calibration = [(x, zeros) for (x,) in recording(model, 64)]
    program = quantized(model, calibration, "auto", state={"h": 1})
    compiled = tosa_rescale.compile(saved_and_loaded(program))
    assert [(x.name, x.input, x.output) for x in compiled.state] == [("h", 1, 1)]
    frames, h, expected = recording(model), zeros, []
    for (x,) in frames:
        y, h = model(x, h)
        expected.append(y)
    assert sqnr(expected, on_reference_model(compiled, frames)) >= 25


def test_the_figure_and_the_search_see_errors_build_up():
    model = Smoother()
    frames = [(x / 2,) for (x,) in recording(model, 300)]
    expected = streamed(model, frames)
    with pytest.warns(UserWarning, match="calibration sample 2\\d\\d"):
        narrow = quantized(model, frames)
    pairs = zip(expected, streamed(narrow.module(), frames), strict=True)
    measured = min(sqnr(*pair) for pair in pairs)
    assert narrow.graph_module.meta["quantization"].sqnr == pytest.approx(measured, abs=0.5)
    assert measured < 22
    program = quantized(model, frames, "auto")
    assert 16 in widths(program)
    assert sqnr(expected[-1], streamed(program.module(), frames)[-1]) >= 25
