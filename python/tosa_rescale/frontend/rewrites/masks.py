"""Tests for minus infinity, which only an attention mask holds."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ...pytorch.masked_rows import minus_infinities
from ..primitives import CONSTANT
from ..tracing import Symbolic, apply, node_of, rewrite
from .arithmetic import compare


class _Primitives:
    def constant(self, node: Node) -> Tensor | None:
        return node.meta["detail"] if node.target == CONSTANT else None

    def shape(self, node: Node) -> list[int]:
        return list(node.meta["type"].shape)

    def value(self, node: Node) -> Tensor:
        constant = self.constant(node)
        return Symbolic(node) if constant is None else constant

    def call(self, op: Any, *args: Any) -> Any:
        return apply(op, args, {})


@rewrite("isneginf")
def _is_minus_infinity(x: Tensor) -> Tensor:
    found: Tensor | None = minus_infinities(node_of(x), _Primitives())
    return torch.zeros((), dtype=torch.bool).expand(x.shape) if found is None else found


@rewrite("eq.Scalar")
def _equals(x: Tensor, number: float) -> Tensor:
    if number == -math.inf:
        return _is_minus_infinity(x)
    return compare(torch.ops.aten.eq.Tensor, x, number)
