"""What each ATen op becomes, by family. Importing a module registers its rewrites."""

from . import (
    activations,
    arithmetic,
    convolution,
    indexing,
    linear,
    masks,
    pooling,
    reductions,
    resize,
)
from .casts import convert
from .indexing import as_strided
from .shapes import expand, reshape

__all__ = [
    "activations",
    "arithmetic",
    "as_strided",
    "convert",
    "convolution",
    "expand",
    "indexing",
    "linear",
    "masks",
    "pooling",
    "reductions",
    "reshape",
    "resize",
]
