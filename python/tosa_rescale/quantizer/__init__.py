"""Post-training quantization to a PT2E program, with int16 only where int8 is not enough.

A model passes through the modules in this order: `samples`, `capture`, `simplify`, `calibrate`,
`placement`, `ranges`, `weights`, `search` and `convert`.
"""

from .api import Summary, quantize

__all__ = ["Summary", "quantize"]
