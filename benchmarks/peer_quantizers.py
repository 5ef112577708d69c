"""Quantizes to int8 with a peer's defaults, and runs the result in the peer's own runtime.

It runs in the peers' environment, on the files that `photographs` leaves in the current folder.
"""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

Array = np.ndarray[Any, Any]
Model = Callable[[Array], Array]


def _onnx_model(calibration: Array) -> str:
    """Writes float.onnx, and returns the name of its input."""
    example = (torch.tensor(calibration[0]),)
    exported = torch.onnx.export(torch.export.load("float.pt2"), example, verbose=False)
    assert exported is not None
    exported.save("float.onnx")
    return str(exported.model.graph.inputs[0].name)


def _onnx_session(name: str) -> Model:
    import onnxruntime

    session = onnxruntime.InferenceSession("quantized.onnx")
    return lambda image: np.asarray(session.run(None, {name: image})[0])


def _onnxruntime(calibration: Array) -> Model:
    from onnxruntime.quantization import quantize_static

    name = _onnx_model(calibration)
    samples = ({name: image} for image in calibration)

    class Reader:
        def get_next(self) -> dict[str, Array] | None:
            return next(samples, None)

    quantize_static("float.onnx", "quantized.onnx", Reader(), per_channel=True)
    return _onnx_session(name)


def _nncf(calibration: Array) -> Model:
    import nncf
    import onnx

    name = _onnx_model(calibration)
    model = onnx.load("float.onnx")
    has_attention = any(node.op_type == "Softmax" for node in model.graph.node)
    quantized = nncf.quantize(
        model,
        nncf.Dataset([{name: image} for image in calibration]),
        subset_size=len(calibration),
        model_type=nncf.ModelType.TRANSFORMER if has_attention else None,
    )
    onnx.save(quantized, "quantized.onnx")
    return _onnx_session(name)


def _litert(calibration: Array) -> Model:
    import litert_torch
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    module = torch.export.load("float.pt2").module(check_guards=False)
    module.training = False
    litert_torch.convert(module, (torch.tensor(calibration[0]),)).export("float.tflite")
    [(signature, ports)] = Interpreter("float.tflite").get_signature_list().items()
    tool = quantizer.Quantizer("float.tflite", recipe.static_wi8_ai8())
    samples = {signature: [{ports["inputs"][0]: image} for image in calibration]}
    tool.quantize(tool.calibrate(samples, num_threads=1)).export_model("quantized.tflite")
    interpreter = Interpreter("quantized.tflite")
    interpreter.allocate_tensors()
    [taken], [given] = interpreter.get_input_details(), interpreter.get_output_details()

    def run(image: Array) -> Array:
        scale, zero_point = taken["quantization"]
        codes = np.clip(np.round(image / scale) + zero_point, -128, 127).astype(np.int8)
        interpreter.set_tensor(taken["index"], codes)
        interpreter.invoke()
        scale, zero_point = given["quantization"]
        return np.asarray((interpreter.get_tensor(given["index"]) - float(zero_point)) * scale)

    return run


def main(peer: str) -> None:
    quantize = {"onnxruntime": _onnxruntime, "nncf": _nncf, "litert": _litert}[peer]
    model = quantize(np.load("calibration.npy"))
    np.save("logits.npy", np.concatenate([model(image) for image in np.load("unseen.npy")]))


if __name__ == "__main__":
    main(sys.argv[1])
