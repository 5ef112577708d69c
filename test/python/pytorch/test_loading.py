"""`.pt2` files: whole, damaged, foreign, and with pickles inside."""

import json
import pickle
import subprocess
import sys
import zipfile

import pytest
import torch
from torch import nn
from torch._higher_order_ops.while_loop import while_loop
from torch.utils._pytree import tree_leaves

import tosa_rescale
from frontend.programs import Call, export, randint, randn, text_of
from tosa_rescale.errors import InputError
from tosa_rescale.frontend import import_program, load_program
from tosa_rescale.pytorch.capture import capture
from tosa_rescale.pytorch.interpreter import execute
from tosa_rescale.sources import read_qdq

X, INDEX = randn(2, 4), randint(2, 3)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 300)
        self.register_buffer("shift", randn(300), persistent=False)

    def forward(self, x, index):
        y = self.linear(x) + self.shift + torch.tensor(0.5)
        picked = y.index_select(0, torch.ops.aten._to_copy(index, dtype=torch.int32))
        chosen = torch.cond(x.sum() > 0, torch.relu, torch.tanh, (picked,))
        steps = torch.zeros((), dtype=torch.int64), chosen
        return while_loop(lambda i, _: i < 2, lambda i, z: (i + 1, z * y[0]), steps)[1]


class CreatesFile:
    """Shows whether it was unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.fixture(scope="module")
def program():
    return export(Model(), X, INDEX)


@pytest.fixture
def path(program, tmp_path):
    path = tmp_path / "modèle.PT2"
    with path.open("wb") as file:
        torch.export.save(program, file)
    return path


def edit(path, suffix, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    (edited,) = (name for name in members if name.endswith(suffix))
    members[edited] = change(members[edited])
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def refusal(path):
    with pytest.raises(InputError) as raised:
        load_program(path)
    assert str(raised.value).startswith(f"{path}: error: ")
    return str(raised.value)


def test_loaded_program_imports_the_same_and_silently(program, path, capfd, recwarn):
    recwarn.clear()
    assert import_program(load_program(path)) == import_program(program)
    assert capfd.readouterr() == ("", "")
    assert not recwarn


def test_executorch_cast_needs_no_executorch(program, path):
    foreign = b"dim_order_ops._to_dim_order_copy.default"
    edit(path, "models/model.json", lambda graph: graph.replace(b"aten._to_copy.default", foreign))
    assert import_program(load_program(path)) == import_program(program)


@pytest.mark.parametrize(("fields", "name"), [(["logits"], "logits"), (None, "output_0")])
def test_result_class_need_not_be_imported(path, fields, name):
    def wrap_result(text):
        program = json.loads(text)
        signature = program["graph_module"]["module_call_graph"][0]["signature"]
        protocol, leaf = json.loads(signature["out_spec"])
        wrapper = {"type": "models.Output", "context": json.dumps(fields), "children_spec": [leaf]}
        signature["out_spec"] = json.dumps([protocol, wrapper])
        return json.dumps(program)

    edit(path, "models/model.json", wrap_result)
    assert f'tosa.name = "{name}"' in text_of(load_program(path))


def test_foreign_op_is_named(path):
    edit(path, "models/model.json", lambda graph: graph.replace(b"aten.tanh.", b"mine.wiggle."))
    assert "ops that are not known: mine.wiggle" in refusal(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[: len(data) // 2], "cut off"),
        (lambda data: b"func.func @main() {}", "not a .pt2 archive"),
        (lambda data: data.replace(randn(300).numpy().tobytes(), bytes(1200)), "damaged"),
    ],
)
def test_bad_file(path, change, cause):
    path.write_bytes(change(path.read_bytes()))
    assert cause in refusal(path)


def test_missing_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent.pt2")


def test_checkpoint_is_no_program(path):
    torch.save(Model().state_dict(), path)
    assert "torch.export.save" in refusal(path)


def test_broken_graph(path):
    edit(path, "models/model.json", lambda graph: graph[:100])
    assert "cannot load the program" in refusal(path)


def test_sample_inputs_are_not_unpickled(path, tmp_path):
    witness = tmp_path / "unpickled"
    edit(path, "sample_inputs/model.pt", lambda _: pickle.dumps(CreatesFile(witness)))
    load_program(path)
    assert not witness.exists()


@pytest.mark.parametrize("kind", ["weights", "constants"])
def test_pickled_payload_is_refused(path, kind):
    def mark_as_pickled(text):
        config = json.loads(text)
        next(iter(config["config"].values()))["use_pickle"] = True
        return json.dumps(config)

    edit(path, f"model_{kind}_config.json", mark_as_pickled)
    assert "is a pickled object" in refusal(path)


def edit_graph(path, change):
    def changed(text):
        program = json.loads(text)
        change(program["graph_module"])
        return json.dumps(program)

    edit(path, "models/model.json", changed)


def replace_text(path, old, new):
    """Everywhere in the graph and in the index of weights."""
    for member in ("models/model.json", "model_weights_config.json"):
        edit(path, member, lambda text: text.replace(old.encode(), json.dumps(new)[1:-1].encode()))


def test_an_expression_as_a_size_is_refused_and_not_run(path, tmp_path):
    witness = tmp_path / "evaluated"
    size = {"as_expr": {"expr_str": f"open({str(witness)!r}, 'w') and 2", "hint": {"as_int": 2}}}
    edit_graph(path, lambda x: x["graph"]["tensor_values"]["inputs_0"].update(sizes=[size, size]))
    assert "is not a symbolic size" in refusal(path)
    assert not witness.exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("inputs_0", "x=print()", "not a valid name"),
        ("true_graph_0", "a;b", "not a valid name"),
        ("function.linear.weight", 'a"),print("', "holds a quote"),
        ("function.linear.weight", "forward.__func__.x", "not the name of a weight"),
        ("torch.ops.aten.tanh.default", "torch.ops.aten.from_file.default", "aten.from_file"),
        ("torch.ops.aten.tanh.default", "torch.ops.aten.save.default", "not known: aten.save"),
        ("torch.ops.aten.tanh.default", "torch.load", "not known: torch.load"),
        ("torch.ops.aten.tanh.default", "_operator.call", "not known: _operator.call"),
    ],
)
def test_text_that_could_be_code_is_refused(path, old, new, cause):
    replace_text(path, old, new)
    assert cause in refusal(path)


def test_the_signature_imports_nothing(path):
    context = {"default_factory_module": "this", "default_factory_name": "s", "dict_context": ["a"]}
    leaf = {"type": None, "context": None, "children_spec": []}
    spec = {"type": "collections.defaultdict", "context": context, "children_spec": [leaf]}
    edit_graph(
        path,
        lambda x: x["module_call_graph"][0]["signature"].update(out_spec=json.dumps([1, spec])),
    )
    load_program(path)
    assert "this" not in sys.modules


def test_a_weight_that_is_shorter_than_its_shape(path):
    edit(path, "weights/weight_0", lambda data: data[:8])
    assert "too short for its shape" in refusal(path)


def test_compiling_a_file_generates_no_source(program, path, monkeypatch):
    expected = import_program(program)
    monkeypatch.delattr(torch.fx.Graph, "python_code")
    assert read_qdq(path).content == expected


def test_a_wrong_file_is_refused_without_torch(tmp_path):
    (tmp_path / "wrong.pt2").write_text("no archive")
    script = """if True:
        import sys, tosa_rescale
        try:
            tosa_rescale.compile("wrong.pt2")
        except tosa_rescale.InputError as error:
            print(error.place, error.kind, "torch" in sys.modules)"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "wrong.pt2 file False\n"


