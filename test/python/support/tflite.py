"""Builds small quantized TFLite models, and runs them on TFLite Micro's own kernels."""

import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

_ARENA_BYTES = 2**25


class Model:
    """Tensors are indices. Each random choice comes from `seed`."""

    def __init__(self, dtype, seed=0):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.buffers, self.codes, self.inputs = [schema.BufferT()], [], []

    def tensor(self, shape, scale=None, zero_point=None, dtype=None, axis=0):
        """With no zero point given, an int8 tensor gets a random one."""
        dtype = np.dtype(dtype or self.dtype)
        tensor = schema.TensorT(
            shape=list(shape),
            type=getattr(schema.TensorType, dtype.name.upper()),
            name=f"t{len(self.graph.tensors)}",
        )
        if scale is not None:
            if zero_point is None:
                zero_point = int(self.random.integers(-20, 20)) if dtype == np.int8 else 0
            scales = np.atleast_1d(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def spanning(self, shape, reach, dtype=None):
        """A tensor whose codes cover about -reach to reach."""
        steps = np.iinfo(dtype or self.dtype).max + 1
        return self.tensor(shape, reach * self.random.integers(64, 84) / 64 / steps, dtype=dtype)

    def exactly(self, shape, reach):
        """For a result whose gain Vela and the kernels would round differently."""
        return self.tensor(shape, reach / (np.iinfo(self.dtype).max + 1))

    def like(self, source, shape=None):
        quantization = self.graph.tensors[source].quantization
        return self.tensor(shape or self.shape(source), quantization.scale, *quantization.zeroPoint)

    def input(self, shape, reach=1.0, like=None):
        index = self.spanning(shape, reach) if like is None else self.like(like, shape)
        limits = np.iinfo(self.dtype)
        self.graph.inputs.append(index)
        self.inputs.append(self.random.integers(limits.min + 1, limits.max, shape, self.dtype))
        return index

    def constant(self, values, dtype=np.int32, scale=None, axis=0):
        values = np.asarray(values, dtype)
        index = self.tensor(values.shape, scale, 0, dtype, axis)
        self.graph.tensors[index].buffer = len(self.buffers)
        self.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        return index

    def shape(self, index):
        return self.graph.tensors[index].shape

    def scale(self, index):
        return np.array(self.graph.tensors[index].quantization.scale)

    def op(self, name, inputs, result, options=None, **fields):
        code = getattr(schema.BuiltinOperator, name)
        self.codes.append(schema.OperatorCodeT(min(code, 127), builtinCode=code))
        operator = schema.OperatorT(len(self.codes) - 1, list(inputs), [result])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")(**fields)
        self.graph.operators.append(operator)
        return result

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        model = schema.ModelT(3, self.codes, [self.graph], buffers=self.buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def run_on_kernels(content, inputs, output_count):
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_ARENA_BYTES)
    for index, codes in enumerate(inputs):
        interpreter.set_input(codes, index)
    interpreter.invoke()
    return [interpreter.get_output(index).copy() for index in range(output_count)]
