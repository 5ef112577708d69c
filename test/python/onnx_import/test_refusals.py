"""Each fault of a file or an option has a clear error."""

import sys

import numpy as np
import onnx
import pytest

import tosa_rescale
from support.onnx_models import parse_model, run_program
from tosa_rescale import CompileError, Error, InputError, load_onnx

SHAPES = {"image:0": (1, 8, 8, 3)}
DETECTOR = """g (float[1, 6, 4] x, int64[1] most) => (int64[n, 3] kept, float[] order) {
    boxes = Sigmoid (x)
    scores = Transpose <perm = [0, 2, 1]> (boxes)
    kept = NonMaxSuppression (boxes, scores, most)
    found = NonZero (kept)
    order = com.microsoft.Mystery (x)
    unused = Det (x)
}"""


def test_all_unsupported_ops_are_listed_at_once():
    with pytest.raises(CompileError, match="`--outputs boxes scores`") as caught:
        load_onnx(parse_model(DETECTOR), outputs=["found", "order"])
    assert [(x.op, x.kind) for x in caught.value.diagnostics] == [
        (f"/block/{name}", "unsupported")
        for name in ("NonMaxSuppression_2", "NonZero_3", "Mystery_4")
    ]


def test_a_cut_drops_what_follows_and_the_inputs_that_only_that_reads():
    program = load_onnx(parse_model(DETECTOR), outputs=["scores", "boxes"])
    scores, boxes = run_program(program, np.zeros((1, 6, 4), np.float32))
    assert (scores.shape, boxes.shape) == ((1, 4, 6), (1, 6, 4))
    with pytest.raises(
        InputError, match="no node computes a tensor 'score': did you mean 'scores'"
    ):
        load_onnx(parse_model(DETECTOR), outputs=["score"])


def test_any_op_on_constants_is_folded():
    text = "g (float[3] x) => (float[] y) { at = NonZero (mask)  y = Gather (x, at) }"
    program = load_onnx(parse_model(text, mask=[1, 0, 1]))
    assert run_program(program, np.float32([5, 6, 7]))[0].tolist() == [[5, 7]]


def test_dynamic_quantization():
    text = """g (float[1, 2] x) => (int32[1, 2] y) {
        codes, scale, zero = DynamicQuantizeLinear (x)
        y = MatMulInteger (codes, w, zero)
    }"""
    with pytest.raises(CompileError, match="dynamic quantization computes scales at run time"):
        tosa_rescale.compile(parse_model(text, w=np.ones((2, 2), np.int8)))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({}, r"'image:0' has the open shape \(batch, 8, 8, 3\).*--shape image:0=1,8,8,3"),
        ({"image": (1, 8, 8, 3)}, "the inputs are image:0"),
        ({"image:0": (1, 3, 8, 8)}, r"which \(1, 3, 8, 8\) does not fit"),
        ({"image:0": (0, 8, 8, 3)}, "must be positive"),
    ],
)
def test_bad_shapes(make_network, shapes, message):
    with pytest.raises(InputError, match=message):
        load_onnx(make_network(), shapes=shapes)


def test_a_named_size_is_fixed_in_every_input():
    model = parse_model("g (float[n, 2] a, float[n, 1] b) => (float[] y) { y = Add (a, b) }")
    program = load_onnx(model, shapes={"b": (3, 1)})
    assert run_program(program, np.ones((3, 2)), np.ones((3, 1)))[0].shape == (3, 2)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = MatMul (x, x)", "MatMul_0: invalid MatMul"),
        ("y = Relu <slope = 1> (x)", "Relu_0: invalid Relu: Unrecognized attribute"),
        ("y = Relu (z)", "reads 'z', which no node before it computes"),
        ("y = Tile (x, huge)", "over 536,870,912 elements"),
        ("y = Expand (x, wide)", "over 536,870,912 elements"),
        ("s = Cast <to = 7> (x)  y = Reshape (x, s)", "its shape must be constant"),
    ],
)
def test_a_bad_node_is_named(nodes, message):
    text = f"g (float[1, 2] x) => (float[] y) {{ {nodes} }}"
    with pytest.raises(Error, match=message):
        load_onnx(parse_model(text, huge=[2**20, 2**20], wide=[2**40, 2]))


def test_a_damaged_file(make_network, tmp_path):
    path, content = tmp_path / "model.onnx", make_network().SerializeToString()
    for length in range(0, len(content), 41):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"model\.onnx: error: "):
            load_onnx(path, shapes=SHAPES)


@pytest.mark.parametrize(
    ("sound", "damaged", "message"),
    [(b"Clip_2", b"Clip\xff2", "not UTF-8"), (b"planes", b"plains", "cannot convert it")],
)
def test_a_damaged_name_in_an_old_opset(make_network, tmp_path, sound, damaged, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(make_network(11).SerializeToString().replace(sound, damaged, 1))
    with pytest.raises(InputError, match=message):
        load_onnx(path, shapes=SHAPES, outputs=["logits"])


@pytest.mark.parametrize("location", ["../weights.bin", "{folder}/weights.bin", "link", "missing"])
def test_external_data_outside_the_folder(make_network, tmp_path, location):
    model, path = make_network(), tmp_path / "inner" / "model.onnx"
    weight = model.graph.initializer[0]
    path.parent.mkdir()
    (tmp_path / "weights.bin").write_bytes(weight.raw_data)
    path.with_name("link").symlink_to(tmp_path / "weights.bin")
    onnx.external_data_helper.set_external_data(weight, location.format(folder=tmp_path))
    weight.ClearField("raw_data")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match=r"model\.onnx: error: .*'w1'.*within the model's folder"):
        load_onnx(path, shapes=SHAPES)
    with pytest.raises(InputError, match="pass the model's path"):
        load_onnx(model, shapes=SHAPES)


def test_a_download_caches_links_are_followed(make_network, images, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    options = {"save_as_external_data": True, "location": "data", "size_threshold": 0}
    onnx.save(make_network(), blobs / "model.onnx", **options)
    for name in ("model.onnx", "data"):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / name.encode().hex()))
    programs = (load_onnx(x, shapes=SHAPES) for x in (snapshot / "model.onnx", make_network()))
    np.testing.assert_equal(*(run_program(x, images[0]) for x in programs))


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "tosa_rescale.onnx")
    with pytest.raises(Error, match=r"\[onnx\] extra"):
        tosa_rescale.compile("model.onnx")
