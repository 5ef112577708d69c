"""From a quantized PyTorch program to QDQ TOSA.

1. `interpreter` runs the program on symbolic tensors. Whatever depends on no input is computed on
   the spot, and `rewrites` reduces the rest to a few primitive ops, recorded in a new FX graph.
2. `importer`, a subclass of torch-mlir's, turns that graph into MLIR.
3. `conversion` runs torch-mlir's conversion to TOSA.
"""

from ..pytorch.loading import load_program
from .program import import_program

__all__ = ["import_program", "load_program"]
