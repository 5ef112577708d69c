"""Prices whole source ops, as the compiler lowers them, in int8 and in int16."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

import tosa_rescale
from tosa_rescale.arm import vela

IMAGE = (1, 64, 28, 28)
TOKENS = (1, 128, 128)


class _Apply(nn.Module):
    def __init__(self, function: Callable[..., Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.function(*inputs)


@dataclass(frozen=True)
class Op:
    make: Callable[[], Callable[..., Tensor]]
    shapes: tuple[tuple[int, ...], ...]
    products: int = 1  # For each element of the result, which has the first input's size.


OPS = {
    "add": Op(lambda: torch.add, (IMAGE, IMAGE)),
    "function": Op(nn.SiLU, (IMAGE,)),
    "softmax": Op(lambda: nn.Softmax(-1), (TOKENS,)),
    "normalization": Op(lambda: nn.LayerNorm(TOKENS[-1]), (TOKENS,)),
    "convolution": Op(lambda: nn.Conv2d(64, 64, 3, padding=1), (IMAGE,), 64 * 9),
    "depthwise": Op(lambda: nn.Conv2d(64, 64, 3, padding=1, groups=64), (IMAGE,), 9),
    "matmul": Op(lambda: torch.matmul, (TOKENS, TOKENS), TOKENS[-1]),
    "vector": Op(lambda: nn.Linear(512, 512), ((1, 512),), 512),
}


def op_cycles(op: Op, bits: int, target: str) -> float:
    """For each element, or for each product."""
    torch.manual_seed(0)
    sample = tuple(map(torch.randn, op.shapes))
    model = _Apply(op.make()).eval()
    program = tosa_rescale.quantize(model, [sample], f"int{bits}", target=target, verbose=False)
    compiled = tosa_rescale.compile(program, target, io_layout="nhwc")
    cycles = vela.estimate(compiled.flatbuffer, target).cycles
    return cycles / math.prod(op.shapes[0]) / op.products
