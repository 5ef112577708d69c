"""State that a model keeps by assignment, which `torch.export` would silently drop.

It sees `self.buffer = value` in the root module alone, and `self.tensor = value` nowhere.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..errors import Diagnostic, InputError
from .graphs import placeholders_of


class _Held(NamedTuple):
    """A tensor as it was before the call, with the dictionary that holds it."""

    holder: dict[str, Any]
    key: str
    tensor: Tensor

    @property
    def is_replaced(self) -> bool:
        return self.holder.get(self.key) is not self.tensor


def _tensors_in(holder: dict[str, Any]) -> list[_Held]:
    return [_Held(holder, key, x) for key, x in holder.items() if isinstance(x, Tensor)]


@contextmanager
def assignments_as_updates(model: nn.Module) -> Iterator[list[str]]:
    """Makes a call end by writing each inner buffer's new value into the old tensor.

    Yields a list that then has the paths of the plain attributes that were assigned.
    """
    buffers: list[_Held] = []
    attributes: dict[str, _Held] = {}
    lost: list[str] = []

    def before(*_: Any) -> None:
        for path, module in model.named_modules():
            buffers.extend(_tensors_in(module._buffers) if path else ())
            attributes.update({f"{path}.{x.key}".lstrip("."): x for x in _tensors_in(vars(module))})

    def after(_module: nn.Module, _args: Any, results: Any) -> Any:
        lost.extend(path for path, held in attributes.items() if held.is_replaced)
        changed = [held for held in buffers if held.is_replaced]
        # Results and new values may be views of old ones, so all are copied first.
        values = [held.holder[held.key].clone() for held in changed]
        results = pytree.tree_map_only(Tensor, torch.clone, results) if changed else results
        for (holder, key, old), value in zip(changed, values, strict=True):
            if value.shape != old.shape:
                raise ValueError(f"buffer {key!r} changes its shape to {list(value.shape)}")
            holder[key] = old.copy_(value)
        return results

    with model.register_forward_pre_hook(before), model.register_forward_hook(after):
        yield lost


def refuse_lost_state(program: ExportedProgram, assigned: Collection[str]) -> None:
    """An attribute whose old value the graph does not read is only a cache, and does no harm."""
    specs = program.graph_signature.input_specs
    for spec, node in zip(specs, placeholders_of(program.graph_module), strict=True):
        if spec.target in assigned and node.users:
            cause = (
                f"the model reads and then assigns {spec.target!r}, which would stay as it is now:"
                " make it state with register_buffer"
            )
            raise InputError(cause, [Diagnostic(cause, kind="state")])
