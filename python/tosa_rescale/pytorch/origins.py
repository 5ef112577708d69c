"""Where in the user's model an FX node came from."""

import functools
import re
from pathlib import PureWindowsPath
from typing import NamedTuple

from torch.fx import Node

from ..errors import Diagnostic

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_FRAMEWORK_FILE = re.compile(r"(^|[/\\])torch(ao)?[/\\]|^<eval_with_key>")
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
    """The path within an installed package, or else the bare name: the same in every folder."""
    parts = PureWindowsPath(file).parts  # It splits at either kind of slash.
    starts = [index + 1 for index, part in enumerate(parts) if part in _PACKAGE_FOLDERS]
    return "/".join(parts[starts[-1] if starts else -1 :])


def _traced_neighbour(node: Node) -> Node | None:
    neighbours = (*node.all_input_nodes[:1], *node.users)
    return next((other for other in neighbours if other.meta.get("stack_trace")), None)


@functools.lru_cache(maxsize=1024)
def _user_frame(stack_trace: str) -> tuple[str, int]:
    """The innermost frame outside PyTorch, or else the innermost."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not _FRAMEWORK_FILE.search(frame[0])]
    file, line = (own or frames or [("", 0)])[-1]
    return portable_path(file), int(line)
