"""Trains a CNN with 4-bit weights through torchao's quantization-aware training, and compiles it.

Usage: python examples/qat.py [OUTPUT.tosa]
"""

import sys
from pathlib import Path
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torchao.quantization import pt2e
from torchao.quantization.pt2e import quantizer
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

import tosa_rescale

EPOCHS, BATCH, WEIGHT_LIMIT = 6, 64, 7

aten = torch.ops.aten
LAYERS = (aten.conv2d.default, aten.linear.default)
# No quantize goes before these when they follow a layer: it does their work.
FUSED = (aten.batch_norm.default, aten.relu.default)

ACTIVATIONS = quantizer.QuantizationSpec(
    torch.int8,
    pt2e.FakeQuantize.with_args(observer=pt2e.MovingAverageMinMaxObserver),
    quant_min=-128,
    quant_max=127,
    qscheme=torch.per_tensor_affine,
)
WEIGHTS = quantizer.QuantizationSpec(
    torch.int8,
    pt2e.FakeQuantize.with_args(observer=pt2e.MovingAveragePerChannelMinMaxObserver),
    quant_min=-WEIGHT_LIMIT,
    quant_max=WEIGHT_LIMIT,
    qscheme=torch.per_channel_symmetric,
    ch_axis=0,
)


class LayerQuantizer(quantizer.Quantizer):  # type: ignore[misc]
    """Quantizes each layer's operand, weights and result. The compiler needs no more."""

    def annotate(self, model: GraphModule) -> GraphModule:
        for layer in (node for node in model.graph.nodes if node.target in LAYERS):
            last = layer
            while len(last.users) == 1 and next(iter(last.users)).target in FUSED:
                [last] = last.users
            annotation(layer).input_qspec_map = {layer.args[0]: ACTIVATIONS, layer.args[1]: WEIGHTS}
            annotation(last).output_qspec = ACTIVATIONS
        return model

    def validate(self, model: GraphModule) -> None:
        """torchao asks for this method. `compile` does the checking."""


def annotation(node: Node) -> Any:
    empty = quantizer.QuantizationAnnotation(_annotated=True)
    return node.meta.setdefault("quantization_annotation", empty)


def train(model: nn.Module, images: Tensor, labels: Tensor, rate: float) -> None:
    optimizer = torch.optim.Adam(model.parameters(), lr=rate)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(images)), BATCH)[:-1]:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            torch.autograd.backward(loss)
            optimizer.step()


def main(output: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels, is_test = torch.tensor(digits.target), torch.arange(len(images)) % 9 == 0
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, 10)),
    )
    train(model, images[~is_test], labels[~is_test], rate=3e-3)

    # Exported in training mode, with a batch that may later be 1.
    any_batch = ({0: torch.export.Dim.DYNAMIC},)
    graph = torch.export.export(model, (images[:BATCH],), dynamic_shapes=any_batch)
    prepared = prepare_qat_pt2e(graph.module(check_guards=False), LayerQuantizer())
    train(prepared, images[~is_test], labels[~is_test], rate=5e-4)
    converted = pt2e.move_exported_model_to_eval(convert_pt2e(prepared))

    compiled = tosa_rescale.compile(torch.export.export(converted, (images[:1],)), "ethos-u55")
    output.parent.mkdir(parents=True, exist_ok=True)
    compiled.save(output)
    in_integers = torch.cat([torch.tensor(x) for x in compiled.run_many(images[is_test])])
    results = {"float": model.eval()(images[is_test]), "integer": in_integers}
    for name, logits in results.items():
        print(f"{name} accuracy: {(logits.argmax(1) == labels[is_test]).float().mean():.1%}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/qat.tosa"))
