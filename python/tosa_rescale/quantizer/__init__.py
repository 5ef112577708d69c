"""Post-training quantization to a PT2E program, with int16 only where int8 is not enough.

`pipeline` has the stages in order. Only `prepare` changes the float graph; `improve` edits copies.
The stages pass on plain data: `Observations`, a `Layout` and a `Plan`.
"""

from .api import quantize
from .verdict import Summary

__all__ = ["Summary", "quantize"]
