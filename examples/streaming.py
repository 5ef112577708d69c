"""Trains a small noise suppressor with state, and streams it on a simulated Ethos-U55.

Each frame is a noisy spectrum. The model keeps its last frames and a GRU's state in buffers, which
become pairs of ports whose codes the firmware copies back.

Usage: python examples/streaming.py [OUTPUT.tflite]
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn

import tosa_rescale

BANDS, WIDTH, HISTORY = 32, 48, 2
STEPS, BATCH, TRAINING_FRAMES, UNSEEN_FRAMES = 150, 32, 16, 200


class Suppressor(nn.Module):
    history: Tensor
    hidden: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(BANDS, WIDTH, HISTORY + 1)
        self.cell = nn.GRUCell(WIDTH, WIDTH)
        self.gains = nn.Linear(WIDTH, BANDS)
        self.register_buffer("history", torch.zeros(1, BANDS, HISTORY))
        self.register_buffer("hidden", torch.zeros(1, WIDTH))

    def step(self, frame: Tensor, history: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        window = torch.cat([history, frame[..., None]], -1)
        hidden = self.cell(self.convolution(window).relu().flatten(1), hidden)
        return frame * self.gains(hidden).sigmoid(), window[..., 1:], hidden

    def forward(self, frame: Tensor) -> Tensor:
        cleaned, self.history, self.hidden = self.step(frame, self.history, self.hidden)
        return cleaned


def recordings(frames: int, count: int = 1) -> tuple[Tensor, Tensor]:
    """The spectra of a gliding tone, with and without noise, as [frame, recording, band]."""
    phase = 6.3 * torch.rand(count, 1) + 0.05 * torch.arange(frames).view(-1, 1, 1)
    pitch = BANDS * (0.5 + 0.4 * phase.sin())
    clean = torch.exp(-((torch.arange(BANDS) - pitch) ** 2) / 8)
    return clean + 0.4 * torch.rand_like(clean), clean


def run(model: Suppressor, frames: Tensor) -> Tensor:
    """From a state of zeros, without touching the buffers."""
    count = frames.shape[1]
    history, hidden, cleaned = torch.zeros(count, BANDS, HISTORY), torch.zeros(count, WIDTH), []
    for frame in frames:
        result, history, hidden = model.step(frame, history, hidden)
        cleaned.append(result)
    return torch.stack(cleaned)


def train() -> Suppressor:
    model = Suppressor()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
    for _ in range(STEPS):
        noisy, clean = recordings(TRAINING_FRAMES, BATCH)
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.mse_loss(run(model, noisy), clean))
        optimizer.step()
    return model.eval().requires_grad_(False)


def decibels(wanted: Tensor, found: Tensor) -> float:
    return float(20 * torch.log10(wanted.norm() / (found - wanted).norm()))


def main(output: Path) -> None:
    torch.manual_seed(0)
    model = train()

    calibration = [list(recordings(64)[0]) for _ in range(4)]  # Four lists of consecutive frames.
    quantized = tosa_rescale.quantize(model, calibration, target="ethos-u55")
    firmware = tosa_rescale.compile(quantized, target="ethos-u55").build("ethos-u55-128")
    output.parent.mkdir(parents=True, exist_ok=True)
    firmware.save(output)
    names = ", ".join(state.name for state in firmware.state)
    print(f"wrote {output}: {firmware.cycles:,} cycles a frame by Vela's estimate; state: {names}")

    noisy, clean = recordings(UNSEEN_FRAMES)
    streamed = torch.stack([torch.tensor(result) for result in firmware.stream(list(noisy))])
    print(f"signal to noise before: {decibels(clean, noisy):.1f} dB")
    print(f"signal to noise after:  {decibels(clean, streamed):.1f} dB")
    print(f"SQNR against the float model: {decibels(run(model, noisy), streamed):.1f} dB")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/streaming.tflite"))
