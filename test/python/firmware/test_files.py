"""Each file is read back as its runtime would read it, and run on the simulator."""

import math
import struct
import subprocess

import numpy as np
import pytest
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.TensorType import TensorType

from tosa_rescale import InputError, run_npu

# Writes what the header holds, each piece after its size, and exercises the header's functions.
DUMP = r"""
#include "9 lives.h"
#include "9 lives.h"
#include <stdio.h>

static uint8_t scratch[MODEL_9_LIVES_SCRATCH_SIZE], state[MODEL_9_LIVES_STATE_SIZE];

static void put(const void *data, size_t size) {
  uint64_t count = size;
  fwrite(&count, sizeof count, 1, stdout);
  fwrite(data, 1, size, stdout);
}

static void put_ports(const model_9_lives_port_t *ports, size_t count) {
  for (const model_9_lives_port_t *port = ports; port < ports + count; ++port) {
    uint64_t place[] = {port->offset, port->size / port->element_size, port->element_size};
    put(port->name, strlen(port->name));
    put(place, sizeof place);
    put(port->shape, port->rank * sizeof(int32_t));
    put(port->scales, port->num_scales * sizeof(float));
    put(port->zero_points, port->num_scales * sizeof(int32_t));
  }
}

int main(void) {
  uint64_t sizes[] = {MODEL_9_LIVES_SCRATCH_SIZE, MODEL_9_LIVES_FAST_SCRATCH_SIZE};
  if (((uintptr_t)model_9_lives_commands | (uintptr_t)model_9_lives_weights) % 16) return 1;
  if (MODEL_9_LIVES_INPUT_IN_1_GR_E_INDEX != 0 || MODEL_9_LIVES_INPUT_IN_1_GR_E_1_INDEX != 1)
    return 2;
  put(model_9_lives_commands, MODEL_9_LIVES_COMMANDS_SIZE);
  put(model_9_lives_weights, MODEL_9_LIVES_WEIGHTS_SIZE);
  put(sizes, sizeof sizes);
  put_ports(model_9_lives_inputs, MODEL_9_LIVES_NUM_INPUTS);
  put_ports(model_9_lives_outputs, MODEL_9_LIVES_NUM_OUTPUTS);
  model_9_lives_reset_state(state);
  model_9_lives_load_state(scratch, state);
  put(scratch, sizeof scratch);
  model_9_lives_load_test(scratch);
  put(scratch, sizeof scratch);
  if (fread(scratch, 1, sizeof scratch, stdin) == 0) return 0;
  model_9_lives_save_state(scratch, state);
  put(state, sizeof state);
  return model_9_lives_test_passed(scratch) ? 0 : 3;
}
"""
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]


def assert_same_bits(results, expected):
    assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]


def test_the_tflite_describes_its_ports(built, random_codes, tmp_path):
    compiled, firmware = built
    firmware.save(tmp_path / "model.TFLITE")
    content = (tmp_path / "model.TFLITE").read_bytes()
    model = Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    indices = (*graph.InputsAsNumpy(), *graph.OutputsAsNumpy())
    for index, port in zip(indices, (*compiled.inputs, *compiled.outputs), strict=True):
        tensor = graph.Tensors(index)
        assert (tensor.Name().decode(), tuple(tensor.ShapeAsNumpy())) == (port.name, port.shape)
        assert tensor.Type() == getattr(TensorType, port.dtype.name.upper())
        assert tensor.Quantization().ScaleAsNumpy().tolist() == [np.float32(port.scale)]
        assert tensor.Quantization().ZeroPointAsNumpy().tolist() == [port.zero_point]
    start = np.frombuffer(content, np.uint8).ctypes.data
    for index in graph.Operators(0).InputsAsNumpy()[:2]:
        data = model.Buffers(graph.Tensors(index).Buffer()).DataAsNumpy()
        assert (data.ctypes.data - start) % 16 == 0
    codes = random_codes(compiled.inputs)
    for result, expected in zip(run_npu(content, *codes), compiled.run_codes(*codes), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_the_delegate_in_the_pte_runs(built, random_codes, as_raw, tmp_path):
    compiled, firmware = built
    firmware.save(tmp_path / "model.pte")
    content = (tmp_path / "model.pte").read_bytes()
    assert content[4:8] == b"ET12"
    assert b"EthosUBackend" in content
    at, blocks = content.index(b"vela_bin_stream"), {}
    assert at % 16 == 0
    while "vela_end_stream" not in blocks:
        name, size = struct.unpack_from("<16sI", content, at)
        blocks[name.rstrip(b"\0").decode()] = content[at + 32 : at + 32 + size]
        at += 32 + size + -size % 16

    def ports(block):
        rows = np.frombuffer(block, "<i4", offset=4).reshape(-1, 9)
        assert struct.unpack_from("<i", block) == (len(rows),)
        return [(row[7], math.prod(row[:6]), row[6]) for row in rows]

    [scratch] = struct.unpack("<I", blocks["scratch_size"])
    memory = (blocks["cmd_data"], blocks["weight_data"], scratch, firmware.fast_scratch_bytes)
    program = as_raw(*memory, ports(blocks["inputs"]), ports(blocks["outputs"]))
    codes = random_codes(compiled.inputs)
    assert_same_bits(run_npu(program, *codes), compiled.run_codes(*codes))


@pytest.mark.parametrize("compiler", [["gcc", "-std=c99", "-xc"], ["g++", "-std=c++11", "-xc++"]])
def test_the_header_holds_a_program_that_passes_its_own_test(built, as_raw, tmp_path, compiler):
    compiled, firmware = built
    firmware.save(tmp_path / "9 lives.h")
    (tmp_path / "dump.c").write_text(DUMP)
    subprocess.run([*compiler, *WARNINGS, "dump.c", "-o", "dump"], cwd=tmp_path, check=True)

    def dump(scratch):
        process = subprocess.run([tmp_path / "dump"], input=scratch, capture_output=True)
        rest, pieces = process.stdout, []
        while rest:
            end = 8 + struct.unpack_from("<Q", rest)[0]
            pieces, rest = [*pieces, rest[8:end]], rest[end:]
        return process.returncode, pieces

    def read(scratch, place):
        return np.frombuffer(scratch, f"<i{place[2]}", place[1], place[0])

    status, (commands, weights, sizes, *described, at_start, at_test) = dump(b"")
    assert status == 0
    places = []
    for index, port in enumerate((*compiled.inputs, *compiled.outputs)):
        name, place, shape, scale, zero_point = described[5 * index : 5 * index + 5]
        assert (name.decode(), tuple(np.frombuffer(shape, "<i4"))) == (port.name, port.shape)
        assert (scale, zero_point) == (
            struct.pack("<f", port.scale),
            struct.pack("<i", port.zero_point),
        )
        places.append(struct.unpack("<3Q", place))
    assert_same_bits([read(at_start, places[1])], [compiled.state[0].initial])

    program = as_raw(commands, weights, *struct.unpack("<2Q", sizes), places[:2], places[2:])
    results = run_npu(program, *(read(at_test, place) for place in places[:2]))
    scratch = bytearray(at_test)
    for result, place in zip(results, places[2:], strict=True):
        read(scratch, place)[:] = result
    status, pieces = dump(scratch)
    assert (status, pieces[-1]) == (0, results[1].tobytes())
    read(scratch, places[3])[-1] ^= 1
    assert dump(scratch)[0] == 3


def test_another_suffix_is_refused(built, tmp_path):
    with pytest.raises(InputError, match=r"ends in \.tflite or \.pte or \.h"):
        built[1].save(tmp_path / "model.npz")
