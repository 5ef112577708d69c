"""`.pt2` files: whole, damaged, foreign, and with pickles inside."""

import json
import pickle
import zipfile

import pytest
import torch
from torch import nn
from torch._higher_order_ops.while_loop import while_loop

from frontend.programs import export, randint, randn, text_of
from tosa_rescale.errors import InputError
from tosa_rescale.frontend import import_program, load_program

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
    assert "ops that PyTorch does not define: mine.wiggle" in refusal(path)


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
