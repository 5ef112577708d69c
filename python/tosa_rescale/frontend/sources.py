"""The old names of `pytorch.origins`."""

from ..pytorch.origins import Origin as Source
from ..pytorch.origins import origin_of as source_of

__all__ = ["Source", "source_of"]
