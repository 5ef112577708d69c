"""Compiles a model with a loop and a branch for Ethos-U85.

Usage: python examples/control_flow.py [OUTPUT.tosa]
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._higher_order_ops.while_loop import while_loop

import tosa_rescale
from tosa_rescale.arm import vela

WIDTH, TARGET = 32, "ethos-u85"


class Ponderer(nn.Module):
    """Runs a recurrent cell as often as the caller asks, then picks one of two heads."""

    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(WIDTH, WIDTH)
        self.bright, self.dark = nn.Linear(WIDTH, 8), nn.Linear(WIDTH, 8)

    def forward(self, x: Tensor, steps: Tensor) -> Tensor:
        def goes_on(step: Tensor, _: Tensor) -> Tensor:
            return step < steps

        def advance(step: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
            return step + 1, self.cell(x, state)

        start = (torch.zeros_like(steps), torch.zeros_like(x))
        _, state = while_loop(goes_on, advance, start)  # type: ignore[no-untyped-call]
        result: Tensor = torch.cond(x.mean() > 0, self.bright, self.dark, (state.tanh(),))
        return result


def sample(brightness: float, steps: int) -> tuple[Tensor, Tensor]:
    return torch.randn(1, WIDTH) + brightness, torch.tensor(steps, dtype=torch.int32)


def main(output: Path) -> None:
    torch.manual_seed(0)
    model = Ponderer().eval().requires_grad_(False)
    calibration = [sample(brightness, steps) for brightness in (-1, 1) for steps in range(12)]

    quantized = tosa_rescale.quantize(model, calibration, target=TARGET)
    compiled = tosa_rescale.compile(quantized, TARGET)
    output.parent.mkdir(parents=True, exist_ok=True)
    compiled.save(output)

    for brightness, steps in [(-1, 0), (1, 1), (-1, 8)]:
        inputs = sample(brightness, steps)
        expected = model(*inputs)
        error = (torch.tensor(compiled.run(*inputs)) - expected).abs().max() / expected.abs().max()
        print(f"{steps} trips, {'bright' if brightness > 0 else 'dark'} head: off by {error:.1%}")
    estimate = vela.estimate(compiled.flatbuffer, TARGET)
    print(f"wrote {output}, which Vela compiles to {len(estimate.passes)} NPU operations")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/control_flow.tosa"))
