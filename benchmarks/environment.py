"""Installs ExecuTorch in a virtual environment of its own."""

import subprocess
import sys
import venv
from pathlib import Path

EXECUTORCH = "executorch==1.6.0"
_REQUIREMENTS = Path(__file__).with_name("peer-requirements.txt")


def peer_python(environment: Path) -> Path:
    """The environment's interpreter. ExecuTorch goes in last, so it marks a finished install."""
    python = environment.absolute() / "bin" / "python"
    if not any(environment.glob("lib/python*/site-packages/executorch-*.dist-info")):
        print(f"installing {EXECUTORCH} in {environment}", file=sys.stderr)
        if not python.exists():
            venv.create(environment, with_pip=True)
        install = [str(python), "-m", "pip", "install", "--quiet"]
        for arguments in (["-r", str(_REQUIREMENTS)], ["--no-deps", EXECUTORCH]):
            if subprocess.run([*install, *arguments], stdout=sys.stderr, check=False).returncode:
                sys.exit(f"error: pip could not install the peer in {environment}")
    return python
