"""Prints the benchmark's tables as Markdown, and its progress on standard error."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from . import modes, zoo
from .bench import OUR_QUANTIZERS, PEER_QUANTIZERS, Bench
from .scaling import scaling

# Each mode's function, default models and default quantizers. The peer needs minutes for the full
# MiniLM, whose layers `minilm2` already stands for.
_MODES = {
    "compare": (modes.compare, [name for name in zoo.RECIPES if name != "minilm"], ["arm8"]),
    "accuracy": (modes.accuracy, list(zoo.RECIPES), ["int8", "int16", *PEER_QUANTIZERS]),
    "auto": (modes.auto, ["resnet18", "mobilenetv3", "minilm2"], list(OUR_QUANTIZERS)),
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("mode", nargs="?", choices=[*_MODES, "scaling"], default="compare")
    parser.add_argument(
        "--models", nargs="+", choices=zoo.RECIPES, metavar="NAME", help="any of: %(choices)s"
    )
    parser.add_argument("--quantizers", nargs="+", choices=OUR_QUANTIZERS + PEER_QUANTIZERS)
    parser.add_argument(
        "--peer-env",
        type=Path,
        default=Path(__file__).parent.parent / "build" / "peer",
        help="ExecuTorch's virtual environment, made if it is missing (default: build/peer)",
    )
    parser.add_argument(
        "--work-dir",
        type=Path,
        help="keeps the programs and flatbuffers here, and reuses the programs that it holds",
    )
    return parser.parse_args()


def main() -> None:
    arguments = _arguments()
    with TemporaryDirectory(prefix="tosa-rescale-bench-") as temporary:
        directory = arguments.work_dir or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        with Bench(directory, arguments.peer_env) as bench:
            if arguments.mode == "scaling":
                scaling(bench)
            else:
                mode, names, quantizers = _MODES[arguments.mode]
                names = arguments.models or names
                for name in names:
                    bench.add_model(name, zoo.RECIPES[name])
                mode(bench, names, arguments.quantizers or quantizers)
    if bench.failures:
        print("\nWhy results are missing:\n", *(f"- {x}" for x in bench.failures), sep="\n")


if __name__ == "__main__":
    main()
