"""Takes a compiled graph through Vela, and asserts that the simulated NPU gives the same codes."""

import zlib

import numpy as np

from tosa_rescale.arm.vela import run_vela
from tosa_rescale.arm.vela_settings import choose_settings
from tosa_rescale.npu import Simulator
from tosa_rescale.options import ACCELERATORS, family_of

_MEMORY = {
    "ethos-u55": [("Ethos_U55_High_End_Embedded", mode) for mode in ("Shared_Sram", "Sram_Only")],
    "ethos-u65": [("Ethos_U65_High_End", mode) for mode in ("Dedicated_Sram_384KB", "Shared_Sram")],
    "ethos-u85": [
        ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only"),
        ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
        ("Ethos_U85_SYS_Flash_High", "Shared_Sram"),
    ],
}


class NpuMismatch(AssertionError):
    pass


def settings_for(target, number):
    """Consecutive numbers go through a target's accelerators and memory modes."""
    # Ethos-U65 has Ethos-U55's forms, so it also runs that target's graphs.
    families = ("ethos-u55", "ethos-u65") if target == "ethos-u55" else (target,)
    names = [name for name in ACCELERATORS if family_of(name) in families]
    turn, index = divmod(number, len(names))
    memories = _MEMORY[family_of(names[index])]
    return choose_settings(names[index], *memories[turn % len(memories)])


def assert_same_on_npu(compiled, runs, settings=None):
    """Each run is a list of input codes, and a list of the reference model's output codes.

    With no `settings`, the graph's ports pick them: the same in each test run, but spread over
    all accelerators. The raw output is used, since it is the one that drops and reorders ports.
    """
    if compiled.target == "tosa" and not settings:
        return
    number = zlib.crc32(repr((compiled.inputs, compiled.outputs)).encode())
    settings = settings or settings_for(compiled.target, number)
    program = run_vela(compiled.flatbuffer, settings, output_format="raw")
    simulator = Simulator(program.content, f"{settings.accelerator}, {settings.memory_mode}")
    for inputs, expected in runs:
        outputs = simulator.run(*inputs)
        if len(outputs) != len(expected):
            raise NpuMismatch(f"{len(expected)} outputs became {len(outputs)}")
        for index, (codes, wanted) in enumerate(zip(outputs, expected, strict=True)):
            got = codes.view(np.uint8 if wanted.dtype == bool else wanted.dtype)
            got = got.reshape(wanted.shape)
            if (wrong := np.argwhere(got != wanted)).shape[0]:
                at = tuple(wrong[0].tolist())
                raise NpuMismatch(
                    f"{settings.accelerator}, {settings.memory_mode}: result {index} has"
                    f" {len(wrong)} wrong codes of {got.size}. The first is {got[at]} at {at},"
                    f" where the reference model gives {wanted[at]}."
                )


def run_everywhere(compiled, *inputs):
    """The reference model's codes, as a list. On an Ethos-U target, the NPU must give them too."""
    outputs = reference_codes(compiled, inputs)
    assert_same_on_npu(compiled, [(inputs, outputs)])
    return outputs


def reference_codes(compiled, inputs):
    outputs = compiled.run_codes(*inputs)
    return [outputs] if isinstance(outputs, np.ndarray) else list(outputs)
