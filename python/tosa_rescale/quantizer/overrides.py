"""Pins the widths that the user asked for, module by module."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches

from torch.fx import GraphModule, Node

from ..errors import InputError
from .graphs import is_float, module_paths, walk
from .placement import Site
from .ranges import Width


def _is_in(node: Node, path: str) -> bool:
    """A container that is never called, such as a ModuleList, shows only in its members' paths."""
    return any(f"{own}.".startswith(f"{path}.") or not path for own in module_paths(node))


def check_paths(module: GraphModule, overrides: Iterable[str]) -> None:
    nodes = list(walk(module))
    for path in overrides:
        if not any(_is_in(node, path) for node in nodes):
            known = {known for node in nodes for known in module_paths(node)}
            hint = "".join(f": did you mean {x!r}?" for x in get_close_matches(path, known, 1))
            raise InputError(f"overrides names {path!r}, but no such module runs{hint}")


def pinned_widths(
    module: GraphModule, sites: list[Site], overrides: Mapping[str, Width]
) -> dict[Site, Width]:
    """Pins what each module reads and writes. Writers beat readers, and inner modules outer."""
    site_of = {node: site for site in sites for node in site.nodes}

    def nearest(node: Node, neighbours: Callable[[Node], Iterable[Node]]) -> set[Site]:
        if node in site_of:
            return {site_of[node]}
        if not is_float(node):
            return set()
        return {site for other in neighbours(node) for site in nearest(other, neighbours)}

    read: dict[Site, Width] = {}
    written: dict[Site, Width] = {}
    for path in sorted(overrides, key=len):
        for node in walk(module):
            if node.op == "call_function" and _is_in(node, path):
                for operand in node.all_input_nodes:
                    operands = nearest(operand, lambda x: x.all_input_nodes)
                    read |= dict.fromkeys(operands, overrides[path])
                written |= dict.fromkeys(nearest(node, lambda x: x.users), overrides[path])
    return read | written
