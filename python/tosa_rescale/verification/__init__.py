"""Compares the integer graph, the quantized program and the float model, tensor by tensor."""

from .entry import verify
from .results import Layer, Output, Verification

__all__ = ["Layer", "Output", "Verification", "verify"]
