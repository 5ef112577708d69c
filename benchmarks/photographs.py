"""Measures the quantizer on stock classifiers and a folder of photographs, beside its peers.

Usage: python -m benchmarks.photographs FOLDER
"""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.export import ExportedProgram

import tosa_rescale
from tosa_rescale.arm.vela import estimate
from tosa_rescale.firmware.tflite import constant_bytes

from .accuracy import sqnr
from .markdown import MISSING, print_table
from .zoo.data import normalized
from .zoo.stock import import_timm

MODELS = {
    "MobileNetV3-small": "mobilenetv3_small_100.lamb_in1k",
    "MobileNetV4-small": "mobilenetv4_conv_small.e2400_r224_in1k",
    "EfficientNet-B0": "efficientnet_b0.ra_in1k",
    "MobileNetV2": "mobilenetv2_100.ra_in1k",
    "DeiT-tiny": "deit_tiny_patch16_224.fb_in1k",
    "ResNet-18": "resnet18.a1_in1k",
}
OURS: dict[str, dict[str, Any]] = {
    "int8": {"activations": "int8"},
    "default": {},
    "budget": {"max_slowdown": 1.25},
    "int4": {"activations": "int8", "weights": "int4"},
}
PEERS = ("onnxruntime", "nncf", "litert")
TARGET = "ethos-u85"
CALIBRATION_IMAGES, SIDE = 32, 224
_CROP_SHARE = 0.875
_SUFFIXES = (".jpg", ".jpeg", ".png")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.photographs", description=__doc__)
    parser.add_argument("folder", type=Path, help="is searched for JPEG and PNG files")
    parser.add_argument("--images", type=int, default=240, help="how many to judge on")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--quantizers", nargs="+", choices=[*OURS, *PEERS])
    parser.add_argument("--peer-python", type=Path, help="an interpreter that has the peers")
    return parser.parse_args()


def _photographs(folder: Path, count: int) -> Tensor:
    """The centres of some that are drawn at random."""
    paths = sorted(x for x in folder.rglob("*") if x.suffix.lower() in _SUFFIXES)
    if len(paths) < count:
        sys.exit(f"error: {folder} has {len(paths)} images, and {count} are needed")
    crops = []
    for index in torch.randperm(len(paths), generator=torch.Generator().manual_seed(0))[:count]:
        image = Image.open(paths[index]).convert("RGB")
        (width, height), side = image.size, min(image.size) * _CROP_SHARE
        box = ((width - side) / 2, (height - side) / 2, (width + side) / 2, (height + side) / 2)
        crops.append(np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)))
    return normalized(torch.tensor(np.stack(crops)).permute(0, 3, 1, 2)).contiguous()


def _stock_model(name: str, example: Tensor) -> ExportedProgram:
    return torch.export.export(import_timm().create_model(name, pretrained=True).eval(), (example,))


def _run(program: ExportedProgram, images: Tensor) -> Tensor:
    module = program.module()
    return torch.cat([module(image[None]) for image in images])


def _ours(program: ExportedProgram, images: Tensor, quantizer: str) -> tuple[Tensor, bytes]:
    calibration = images[:CALIBRATION_IMAGES, None]
    start = time.process_time()
    quantized = tosa_rescale.quantize(program, list(calibration), target=TARGET, **OURS[quantizer])
    print(f"{quantizer} took {time.process_time() - start:.0f} s of CPU time", file=sys.stderr)
    flatbuffer = tosa_rescale.compile(quantized, TARGET).flatbuffer
    return _run(quantized, images[CALIBRATION_IMAGES:]), flatbuffer


def _peer(
    program: ExportedProgram, images: Tensor, quantizer: str, python: Path
) -> tuple[Tensor, bytes] | None:
    with TemporaryDirectory(prefix="tosa-rescale-bench-") as temporary:
        folder = Path(temporary)
        torch.export.save(program, folder / "float.pt2")
        np.save(folder / "calibration.npy", images[:CALIBRATION_IMAGES, None])
        np.save(folder / "unseen.npy", images[CALIBRATION_IMAGES:, None])
        script = Path(__file__).absolute().with_name("peer_quantizers.py")
        command = [str(python.absolute()), "-P", str(script), quantizer]
        if subprocess.run(command, cwd=folder, stdout=sys.stderr, check=False).returncode:
            return None
        model = folder / "quantized.tflite"
        return torch.tensor(
            np.load(folder / "logits.npy")
        ), model.read_bytes() if model.exists() else b""


def _cell(expected: Tensor, logits: Tensor, model: bytes) -> str:
    agreement = float((logits.argmax(1) == expected.argmax(1)).float().mean())
    text = f"{agreement:.1%}, {sqnr(expected, logits):.1f} dB"
    if not model:
        return text
    built = estimate(model, TARGET)
    return f"{text}, {built.cycles / 1e6:.2f}M, {constant_bytes(built.content) / 2**20:.1f} MiB"


def _rows(arguments: argparse.Namespace, quantizers: list[str]) -> Iterator[list[str]]:
    images = _photographs(arguments.folder, CALIBRATION_IMAGES + arguments.images)
    for name in arguments.models:
        program = _stock_model(MODELS[name], images[:1].clone())
        expected, row = _run(program, images[CALIBRATION_IMAGES:]), [name]
        for quantizer in quantizers:
            if quantizer in OURS:
                row.append(_cell(expected, *_ours(program, images, quantizer)))
            else:
                result = _peer(program, images, quantizer, arguments.peer_python)
                row.append(_cell(expected, *result) if result else MISSING)
            print(f"{name}, {quantizer}: {row[-1]}", file=sys.stderr)
        yield row


def main() -> None:
    arguments = _arguments()
    quantizers = arguments.quantizers or [
        "int8",
        "default",
        *(PEERS if arguments.peer_python else ()),
    ]
    if not arguments.peer_python and set(quantizers) & set(PEERS):
        sys.exit("error: the peers need --peer-python")
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        rows = list(_rows(arguments, quantizers))
    title = f"Top-1 agreement with the float model, SQNR, and cycles and flash on {TARGET}."
    print_table(title, ["Model", *quantizers], rows)


if __name__ == "__main__":
    main()
