"""Trains a small residual CNN on scikit-learn's digits, and builds it for an Ethos-U55.

Usage: python examples/digits.py [OUTPUT.tflite]
"""

import sys
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

import tosa_rescale

CHANNELS, EPOCHS, BATCH = 16, 8, 64


def convolution(inputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, CHANNELS, 3, padding=1), nn.BatchNorm2d(CHANNELS))


class DigitNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(convolution(1), nn.ReLU())
        self.residual = nn.Sequential(convolution(CHANNELS), nn.ReLU(), convolution(CHANNELS))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(CHANNELS * 16, 10))

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        logits: Tensor = self.head(torch.relu(features + self.residual(features)))
        return logits


def train(images: Tensor, labels: Tensor) -> nn.Module:
    model = DigitNet()
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for _ in range(EPOCHS):
        for batch in torch.split(torch.randperm(len(images)), BATCH):
            optimizer.zero_grad()
            torch.autograd.backward(
                nn.functional.cross_entropy(model(images[batch]), labels[batch])
            )
            optimizer.step()
    return model.eval()


def accuracy(logits: Tensor, labels: Tensor) -> float:
    return float((logits.argmax(1) == labels).float().mean())


def main(output: Path) -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images, torch.tensor(digits.target), test_size=0.2, random_state=0
    )
    model = train(train_images, train_labels)

    quantized = tosa_rescale.quantize(model, train_images[:100].split(1), target="ethos-u55")
    firmware = tosa_rescale.compile(quantized, target="ethos-u55").build("ethos-u55-128")
    output.parent.mkdir(parents=True, exist_ok=True)
    firmware.save(output)
    print(
        f"wrote {output}: {firmware.cycles:,} cycles by Vela's estimate,"
        f" {firmware.sram_bytes:,} bytes of SRAM, {firmware.flash_bytes:,} of flash"
    )

    logits = torch.cat([torch.tensor(result) for result in firmware.run_many(test_images)])
    print(f"float accuracy:   {accuracy(model(test_images), test_labels):.1%}")
    print(f"integer accuracy: {accuracy(logits, test_labels):.1%} on a simulated Ethos-U55")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/digits.tflite"))
