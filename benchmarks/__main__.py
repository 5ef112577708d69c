"""Prints the benchmark's tables as Markdown, and its progress on standard error."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from . import modes, zoo
from .bench import OUR_QUANTIZERS, PEER_QUANTIZERS, Bench
from .scaling import scaling
from .stock import PEERS, compare_stock
from .zoo.stock import DEFAULT_COUNT
from .zoo.stock import NAMES as STOCK_NAMES

# Each mode's function, default models and default quantizers. The peer needs minutes for the full
# MiniLM, whose layers `minilm2` already stands for.
_MODES = {
    "compare": (modes.compare, [name for name in zoo.RECIPES if name != "minilm"], ["arm8"]),
    "accuracy": (modes.accuracy, list(zoo.RECIPES), ["int8", "int16", *PEER_QUANTIZERS]),
    "auto": (modes.auto, ["resnet18", "mobilenetv3", "minilm2"], list(OUR_QUANTIZERS)),
    "job": (modes.job, ["resnet18", "mobilenetv3", "minilm2"], ["int8", "auto"]),
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("mode", nargs="?", choices=[*_MODES, "scaling", "stock"], default="compare")
    parser.add_argument(
        "--models",
        nargs="+",
        choices=[*zoo.RECIPES, *STOCK_NAMES],
        metavar="NAME",
        help="any of: %(choices)s",
    )
    parser.add_argument("--quantizers", nargs="+", choices=OUR_QUANTIZERS + PEER_QUANTIZERS)
    parser.add_argument(
        "--peer-env",
        type=Path,
        default=Path(__file__).parent.parent / "build" / "peer",
        help="ExecuTorch's virtual environment, made if it is missing (default: build/peer)",
    )
    parser.add_argument(
        "--litert-env",
        type=Path,
        default=Path(__file__).parent.parent / "build" / "litert",
        help="the same for LiteRT (default: build/litert)",
    )
    parser.add_argument(
        "--peers", nargs="*", choices=PEERS, default=list(PEERS), help="for `stock`"
    )
    parser.add_argument(
        "--work-dir",
        type=Path,
        help="keeps programs and the peers' figures here, and reuses those that it holds",
    )
    arguments = parser.parse_args()
    known = STOCK_NAMES if arguments.mode == "stock" else zoo.RECIPES
    if others := set(arguments.models or ()) - set(known):
        parser.error(f"{arguments.mode} has no model {min(others)}")
    return arguments


def main() -> None:
    arguments = _arguments()
    with TemporaryDirectory(prefix="tosa-rescale-bench-") as temporary:
        directory = arguments.work_dir or Path(temporary)
        directory.mkdir(parents=True, exist_ok=True)
        with Bench(directory, arguments.peer_env) as bench:
            if arguments.mode == "scaling":
                scaling(bench)
            elif arguments.mode == "stock":
                names = arguments.models or STOCK_NAMES[:DEFAULT_COUNT]
                compare_stock(bench, names, arguments.peers, arguments.litert_env)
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
