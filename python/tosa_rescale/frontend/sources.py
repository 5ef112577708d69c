"""Where in the user's model an FX node came from."""

import functools
import re
from typing import NamedTuple

from torch.fx import Node

_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_FRAMEWORK_FILE = re.compile(r"[/\\]torch(ao)?[/\\]|^<eval_with_key>")


class Source(NamedTuple):
    """An FX node's name, the path of the module that ran it, and its line of Python."""

    node: str
    module: str = ""
    file: str = ""
    line: int = 0

    @property
    def name(self) -> str:
        return f"{self.module}/{self.node}" if self.module else self.node

    def error(self, cause: str) -> str:
        """Formats a diagnostic."""
        place = f"{self.file}:{self.line}: " if self.file else ""
        return f"{place}error: {self.name}: {cause}"


def source_of(node: Node, enclosing: Source) -> Source:
    """Quantizers add nodes with no origin: those take a neighbour's, or the enclosing one."""
    origin = node if "stack_trace" in node.meta else _traced_neighbour(node)
    if origin is None:
        return enclosing._replace(node=node.name)
    modules = origin.meta.get("nn_module_stack")
    module = next(reversed(modules.values()))[0] if modules else ""
    file, line = _user_frame(origin.meta["stack_trace"] or "")
    return Source(node.name, module or enclosing.module, file, line)


def _traced_neighbour(node: Node) -> Node | None:
    neighbours = (*node.all_input_nodes[:1], *node.users)
    return next((other for other in neighbours if other.meta.get("stack_trace")), None)


@functools.lru_cache(maxsize=1024)
def _user_frame(stack_trace: str) -> tuple[str, int]:
    """The innermost frame outside PyTorch, or else the innermost."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not _FRAMEWORK_FILE.search(frame[0])]
    file, line = (own or frames or [("", 0)])[-1]
    return file, int(line)