class Varied(nn.Module):
    """Has every kind of argument and result, and a size that depends on the batch."""

    def __init__(self):
        super().__init__()
        self.cell, self.norm = nn.GRU(4, 4, batch_first=True), nn.LayerNorm(4)

    def forward(self, x, *, gain=2, extra=None):
        with torch.no_grad():
            y = self.norm(self.cell(x)[0]).masked_fill(x > 3, -torch.inf).clamp(min=-9)
        top, where = y.max(-1)
        _, z = while_loop(
            lambda i, _: i < 2, lambda i, z: (i + 1, z * gain), (torch.tensor(0), top)
        )
        flat = y[:, torch.tensor([2, 0])].reshape(x.shape[0] * 2, -1).split(2, 1)[1]
        return {"flat": flat, "more": [z, where.to(torch.int32), None], "sum": extra["a"].sum(-1)}


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_loaded_float_program_runs_and_is_traced_like_the_original(tmp_path, is_dynamic):
    model, x = Varied().eval(), randn(2, 3, 4)
    kwargs = {"gain": 2, "extra": {"a": X}}
    batch = {0: torch.export.Dim.DYNAMIC} if is_dynamic else None
    shapes = {"x": batch, "gain": None, "extra": {"a": None}}
    torch.export.save(
        torch.export.export(model, (x,), kwargs, dynamic_shapes=shapes), tmp_path / "float.pt2"
    )
    x = randn(5, 3, 4) if is_dynamic else x
    loaded = load_program(tmp_path / "float.pt2")
    captured = capture(loaded, [{"x": x, **kwargs}])
    with torch.no_grad():
        found = execute(captured.module, captured.frames[0])
        torch.testing.assert_close(list(found), tree_leaves(model(x, **kwargs)))


def test_a_dynamic_shape_is_named(tmp_path):
    shapes = {"inputs": ({0: torch.export.Dim("batch")},)}
    program = torch.export.export(Call(torch.relu), (X,), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "dynamic.pt2")
    with pytest.raises(InputError, match=r"'inputs_0' has the dynamic shape \[s\d+, 4\]"):
        tosa_rescale.compile(tmp_path / "dynamic.pt2")
