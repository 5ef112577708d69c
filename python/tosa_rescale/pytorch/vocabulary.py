"""What the text in a `.pt2` may stand for: ops, types, sizes and names. All else is refused.

PyTorch turns a graph's names into Python source whenever it traces or calls it, so a name that
could be read as code must not get into a graph.
"""

import ast
import functools
import keyword
import math
import operator
import re
from typing import Any

import torch
import torch._higher_order_ops.wrap  # Defines the wrappers of `no_grad` and `autocast` blocks.

from .quantization import LIBRARY

# By their numbers in PyTorch's torch/_export/serde/schema.py.
DTYPES = {
    **dict(enumerate((torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64), 1)),
    **dict(enumerate((torch.float16, torch.float32, torch.float64), 6)),
    **dict(enumerate((torch.complex32, torch.complex64, torch.complex128), 9)),
    **dict(enumerate((torch.bool, torch.bfloat16), 12)),
    **dict(enumerate((torch.uint16, torch.float8_e4m3fn, torch.float8_e5m2), 28)),
    **dict(enumerate((torch.uint32, torch.uint64), 34)),
}
LAYOUTS = {7: torch.strided}
MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}

_LIBRARIES = ("aten", "prims", LIBRARY)
# The ops of those libraries that reach outside their operands: files, the terminal, raw memory.
_EFFECTS = ("from_file", "_print", "set_", "set_data", "resize_", "resize_as_", "_reshape_alias")
_OPERATORS = "getitem eq ne le ge lt gt neg pos mul add sub floordiv mod pow truediv and_ or_"
_SIZE_FUNCTIONS = "sym_not sym_int sym_float sym_ite sym_max sym_min sym_sqrt"
_WITH_REGIONS = "cond while_loop wrap_with_set_grad_enabled wrap_with_autocast"
_FUNCTIONS: dict[str, Any] = {
    "math.trunc": math.trunc,
    "torch._sym_sqrt": torch.sym_sqrt,
    **{f"_operator.{x}": getattr(operator, x) for x in f"{_OPERATORS} lshift rshift".split()},
    **{f"torch.{x}": getattr(torch, x) for x in _SIZE_FUNCTIONS.split()},
    **{
        f"torch.ops.higher_order.{x}": getattr(torch.ops.higher_order, x)
        for x in _WITH_REGIONS.split()
    },
}
_OVERLOAD = re.compile(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)")
_MAX_EXPRESSION_LENGTH = 10_000
_SYMPY_NAME = re.compile(r"[A-Z][A-Za-z]*|floor|ceiling|true|false|(int_)?oo|OpaqueUnaryFn_\w+")
_SYMPY_ATOM = re.compile(r"[\w.+-]+")  # A symbol's name, or the digits of a float.


@functools.lru_cache(maxsize=4096)
def find_op(name: str) -> Any:
    """The op or function of that name, or None if it is not one that a model computes with."""
    if not (match := _OVERLOAD.fullmatch(name)):
        return _FUNCTIONS.get(name)
    library, packet, overload = match.groups()
    full_name = f"{library}::{packet}" + ("" if overload == "default" else f".{overload}")
    # TorchScript's own builtins, such as `aten::save`, have no kernel in the dispatcher.
    if (
        library in _LIBRARIES
        and packet not in _EFFECTS
        and torch._C._dispatch_has_kernel(full_name)
    ):
        return getattr(getattr(getattr(torch.ops, library), packet), overload)
    return None


def identifier(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{name!r} is not a valid name")
    return name


def plain_text(text: Any) -> Any:
    """A key or an argument, which generated source would hold between quotes."""
    if isinstance(text, str) and (not text.isprintable() or any(c in text for c in "'\"\\{}")):
        raise ValueError(f"{text!r} holds a quote, a brace, a backslash or a control character")
    return text


def attribute_path(path: str) -> str:
    if any(not part or part.startswith("__") for part in plain_text(path).split(".")):
        raise ValueError(f"{path!r} is not the name of a weight")
    return path


@functools.lru_cache(maxsize=1024)
def check_size_expression(text: str) -> None:
    """It must be a SymPy expression as `srepr` prints it. It is parsed, and never evaluated."""
    try:
        tree = ast.parse(text, mode="eval") if len(text) <= _MAX_EXPRESSION_LENGTH else None
    except SyntaxError:
        tree = None
    if tree is None or not all(map(_is_sympy, ast.walk(tree.body))):
        raise ValueError(f"{text[:80]!r} is not a symbolic size")


def _is_sympy(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return bool(_SYMPY_NAME.fullmatch(node.id))
    if isinstance(node, ast.Constant):
        return bool(_SYMPY_ATOM.fullmatch(str(node.value)))
    return isinstance(node, ast.Call | ast.keyword | ast.UnaryOp | ast.USub | ast.Load)
