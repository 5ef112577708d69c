"""Models as timm ships them. Their weights are random, which changes cycles little."""

import subprocess
import sys
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from . import Inputs, Recipe, audio, untrained

# One small member of each family. The first six have the most to gain from a compiler.
_TIMM_NAMES = """
    deit_tiny_patch16_224 mobilevit_xxs edgenext_xx_small fastvit_t8 convnext_atto ghostnet_050
    lcnet_050 mobilenetv3_small_100 mobilenetv4_conv_small mobileone_s0 mnasnet_small mixnet_s
    regnety_002 rexnet_100 tinynet_e dla46x_c starnet_s050 repghostnet_050 repvit_m0_9 skresnet18
    inception_next_atto convnextv2_atto efficientvit_b0 efficientformerv2_s0 mobilevitv2_050
    poolformer_s12 levit_128s pit_ti_224 pvt_v2_b0 xcit_nano_12_p16_224 gmlp_ti16_224 coat_lite_tiny
""".split()  # noqa: SIM905
DEFAULT_COUNT = 6

# Kept apart from the project's environment: `transformers` fails beside a torchvision that does.
_PACKAGES = ("timm==1.0.*", "torchvision==0.28.0")
_FOLDER = Path(__file__).parents[2] / "build" / "timm"


def import_timm() -> Any:
    """Installs it first, if need be."""
    if not find_spec("timm"):
        if not (_FOLDER / "timm").exists():
            install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
            subprocess.run(
                [*install, "--target", _FOLDER, *_PACKAGES], stdout=sys.stderr, check=True
            )
        sys.path.append(str(_FOLDER))
        invalidate_caches()
    try:
        import_module("torchvision")
    except RuntimeError:  # timm imports it, and needs none of its ops, which a CPU build may lack.
        for op in ("nms", "qnms"):
            torch.library.define(f"torchvision::{op}", "(Tensor a, Tensor b, float c) -> Tensor")
    return import_module("timm")


def _recipe(name: str) -> tuple[nn.Module, list[Inputs]]:
    model = import_timm().create_model(name)
    # Some start each residual branch at zero, which a converter would remove.
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d) and module.affine and not module.weight.any():
            nn.init.ones_(module.weight)
    return untrained(lambda: model, (1, *model.default_cfg["input_size"]))()


RECIPES: dict[str, Recipe] = {name: partial(_recipe, name) for name in _TIMM_NAMES} | audio.RECIPES
NAMES = list(RECIPES)
