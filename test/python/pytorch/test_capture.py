"""State as models really keep it, and data as users really hold it."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tosa_rescale
from tosa_rescale import InputError
from tosa_rescale.pytorch.capture import capture
from tosa_rescale.pytorch.interpreter import execute
from tosa_rescale.pytorch.state import closed_loop

FRAMES = list(torch.arange(1.0, 5).view(4, 1, 1))


def streamed(captured):
    runs = closed_loop(
        lambda x: execute(captured.module, x), captured.recordings[0], captured.state
    )
    return [outputs[0].item() for outputs in runs]


class Delay(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("older", torch.zeros(1, 1))
        self.register_buffer("newer", torch.zeros(1, 1))

    def forward(self, x):
        result, self.older, self.newer = self.older, self.newer, x
        return result


def test_a_buffer_that_an_inner_module_assigns_is_state():
    model = nn.Sequential(Delay())
    captured = capture(model, FRAMES)
    assert [feedback.name for feedback in captured.state] == ["0.older", "0.newer"]
    assert streamed(captured) == [0, 0, 1, 2]
    assert not model[0].newer.any()


class Total(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.total = step, torch.zeros(1, 1)

    def forward(self, x):
        return self.step(self, x)


def test_a_plain_tensor_that_is_written_in_place_is_state():
    assert streamed(capture(Total(lambda m, x: m.total.add_(x) * 2), FRAMES)) == [2, 6, 12, 20]


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_a_plain_tensor_that_is_assigned_is_refused_only_if_it_is_read():
    def accumulate(model, x):
        model.total = model.total + x
        return model.total

    def remember(model, x):
        model.total = x * 2
        return model.total

    with pytest.raises(InputError, match=r"assigns '0\.total'.*register_buffer"):
        capture(nn.Sequential(Total(accumulate)), FRAMES)
    assert capture(Total(remember), FRAMES).state == ()


def test_hugging_faces_static_cache(tmp_path):
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    torch.manual_seed(0)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_hidden_layers": 1}
    sizes = {"vocab_size": 16, "hidden_size": 8, "intermediate_size": 8, "initializer_range": 0.3}
    llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(**heads, **sizes)).eval()
    llama.generation_config.cache_implementation = "static"
    model = TorchExportableModuleWithStaticCache(llama, batch_size=1, max_cache_len=6)
    texts = torch.randint(16, (8, 1, 6))
    recordings = [
        [{"input_ids": text[:, [i]], "cache_position": torch.tensor([i])} for i in range(6)]
        for text in texts
    ]
    torch.export.save(torch.export.export(model, (), recordings[0][0]), tmp_path / "float.pt2")
    program = tosa_rescale.quantize(tmp_path / "float.pt2", recordings, "int16", verbose=False)
    compiled = tosa_rescale.compile(program, "ethos-u85")
    assert [state.name for state in compiled.state] == ["key_cache_0", "value_cache_0"]
    logits = np.concatenate(list(compiled.stream(recordings[1])), 1)
    np.testing.assert_allclose(logits, llama(texts[1]).logits.detach(), atol=0.1)


def images_model():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Softmax(dim=1))


IMAGES = torch.linspace(-1, 1, 100).view(4, 1, 5, 5)


@pytest.mark.parametrize(
    "data",
    [
        IMAGES,
        IMAGES[:, None],
        IMAGES.numpy().astype(">f8"),
        TensorDataset(IMAGES, torch.zeros(4)),
        DataLoader(TensorDataset(IMAGES, torch.zeros(4))),
        [(image[None], 7) for image in IMAGES],
    ],
    ids=["concatenated", "stacked", "big-endian", "dataset", "loader", "labelled"],
)
def test_each_form_gives_the_same_samples_with_a_batch_of_one(data):
    frames = capture(images_model(), data).frames
    assert torch.equal(torch.stack([image for [image] in frames]), IMAGES[:, None])


def test_a_second_value_that_may_be_no_label_is_named():
    with pytest.raises(InputError, match="has 2 values, so leave any labels out"):
        capture(images_model(), [(IMAGES, torch.zeros(4))])


SCRIPT = """
import torch, tosa_rescale
class Model(torch.nn.Linear):
    def forward(self, x):
        return torch.cond(x.sum() > 0, torch.relu, torch.tanh, (super().forward(x),))
torch.manual_seed(0)
program = tosa_rescale.quantize(Model(4, 4), torch.randn(16, 4), "int8", verbose=False)
torch.export.save(program, "model.pt2")
for name in ("model.tosa", "model.mlir", "model.mlirbc"):
    tosa_rescale.compile("model.pt2").save(name)
"""


def test_outputs_do_not_depend_on_the_folder(tmp_path):
    folders = [tmp_path / "first", tmp_path / "torch" / "second"]
    for folder in folders:
        folder.mkdir(parents=True)
        (folder / "build.py").write_text(SCRIPT)
        subprocess.run([sys.executable, folder / "build.py"], cwd=folder, check=True)
    for name in ("model.pt2", "model.tosa", "model.mlir", "model.mlirbc"):
        first, second = ((folder / name).read_bytes() for folder in folders)
        assert first == second, name
        assert str(tmp_path).encode() not in first
        assert b"site-packages" not in first
    # PyTorch's own loader needs the quantize ops, which this import defines.
    load = "import torch, tosa_rescale.frontend; torch.export.load('model.pt2').module()"
    subprocess.run([sys.executable, "-c", load], cwd=folders[0], check=True)
