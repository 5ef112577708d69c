"""Takes a pretrained ResNet-18 to integer TOSA, and through Vela for both Ethos-U NPUs.

Usage: python examples/resnet18.py [OUTPUT_DIRECTORY]

It downloads timm/resnet18.a1_in1k (47 MB), and needs the benchmark's packages.
"""

import sys
from pathlib import Path

import torch

import tosa_rescale
from tosa_rescale.arm import vela

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # For the benchmark's models.
from benchmarks.accuracy import sqnr
from benchmarks.zoo import data, vision


def main(directory: Path) -> None:
    torch.manual_seed(0)
    model = vision.ResNet18().eval()
    model.load_state_dict(data.checkpoint("timm/resnet18.a1_in1k"))
    *calibration, unseen = data.photographs(9)

    quantized = tosa_rescale.quantize(model, calibration)
    directory.mkdir(parents=True, exist_ok=True)
    for target in vela.NPUS:
        compiled = tosa_rescale.compile(quantized, target)
        compiled.save(path := directory / f"resnet18.{target}.tosa")
        print(
            f"{path}: {sqnr(model(unseen), compiled.run(unseen)):.1f} dB SQNR on a new image,"
            f" {compiled.mlir.count('tosa.transpose ')} transposes,"
            f" {vela.estimate(compiled.flatbuffer, target).cycles:,} cycles by Vela's estimate"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "build"))
