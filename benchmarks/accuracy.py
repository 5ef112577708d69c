"""Signal-to-quantization-noise ratios."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def _flat(outputs: Any) -> torch.Tensor:
    return torch.cat(
        [torch.as_tensor(leaf).detach().flatten().double() for leaf in tree_leaves(outputs)]
    )


def sqnr(expected: Any, actual: Any) -> float:
    """In dB, over all the tensors or arrays in two like structures."""
    signal = _flat(expected)
    return float(10 * torch.log10(signal.square().sum() / (_flat(actual) - signal).square().sum()))


def allowed_loss(in_pytorch: float) -> float:
    """How far the integer graph may fall below PyTorch's run of the same program, in dB."""
    return 0.5 if in_pytorch >= 10 else 1.5
