"""Applies the widths that the user asked for by the name of a module or a tensor."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches

from torch.fx import GraphModule, Node

from ..errors import InputError
from ..pytorch.graphs import is_float, walk
from ..pytorch.origins import origin_of
from .editing import module_paths, ungrouped
from .placement import Site
from .ranges import Width


def names_in(module: GraphModule) -> set[str]:
    """Of the modules, and of the tensors as `verify` and messages print them."""
    return {name for node in walk(module) for name in (*module_paths(node), *_tensor_names(node))}


def check_names(option: str, names: Iterable[str], known: set[str]) -> None:
    for name in names:
        if not any(_is_within(path, ungrouped(name)) for path in known):
            hint = "".join(f": did you mean {x!r}?" for x in get_close_matches(name, known, 1))
            raise InputError(f"{option} names {name!r}, but no such module or tensor runs{hint}")


def named_nodes(module: GraphModule, name: str) -> list[Node]:
    """The ops of the module of that name, or else the tensor."""
    nodes = [node for node in walk(module) if node.op in ("call_function", "placeholder")]
    name = ungrouped(name)
    ops = (node for node in nodes if node.op == "call_function")
    inside = [x for x in ops if not name or any(_is_within(path, name) for path in module_paths(x))]
    return inside or [node for node in nodes if name in _tensor_names(node)]


def _tensor_names(node: Node) -> tuple[str, str]:
    return node.name, origin_of(node).name


def _is_within(path: str, name: str) -> bool:
    """A container that is never called, such as a ModuleList, shows only in its members' paths."""
    return not name or path == name or path.startswith((f"{name}.", f"{name}/"))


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
    for name, nodes in outermost_first(module, overrides).items():
        for node in nodes:
            for operand in node.all_input_nodes:
                operands = nearest(operand, lambda x: x.all_input_nodes)
                read |= dict.fromkeys(operands, overrides[name])
            written |= dict.fromkeys(nearest(node, lambda x: x.users), overrides[name])
    return read | written


def outermost_first(module: GraphModule, names: Iterable[str]) -> dict[str, list[Node]]:
    """The nodes of each name, in an order in which later ones are to override earlier ones."""
    found = {name: named_nodes(module, name) for name in names}
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), len(item[0]))))
