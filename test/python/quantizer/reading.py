"""Reads what the quantizer did from the program that it returns."""

import torch
import torch.ao.quantization.fx._decomposed

import tosa_rescale

QUANTIZE = torch.ops.quantized_decomposed.quantize_per_tensor.default


def quantized(model, calibration, activations="int8", **options):
    return tosa_rescale.quantize(model, calibration, activations, verbose=False, **options)


def quantizations(program):
    """Each quantize's scale, zero point, lowest and highest code, and type."""
    return [node.args[1:] for node in program.graph.nodes if node.target is QUANTIZE]


def widths(program):
    return [torch.iinfo(found[-1]).bits for found in quantizations(program)]


def outline(program):
    """The ATen ops in order, with a bar for each quantize."""
    words = [
        "|" if node.target is QUANTIZE else node.target.overloadpacket.__name__
        for node in program.graph.nodes
        if node.target is QUANTIZE or getattr(node.target, "namespace", "") == "aten"
    ]
    return " ".join(words)
