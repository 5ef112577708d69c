"""Runs the examples in README.md and docs/, a page at a time, each page in an empty folder.

Every `python` block runs, in one namespace. In an `sh` block, the commands of this project and
Vela run. A comment before a block, `<!-- file: NAME -->` or `<!-- not run: why -->`, saves it or
skips it. `<!-- continues: PAGE -->` starts a page with the names and files of one in docs/.
"""

import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sysconfig
from importlib.resources import files
from pathlib import Path

import pytest

from tosa_rescale.cli import main

ROOT = Path(__file__).parents[3]
BLOCK = re.compile(r"^(?:<!-- (file|not run): *([^\n]*?) -->\n+)?```(\w*)\n(.*?)^```$", re.M | re.S)
COMMAND = re.compile(r"^(?:tosa-rescale|tosa-rescale-opt|vela) .*", re.M)
CONTINUES = re.compile(r"<!-- continues: (\S+) -->")


def examples(page):
    """Each step of a page as (kind, name, text)."""
    for mark, name, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if mark == "file":
            yield "file", name, text
        elif not mark and language == "python":
            yield "python", page.name, text
        elif not mark and language == "sh":
            yield from (("sh", page.name, x) for x in COMMAND.findall(text.replace("\\\n", " ")))


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "tosa-rescale" and not re.search("[|<>&;$]", line):
        assert main(arguments) == 0, line  # In this process, torch is imported only once.
        return
    folders = [files("tosa_rescale") / "bin", sysconfig.get_path("scripts"), os.environ["PATH"]]
    environment = {**os.environ, "PATH": os.pathsep.join(map(str, folders))}
    subprocess.run(["bash", "-o", "pipefail", "-c", line], env=environment, check=True)


@pytest.fixture(scope="module")
def run_page(tmp_path_factory):
    @functools.cache
    def run(page):
        folder, names = tmp_path_factory.mktemp(page.stem), {"__name__": "__main__"}
        if earlier := CONTINUES.search(page.read_text(encoding="utf-8")):
            earlier_folder, earlier_names = run(ROOT / "docs" / earlier[1])
            shutil.copytree(earlier_folder, folder, dirs_exist_ok=True)
            names |= earlier_names
        with contextlib.chdir(folder):
            for kind, name, text in examples(page):
                if kind == "file":
                    Path(name).write_text(text, encoding="utf-8")
                elif kind == "python":
                    exec(compile(text, name, "exec"), names)
                else:
                    run_command(text)
        return folder, names

    return run


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if page.exists()]


@pytest.mark.parametrize("page", [x for x in PAGES if any(examples(x))], ids=lambda x: x.name)
def test_the_examples_run(page, run_page):
    run_page(page)


def test_the_walkthrough_ends_in_a_file_for_the_npu(run_page):
    folder, _ = run_page(ROOT / "docs" / "walkthrough.md")
    assert (folder / "model.tflite").read_bytes()[4:8] == b"TFL3"
