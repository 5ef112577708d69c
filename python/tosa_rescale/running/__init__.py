"""Runs a graph on one sample, on many, or on consecutive frames."""

from .runnable import Runnable

__all__ = ["Runnable"]
