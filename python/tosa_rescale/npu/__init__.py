"""A simulator of the Ethos-U NPUs, which runs the command streams that Vela writes.

It shares no code with the compiler. docs/simulator.md says what vouches for each mode.
"""

from .files import FAST_SCRATCH, SCRATCH, Program, Tensor
from .simulator import Simulator, run_npu

__all__ = ["FAST_SCRATCH", "SCRATCH", "Program", "Simulator", "Tensor", "run_npu"]
