"""Small pieces of networks, in which no convolution hides the cost of the other ops."""

import torch
from torch import Tensor, nn


class Add(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return x + y


class ElementwiseChain(nn.Module):
    def forward(self, x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return ((x + y) * z - x).abs() * 0.5 + 1.0


class Maximum(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return torch.maximum(x, y)


class Mish(nn.Module):
    """An activation that a user wrote out, so that no quantizer knows it by name."""

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.tanh(torch.log(1.0 + torch.exp(x)))


class LstmCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)

    def forward(self, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        admit, keep, update, emit = (self.from_input(x) + self.from_state(hidden)).chunk(4, 1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * update.tanh()
        return emit.sigmoid() * cell.tanh(), cell


class GruCell(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.from_input, self.from_state = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        input_reset, input_keep, input_new = self.from_input(x).chunk(3, 1)
        state_reset, state_keep, state_new = self.from_state(hidden).chunk(3, 1)
        new = torch.tanh(input_new + torch.sigmoid(input_reset + state_reset) * state_new)
        return new + torch.sigmoid(input_keep + state_keep) * (hidden - new)


def layer_norm(width: int) -> nn.Module:
    """A layer norm whose gain and offset are not the identity that PyTorch starts with."""
    norm = nn.LayerNorm(width)
    nn.init.uniform_(norm.weight, 0.5, 1.5)
    nn.init.normal_(norm.bias, std=0.2)
    return norm
