"""Image classifiers as plain modules, laid out so that timm's checkpoints load into them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

Activation = Callable[[Tensor], Tensor]


def _relu6(x: Tensor) -> Tensor:
    """Spelt as nn.ReLU6 does it: Arm's quantizer does not recognize aten.relu6."""
    return functional.hardtanh(x, 0.0, 6.0)


def _conv(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = _conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.extend([_conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs)])

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(y + self.downsample(x))


class ResNet18(nn.Module):
    def __init__(self, width: int = 64, classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1 = _conv(3, width, 7, 2), nn.BatchNorm2d(width)
        self.layer1 = self._stage(width, width, 1)
        self.layer2 = self._stage(width, 2 * width, 2)
        self.layer3 = self._stage(2 * width, 4 * width, 2)
        self.layer4 = self._stage(4 * width, 8 * width, 2)
        self.fc = nn.Linear(8 * width, classes)

    @staticmethod
    def _stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
        return nn.Sequential(BasicBlock(inputs, outputs, stride), BasicBlock(outputs, outputs, 1))

    def forward(self, image: Tensor) -> Tensor:
        x = functional.max_pool2d(torch.relu(self.bn1(self.conv1(image))), 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        logits: Tensor = self.fc(functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


class SqueezeExcite(nn.Module):
    def __init__(
        self,
        channels: int,
        squeezed: int,
        activation: Activation = torch.relu,
        gate: Activation = functional.hardsigmoid,
    ) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(channels, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, channels, 1)
        self.activation, self.gate = activation, gate

    def forward(self, x: Tensor) -> Tensor:
        squeezed = self.activation(self.conv_reduce(x.mean((2, 3), keepdim=True)))
        return x * self.gate(self.conv_expand(squeezed))


class Bottleneck(NamedTuple):
    """One row of a MobileNet's table. `squeezed` is 0 where there is no squeeze-excite."""

    expanded: int
    outputs: int
    kernel: int = 3
    stride: int = 1
    squeezed: int = 0
    activation: Activation = _relu6


def _squeeze_excite(row: Bottleneck) -> nn.Module:
    return SqueezeExcite(row.expanded, row.squeezed) if row.squeezed else nn.Identity()


class SeparableBlock(nn.Module):
    def __init__(self, row: Bottleneck) -> None:
        super().__init__()
        self.conv_dw = _conv(row.expanded, row.expanded, row.kernel, row.stride, row.expanded)
        self.bn1, self.se = nn.BatchNorm2d(row.expanded), _squeeze_excite(row)
        self.conv_pw, self.bn2 = _conv(row.expanded, row.outputs, 1), nn.BatchNorm2d(row.outputs)
        self.activation = row.activation

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.bn2(self.conv_pw(self.se(self.activation(self.bn1(self.conv_dw(x))))))
        return y


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, row: Bottleneck) -> None:
        super().__init__()
        self.conv_pw, self.bn1 = _conv(inputs, row.expanded, 1), nn.BatchNorm2d(row.expanded)
        self.conv_dw = _conv(row.expanded, row.expanded, row.kernel, row.stride, row.expanded)
        self.bn2, self.se = nn.BatchNorm2d(row.expanded), _squeeze_excite(row)
        self.conv_pwl, self.bn3 = _conv(row.expanded, row.outputs, 1), nn.BatchNorm2d(row.outputs)
        self.activation = row.activation
        self.has_skip = row.stride == 1 and inputs == row.outputs

    def forward(self, x: Tensor) -> Tensor:
        y = self.activation(self.bn1(self.conv_pw(x)))
        y = self.se(self.activation(self.bn2(self.conv_dw(y))))
        projected: Tensor = self.bn3(self.conv_pwl(y))
        return x + projected if self.has_skip else projected


class PointwiseBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv, self.bn1 = _conv(inputs, outputs, 1), nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return functional.hardswish(self.bn1(self.conv(x)))


Stages = Sequence[Sequence[Bottleneck]]


def _blocks(stages: Stages) -> nn.Sequential:
    first = stages[0][0]
    blocks, channels = nn.Sequential(nn.Sequential(SeparableBlock(first))), first.outputs
    for rows in stages[1:]:
        stage = nn.Sequential()
        for row in rows:
            stage.append(InvertedResidual(channels, row))
            channels = row.outputs
        blocks.append(stage)
    return blocks


MOBILENET_V2: Stages = (
    [Bottleneck(32, 16)],
    [Bottleneck(96, 24, stride=2), Bottleneck(144, 24)],
    [Bottleneck(144, 32, stride=2), *2 * [Bottleneck(192, 32)]],
    [Bottleneck(192, 64, stride=2), *3 * [Bottleneck(384, 64)]],
    [Bottleneck(384, 96), *2 * [Bottleneck(576, 96)]],
    [Bottleneck(576, 160, stride=2), *2 * [Bottleneck(960, 160)]],
    [Bottleneck(960, 320)],
)


class MobileNetV2(nn.Module):
    def __init__(self, stages: Stages = MOBILENET_V2, head: int = 1280, classes: int = 1000):
        super().__init__()
        stem = stages[0][0].expanded
        self.conv_stem, self.bn1 = _conv(3, stem, 3, 2), nn.BatchNorm2d(stem)
        self.blocks = _blocks(stages)
        self.conv_head, self.bn2 = _conv(stages[-1][-1].outputs, head, 1), nn.BatchNorm2d(head)
        self.classifier = nn.Linear(head, classes)

    def forward(self, image: Tensor) -> Tensor:
        x = self.blocks(_relu6(self.bn1(self.conv_stem(image))))
        x = _relu6(self.bn2(self.conv_head(x)))
        logits: Tensor = self.classifier(functional.adaptive_avg_pool2d(x, 1).flatten(1))
        return logits


def _hard(expanded: int, outputs: int, stride: int, squeezed: int) -> Bottleneck:
    return Bottleneck(expanded, outputs, 5, stride, squeezed, functional.hardswish)


MOBILENET_V3_SMALL: Stages = (
    [Bottleneck(16, 16, 3, 2, 8, torch.relu)],
    [Bottleneck(72, 24, 3, 2, 0, torch.relu), Bottleneck(88, 24, 3, 1, 0, torch.relu)],
    [_hard(96, 40, 2, 24), _hard(240, 40, 1, 64), _hard(240, 40, 1, 64)],
    [_hard(120, 48, 1, 32), _hard(144, 48, 1, 40)],
    [_hard(288, 96, 2, 72), _hard(576, 96, 1, 144), _hard(576, 96, 1, 144)],
)


class MobileNetV3(nn.Module):
    def __init__(self, stages: Stages = MOBILENET_V3_SMALL, head: int = 1024, classes: int = 1000):
        super().__init__()
        stem, last = stages[0][0].expanded, stages[-1][-1].outputs
        self.conv_stem, self.bn1 = _conv(3, stem, 3, 2), nn.BatchNorm2d(stem)
        self.blocks = _blocks(stages).append(nn.Sequential(PointwiseBlock(last, 6 * last)))
        self.conv_head = nn.Conv2d(6 * last, head, 1)
        self.classifier = nn.Linear(head, classes)

    def forward(self, image: Tensor) -> Tensor:
        x = self.blocks(functional.hardswish(self.bn1(self.conv_stem(image))))
        x = functional.hardswish(self.conv_head(functional.adaptive_avg_pool2d(x, 1)))
        logits: Tensor = self.classifier(x.flatten(1))
        return logits


def efficientnet_block(channels: int = 40) -> nn.Module:
    """An inverted residual with SiLU and a sigmoid gate."""
    block = InvertedResidual(
        channels, Bottleneck(6 * channels, channels, 5, activation=functional.silu)
    )
    block.se = SqueezeExcite(6 * channels, channels // 4, functional.silu, torch.sigmoid)
    return block


def keyword_spotter(channels: int = 64, words: int = 12) -> nn.Module:
    """A depthwise-separable CNN over 49 frames of 10 cepstral coefficients."""
    layers = nn.Sequential(nn.Conv2d(1, channels, (10, 4), 2, (5, 1)), nn.BatchNorm2d(channels))
    for _ in range(4):
        row = Bottleneck(channels, channels, activation=torch.relu)
        layers.extend([nn.ReLU(), SeparableBlock(row)])
    return layers.extend(
        [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, words)]
    )
