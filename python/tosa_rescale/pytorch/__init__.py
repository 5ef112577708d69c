"""What the import, the quantizer and `verify` share of PyTorch.

This module imports nothing, so that `archive` can refuse a wrong file before torch is loaded.
"""
