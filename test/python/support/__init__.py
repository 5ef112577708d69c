"""The oracle and the graph builder of the executed tests. They share no code with the passes."""

from .execution import TARGETS, U55, assert_promise, check, compile_source
from .graph import Graph
from .oracle import evaluate
from .program import parse
from .quantization import Quant, calibrate, i8, i16, i32, quant, u8, u16

__all__ = [
    "TARGETS",
    "U55",
    "Graph",
    "Quant",
    "assert_promise",
    "calibrate",
    "check",
    "compile_source",
    "evaluate",
    "i8",
    "i16",
    "i32",
    "parse",
    "quant",
    "u8",
    "u16",
]
