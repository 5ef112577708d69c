"""ExecuTorch's side of the benchmark. This module runs in the peer's own environment."""

from pathlib import Path
from typing import Any

import torch
from executorch.backends.arm import quantizer as arm
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

# The profiles that ExecuTorch's EthosUCompileSpec derives for each NPU.
_PROFILES = {
    "tosa": "TOSA-1.0+INT+int16+int4+cf",
    "ethos-u55": "TOSA-1.0+INT+int16+int4+u55",
    "ethos-u85": "TOSA-1.0+INT+int16+int4+cf",
}


def _quantizer(name: str) -> Any:
    if name == "xnnpack":
        config = xnnpack.get_symmetric_quantization_config(is_per_channel=True)
        return xnnpack.XNNPACKQuantizer().set_global(config)
    configure = {
        "arm8": arm.get_symmetric_quantization_config,
        "arm16": arm.get_symmetric_a16w8_quantization_config,
    }[name]
    quantizer = arm.TOSAQuantizer(TosaCompileSpec(_PROFILES["tosa"]))
    quantizer.set_global(configure(is_per_channel=True))
    return quantizer


def quantize(
    program: ExportedProgram, calibration: list[tuple[torch.Tensor, ...]], quantizer: str
) -> ExportedProgram:
    observed = prepare_pt2e(program.module(check_guards=False), _quantizer(quantizer))
    for inputs in calibration:
        observed(*inputs)
    return torch.export.export(convert_pt2e(observed), calibration[0])


def compile_to_file(program: ExportedProgram, target: str, path: Path) -> None:
    """Writes the TOSA flatbuffer, and refuses a model that was not delegated in one piece."""
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[TOSAPartitioner(TosaCompileSpec(_PROFILES[target]))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    graph_module = edge.exported_program().graph_module
    partitions = get_lowered_backend_modules(graph_module)
    if len(partitions) != 1:
        raise RuntimeError(f"split into {len(partitions)} partitions")
    path.write_bytes(partitions[0].processed_bytes)
