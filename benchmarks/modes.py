"""The comparisons of models that the benchmark can print."""

import math
from statistics import geometric_mean

from tosa_rescale.arm.vela import NPUS

from . import zoo
from .accuracy import allowed_loss
from .bench import Bench, Result
from .markdown import cell, print_table, ratio

_SIDES = ("ours", "peer")
_U85 = "ethos-u85"


def compare(bench: Bench, names: list[str], quantizers: list[str]) -> None:
    """Both compilers on the same quantized programs."""
    for quantizer in quantizers:
        results = {
            (name, target): [
                bench.compile(side, name, quantizer, target, run=target == _U85) for side in _SIDES
            ]
            for name in names
            for target in NPUS
        }
        print_table(
            f"Quantized by {quantizer}. Each pair is tosa-rescale / ExecuTorch.",
            [
                *("Model", "Seconds", "Speed-up", "Peak MiB", "SQNR dB"),
                *("U55 cycles", "Share", "U55 SRAM KiB", "U85 cycles", "Share", "U85 SRAM KiB"),
            ],
            (
                [name, *_compile_cells(*results[name, _U85])]
                + [text for target in NPUS for text in _npu_cells(*results[name, target])]
                for name in names
            ),
        )
        speed_ups = [
            peer["seconds"] / ours["seconds"]
            for ours, peer in (results[name, _U85] for name in names if name in zoo.WHOLE_MODELS)
            if "seconds" in ours and "seconds" in peer
        ]
        if speed_ups:
            mean = geometric_mean(speed_ups)
            print(f"\nSpeed-up as a geometric mean over {len(speed_ups)} whole models: {mean:.0f}.")


def _compile_cells(ours: Result, peer: Result) -> list[str]:
    return [
        cell("seconds", ".2f", ours, peer),
        ratio("seconds", ".0f", peer, ours),
        cell("peak_mib", ".0f", ours, peer),
        cell("sqnr", ".1f", ours, peer),
    ]


def _npu_cells(ours: Result, peer: Result) -> list[str]:
    return [
        cell("cycles", ",", ours, peer),
        ratio("cycles", ".2f", ours, peer),
        cell("sram_kib", ".1f", ours, peer),
    ]


def accuracy(bench: Bench, names: list[str], quantizers: list[str]) -> None:
    """What lowering loses, for each quantizer."""

    def measure(name: str, quantizer: str) -> str:
        simulated = bench.simulate(name, quantizer)
        if simulated.get("sqnr") == math.inf:
            return "not quantized"
        lowered = bench.compile("ours", name, quantizer, "tosa", run=True)
        text = cell("sqnr", ".1f", lowered, simulated)
        if "sqnr" not in lowered or "sqnr" not in simulated:
            return text
        is_within = simulated["sqnr"] - lowered["sqnr"] <= allowed_loss(simulated["sqnr"])
        return text if is_within else f"**{text}**"

    print_table(
        "SQNR in dB against the float model: reference model / PyTorch's run of the same program."
        " Bold marks a loss of over 0.5 dB (1.5 dB below 10 dB).",
        ["Model", *quantizers],
        [[name, *(measure(name, quantizer) for quantizer in quantizers)] for name in names],
    )


def auto(bench: Bench, names: list[str], quantizers: list[str]) -> None:
    """What mixed precision buys, and what it costs beside the peer's all-int16 build."""
    rows = []
    for name in names:
        peer = bench.compile("peer", name, "arm16", _U85, run=True)
        for quantizer in quantizers:
            quantizing = bench.quantize(name, quantizer)
            ours = bench.compile("ours", name, quantizer, _U85, run=True)
            rows.append(
                [
                    f"{name}, {quantizer}",
                    cell("seconds", ".1f", quantizing),
                    cell("int16_share", ".0%", quantizing),
                    cell("sqnr", ".1f", ours, peer),
                    cell("cycles", ",", ours, peer),
                    ratio("cycles", ".2f", ours, peer),
                ]
            )
    print_table(
        "Each pair is tosa-rescale / ExecuTorch with Arm's quantizer in int16 throughout.",
        ["Model", "Seconds to quantize", "Quantizes to int16", "SQNR dB", "U85 cycles", "Share"],
        rows,
    )


def job(bench: Bench, names: list[str], quantizers: list[str]) -> None:
    """From the float program to the `.tosa`, each tool with its own quantizer."""

    def whole(side: str, name: str, quantizer: str) -> Result:
        quantizing = bench.quantize(name, quantizer)
        result = bench.compile(side, name, quantizer, _U85, run=True)
        if "seconds" in quantizing and "seconds" in result:
            result["seconds"] += quantizing["seconds"]
        return result

    rows = []
    for name in names:
        peer = whole("peer", name, "arm8")
        for quantizer in quantizers:
            ours = whole("ours", name, quantizer)
            figures = [
                cell(key, style, ours, peer) for key, style in (("seconds", ".1f"), ("sqnr", ".1f"))
            ]
            rows.append([f"{name}, {quantizer}", *figures, *_npu_cells(ours, peer)[:2]])
    print_table(
        "The whole job. Each pair is tosa-rescale / ExecuTorch with Arm's int8 quantizer.",
        ["Model", "Seconds", "SQNR dB", "U85 cycles", "Share"],
        rows,
    )
