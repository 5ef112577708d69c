"""`tosa-rescale build`."""

from argparse import Namespace
from dataclasses import replace

import numpy as np

from ..api import compile
from ..arm.vela_settings import choose_settings
from ..compiled import Compiled
from ..errors import InputError
from ..firmware import Firmware
from ..options import family_of
from ..ports import Array
from ..samples import Input, load_recordings
from ..sources import Source, is_pytorch, read_program
from ..tables import format_table, port_table, state_table
from .models import model_at, quantize_model
from .output import check_output, ports_json, print_json

_IMAGE_RANK = 4


def build(arguments: Namespace) -> int:
    for path in arguments.output:
        check_output(path, arguments)
    system = {x: getattr(arguments, x) for x in ("system_config", "memory_mode", "config")}
    choose_settings(arguments.accelerator, **system)  # Refuses before the quantizer's minutes.
    target = family_of(arguments.accelerator)
    compiled = compile(_quantized(arguments, target), target, io_layout=arguments.io_layout)
    compiled = replace(compiled, name=arguments.input)
    samples = [_first_sample(compiled, arguments)] if arguments.calibration else None
    firmware = compiled.build(
        arguments.accelerator, **system, samples=samples, timeout=arguments.timeout
    )
    for path in arguments.output:
        firmware.save(path)
    if arguments.json:
        _print_as_json(firmware, arguments.output)
    else:
        _print_as_text(firmware, arguments.output)
    return 0


def _quantized(arguments: Namespace, target: str) -> Source:
    if not is_pytorch(arguments.input):
        return str(arguments.input)
    program = read_program(model_at(arguments.input, arguments), traceable=False)
    from ..pytorch.graphs import walk
    from ..pytorch.quantization import is_cast

    if any(map(is_cast, walk(program.graph_module))):
        return program
    if not arguments.calibration:
        raise InputError("the model is not quantized: give --calibration with typical inputs")
    return quantize_model(program, arguments, target)


def _first_sample(compiled: Compiled, arguments: Namespace) -> tuple[Array, ...]:
    """Of the calibration data, which has the model's own layout."""
    inputs, is_moved = [], []
    for port in compiled.inputs:
        is_moved.append(arguments.io_layout == "nhwc" and len(port.shape) == _IMAGE_RANK)
        shape = (port.shape[0], port.shape[-1], *port.shape[1:-1]) if is_moved[-1] else port.shape
        inputs.append(Input(port.name, shape, optional=port not in compiled.frame_inputs))
    row = load_recordings(arguments.calibration, inputs)[0][0]
    whole = (np.resize(array, port.shape) for array, port in zip(row, inputs, strict=True))
    return tuple(
        np.moveaxis(array, 1, -1) if moved else array
        for array, port, moved in zip(whole, inputs, is_moved, strict=True)
        if not port.optional
    )


def _print_as_json(firmware: Firmware, files: list[str]) -> None:
    keys = ["accelerator", "system_config", "memory_mode", "cycles", "sram_bytes", "flash_bytes"]
    keys += ["scratch_bytes", "fast_scratch_bytes"]
    print_json({"files": files, **{x: getattr(firmware, x) for x in keys}, **ports_json(firmware)})


def _print_as_text(firmware: Firmware, files: list[str]) -> None:
    system = f"{firmware.system_config}, {firmware.memory_mode}"
    print(f"Wrote {', '.join(files)} for {firmware.accelerator} ({system})")
    print(format_table(*port_table(firmware.inputs, firmware.outputs)))
    if firmware.state:
        print(format_table(*state_table(firmware.state)))
    print(f"cycles: {firmware.cycles:,}, by Vela's estimate")
    print(f"SRAM:   {firmware.sram_bytes:,} bytes")
    if firmware.has_scratch_outside_sram:
        print(f"DRAM:   {firmware.scratch_bytes:,} bytes of scratch")
    print(f"flash:  {firmware.flash_bytes:,} bytes")
    print(f"The simulated NPU gave the reference model's codes on {len(firmware.probes)} inputs.")
