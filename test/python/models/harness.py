"""Takes a small model through `quantize` and `compile`, and compares the three runs."""

import torch
from torch import nn

import tosa_rescale
from benchmarks.accuracy import allowed_loss, sqnr
from support.npu import run_everywhere

# What quantization alone must leave of a small model, in dB.
LEAST_SQNR = {"int8": 15, "int16": 30}


class Lambda(nn.Module):
    """A function of the inputs, given its modules and constants as keyword arguments."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function, self.names = function, list(parts)
        for name, part in parts.items():
            is_module = isinstance(part, nn.Module)
            (self.add_module if is_module else self.register_buffer)(name, part)

    def forward(self, *inputs):
        return self.function(*inputs, **{name: getattr(self, name) for name in self.names})


def normal(*shapes, count=8):
    return [tuple(torch.randn(shape) for shape in shapes) for _ in range(count)]


@torch.no_grad()
def assert_accurate(model, samples, width, target="tosa"):
    """The integer graph is as close to the float model as PyTorch's run of the program is."""
    program = tosa_rescale.quantize(model.eval(), samples, width, target=target, verbose=False)
    expected = [model(*inputs) for inputs in samples]
    simulate = program.module()
    in_pytorch = sqnr(expected, [simulate(*inputs) for inputs in samples])
    assert in_pytorch >= LEAST_SQNR[width]
    compiled = tosa_rescale.compile(program, target)
    on_reference = sqnr(expected, [compiled.run(*inputs) for inputs in samples])
    assert on_reference >= in_pytorch - allowed_loss(in_pytorch)
    ports = zip(compiled.inputs, samples[0], strict=True)
    run_everywhere(compiled, *(port.quantize(x) for port, x in ports))
    return program
