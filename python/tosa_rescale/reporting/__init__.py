"""One self-contained HTML page about a compiled model."""

from .page import report

__all__ = ["report"]
