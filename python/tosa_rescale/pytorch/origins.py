"""Where in the user's model an FX node came from."""

import functools
import re
from pathlib import PureWindowsPath
from typing import NamedTuple

from torch.fx import Node

from ..errors import Diagnostic

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_FRAMEWORKS = ("torch/", "torchao/")
_PACKAGE_FOLDERS = ("site-packages", "dist-packages")


class Origin(NamedTuple):
    """An FX node's name, the path of the module that ran it, and its line of Python."""

    node: str
    module: str = ""
    file: str = ""
    line: int = 0

    @property
    def name(self) -> str:
        return f"{self.module}/{self.node}" if self.module else self.node

    @property
    def place(self) -> str | None:
        return f"{self.file}:{self.line}" if self.file else None

    def diagnostic(self, cause: str, kind: str) -> Diagnostic:
        return Diagnostic(cause, self.name, self.place, kind)


NOWHERE = Origin("")


def origin_of(node: Node, enclosing: Origin = NOWHERE) -> Origin:
    """Quantizers add nodes with no origin: those take a neighbour's, or the enclosing one."""
    traced = node if "stack_trace" in node.meta else _traced_neighbour(node)
    if traced is None:
        return enclosing._replace(node=node.name)
    modules = traced.meta.get("nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else ""
    file, line = _user_frame(traced.meta["stack_trace"] or "")
    return Origin(node.name, module or enclosing.module, file, line)


def describe(node: Node) -> str:
    """Names a node inside a sentence."""
    if node.op == "placeholder":
        return f"input '{node.name}'"
    origin = origin_of(node)
    module = f" in module '{origin.module}'" if origin.module else ""
    return f"'{node.name}'{module}" + (f" ({origin.place})" if origin.place else "")


def portable_path(file: str) -> str:
    """Of an absolute path, the part within its installed package, or else the bare name."""
    parts = PureWindowsPath(file).parts  # It splits at either kind of slash.
    starts = [index + 1 for index, part in enumerate(parts) if part in _PACKAGE_FOLDERS]
    if not starts and not PureWindowsPath(file).anchor and ".." not in parts:
        return "/".join(parts)
    return "/".join(parts[starts[-1] if starts else -1 :])


def make_portable(node: Node) -> None:
    """Leaves no path of this machine, and no address in this process, in a node's metadata."""
    node.meta.pop("from_node", None)
    if trace := node.meta.get("stack_trace"):
        node.meta["stack_trace"] = _portable_trace(trace)


@functools.lru_cache(maxsize=1024)
def _portable_trace(trace: str) -> str:
    frames = [(file, line) for file, line in _FRAME.findall(trace) if file[0] != "<"]
    return "\n".join(f'File "{portable_path(file)}", line {line}' for file, line in frames) or "?"


def _traced_neighbour(node: Node) -> Node | None:
    neighbours = (*node.all_input_nodes[:1], *node.users)
    return next((other for other in neighbours if other.meta.get("stack_trace")), None)


@functools.lru_cache(maxsize=1024)
def _user_frame(stack_trace: str) -> tuple[str, int]:
    """The innermost frame outside PyTorch, or else the innermost. Generated code has no file."""
    found = _FRAME.findall(stack_trace)
    frames = [(portable_path(file), int(line)) for file, line in found if file[0] != "<"]
    own = [frame for frame in frames if not frame[0].startswith(_FRAMEWORKS)]
    return (own or frames or [("", 0)])[-1]
