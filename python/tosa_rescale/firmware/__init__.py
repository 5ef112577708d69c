"""From integer TOSA to a file that a board runs: Vela, the check, and a writer for each format."""

from .building import build, require_suitable
from .result import Firmware

__all__ = ["Firmware", "build", "require_suitable"]
