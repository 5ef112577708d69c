"""ExecuTorch's side of the benchmark. This module runs in the peer's own environment."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import tosa_reference_model
from executorch.backends.arm import quantizer as arm
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_backend_modules
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

load = torch.export.load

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


class _OnReferenceModel(Interpreter):
    """Runs a lowered program, with its delegate on the TOSA reference model."""

    def run_node(self, n: Node) -> Any:
        if n.target is not torch.ops.higher_order.executorch_call_delegate:
            return super().run_node(n)
        delegate, *inputs = self.fetch_args_kwargs_from_env(n)[0]
        arrays = [tensor.contiguous().numpy() for tensor in inputs]
        outputs, status = tosa_reference_model.run(delegate.processed_bytes, arrays)
        if status != tosa_reference_model.GraphStatus.TOSA_VALID:
            raise RuntimeError(f"the reference model says {status}")
        pairs = zip(outputs, n.meta["val"], strict=True)
        return [torch.tensor(array, dtype=like.dtype).view(like.shape) for array, like in pairs]


def compile_to_file(program: ExportedProgram, target: str, path: Path) -> Callable[..., Any]:
    """Writes the flatbuffer of a model that is delegated in one piece, and returns its runner."""
    edge = to_edge_transform_and_lower(
        program,
        partitioner=[TOSAPartitioner(TosaCompileSpec(_PROFILES[target]))],
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    ).exported_program()
    partitions = get_lowered_backend_modules(edge.graph_module)
    if len(partitions) != 1:
        raise RuntimeError(f"split into {len(partitions)} partitions")
    path.write_bytes(partitions[0].processed_bytes)
    return lambda *inputs: _OnReferenceModel(edge.module(check_guards=False)).run(*inputs)
