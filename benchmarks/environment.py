"""Installs each peer in a virtual environment of its own."""

import subprocess
import sys
import venv
from pathlib import Path

EXECUTORCH = "executorch==1.6.0"
LITERT = "litert-torch==0.10.0"
_REQUIREMENTS = Path(__file__).with_name("peer-requirements.txt")


def peer_python(environment: Path) -> Path:
    return _python(environment, ["-r", str(_REQUIREMENTS)], ["--no-deps", EXECUTORCH])


def litert_python(environment: Path) -> Path:
    """PyTorch goes first, or pip would choose a version that cannot read the same `.pt2` files."""
    return _python(environment, ["torch==2.13.0", "torchao==0.18.0"], [LITERT])


def _python(environment: Path, *steps: list[str]) -> Path:
    """The environment's interpreter. The peer goes in last, so it marks a finished install."""
    python, peer = environment.absolute() / "bin" / "python", steps[-1][-1]
    package = peer.partition("==")[0].replace("-", "_")
    if not any(environment.glob(f"lib/python*/site-packages/{package}-*.dist-info")):
        print(f"installing {peer} in {environment}", file=sys.stderr)
        if not python.exists():
            venv.create(environment, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet"]
        for arguments in steps:
            if subprocess.run([*install, *arguments], stdout=sys.stderr, check=False).returncode:
                sys.exit(f"error: pip could not install {peer} in {environment}")
    return python
