"""`compile` and `run_pipeline`."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, overload

from .compiled import Compiled
from .errors import CompileError, Diagnostic, InputError
from .native import Module, diagnostics_as, parse
from .options import IO_LAYOUTS, TARGETS, require_choice
from .ports import Port, State
from .sources import Source, is_instance_of, is_pytorch, module_bytecode, read_qdq, source_name

if TYPE_CHECKING:
    from torch_mlir import ir


def compile(source: Source, target: str = "tosa", *, io_layout: str = "source") -> Compiled:
    """Compiles a quantized model to integer-only TOSA, and leaves `source` unchanged.

    `source` is an `ExportedProgram`, a `torch_mlir.ir.Module` of QDQ TOSA, or the path of a
    `.pt2`, `.mlir` or `.mlirbc` file. With `io_layout="nhwc"`, images are channels-last.
    """
    check_options(target, io_layout)
    name = source_name(source)
    content, state = read_qdq(source)
    module = parse(content, name)
    return lower(module, name, target, io_layout, float_results=is_pytorch(source), state=state)


def check_options(target: str, io_layout: str = "source") -> None:
    """Both go into a pass pipeline, where other text could name other passes."""
    require_choice("target", target, TARGETS)
    require_choice("io_layout", io_layout, IO_LAYOUTS)


def lower(
    module: Module,
    name: str,
    target: str,
    io_layout: str = "source",
    *,
    float_results: bool = False,
    state: Sequence[State] = (),
) -> Compiled:
    """Lowers QDQ TOSA in place.

    With `float_results`, a result that the quantizer left in float becomes an int16 port.
    """
    check_options(target, io_layout)
    channels_last = io_layout == "nhwc"
    options = f"target={target}" + (" io-layout=nhwc" if channels_last else "")
    with diagnostics_as():
        if float_results:
            module.run("quantize-ports{partial=true}")
        ports = json.loads(module.ports(channels_last=channels_last))
        module.run(f"lower-to-integer-tosa{{{options}}}")
    inputs, outputs = (tuple(map(Port.from_json, ports[side])) for side in ("inputs", "outputs"))
    coded = tuple(_in_codes(x, inputs[x.input], outputs[x.output], channels_last) for x in state)
    return Compiled(name, target, inputs, outputs, module.bytecode(), coded)


def _in_codes(state: State, input: Port, output: Port, channels_last: bool) -> State:
    """The state with its first value as the input port takes it."""
    if any(getattr(input, x) != getattr(output, x) for x in ("dtype", "scale", "zero_point")):
        cause = f"state {state.name!r} is written in another quantization than it is read in"
        raise CompileError.of(Diagnostic(cause, kind="invalid"))
    values = state.initial
    if channels_last and values.ndim == 4:
        values = values.transpose(0, 2, 3, 1)
    codes = input.quantize(values) if values.dtype.kind == "f" else input.checked_codes(values)
    return replace(state, initial=codes)


@overload
def run_pipeline(module: str, pipeline: str) -> str: ...
@overload
def run_pipeline(module: "ir.Module", pipeline: str) -> "ir.Module": ...
def run_pipeline(module: "str | ir.Module", pipeline: str) -> "str | ir.Module":
    """Runs any pass pipeline of `tosa-rescale-opt` in process, such as "insert-rescales".

    Text gives text. An `ir.Module` gives a new one in the same context.
    """
    if isinstance(module, str):
        return _transformed(module.encode(), pipeline).text()
    if not is_instance_of(module, "torch_mlir.ir", "Module"):
        raise InputError(
            f"expected MLIR text or a torch_mlir.ir.Module, not {type(module).__name__}"
        )
    result = _transformed(module_bytecode(module), pipeline)
    return type(module).parse(result.bytecode(), context=module.context)


def _transformed(content: bytes, pipeline: str) -> Module:
    module = parse(content, "<module>")
    with diagnostics_as():
        module.run(pipeline)
    return module
