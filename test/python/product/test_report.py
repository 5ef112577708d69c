import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

import tosa_rescale

# Added by the test to a copy of the page that has no content policy, so that any script can run.
PROBE = """<script>window.alert = () => { window.attacked = true; };
addEventListener("load", () => { document.title = [
  "attacked=" + !!window.attacked, "scripts=" + document.scripts.length,
  "drawn=" + [...document.images].filter(image => image.naturalWidth > 0).length,
  "overflow=" + (document.documentElement.scrollWidth > innerWidth)].join(" "); });</script>"""


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tables, self.addresses, self._rows, self._in_cell = {}, [], [], False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.addresses += [attributes[key] for key in ("src", "href") if key in attributes]
        self._in_cell = tag == "td"
        if tag == "table":
            self._rows = self.tables[attributes.get("id")] = []
        elif tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        if self._in_cell:
            self._rows[-1].append(data)

    def handle_endtag(self, tag):
        self._in_cell = False


@pytest.fixture(scope="module")
def html(network):
    path = network.folder / "report.html"
    options = {"float_model": network.model, "target": "ethos-u55"}
    tosa_rescale.report(network.quantized, path, network.samples, **options)
    return path.read_text(encoding="utf-8")


def test_each_table_names_the_modules(network, html):
    tables = Page(html).tables
    for table in ("layer-table", "rescale-table", "cycle-table"):
        names = [row[1] for row in tables[table][1:]]
        assert any(name.startswith(network.hostile) for name in names), table
        assert any(name.startswith("middle") for name in names), table


def test_the_layers_cycles_add_up(html):
    total = re.search(r"Cycles<b>([\d,]+)", html)[1]
    cycles = [row[3] for row in Page(html).tables["cycle-table"][1:]]
    assert sum(int(x.replace(",", "")) for x in cycles) == int(total.replace(",", ""))


def test_the_page_needs_no_other_file(html):
    assert {address[:5] for address in Page(html).addresses if address[0] != "#"} == {"data:"}


def test_in_a_browser_a_name_stays_text(network, html, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("needs chromium on PATH")
    page = tmp_path / "page.html"
    probed, count = re.subn(r'<meta http-equiv="Content-Security-Policy"[^>]*>', PROBE, html)
    assert count == 1
    page.write_text(probed, encoding="utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1280,900 dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}/p"]
    dom = subprocess.run([*command, page.as_uri()], capture_output=True, timeout=120, check=True)
    rendered = dom.stdout.decode()
    assert "<title>attacked=false scripts=1 drawn=5 overflow=false</title>" in rendered
    assert Page(rendered).tables["layer-table"][-1][1].startswith(network.hostile)


def test_mlir_without_inputs_or_vela(command, add_file, monkeypatch):
    monkeypatch.setattr("tosa_rescale.arm.vela.is_installed", lambda: False)
    path = add_file.with_name("page.HTML")
    assert command("report", add_file, "-o", path).status == 0
    html = path.read_text(encoding="utf-8")
    assert "[vela]" in html
    rows = Page(html).tables["rescale-table"][1:]
    assert len(rows) == tosa_rescale.compile(add_file).mlir.count("tosa.rescale")
    for *_, gain, multiplier, shift, _, _, _, source in rows:
        assert float(gain) == pytest.approx(int(multiplier) / 2 ** int(shift), rel=1e-3)
        assert source.startswith("add.mlir:")


def test_the_page_gives_flash_and_the_simulators_verdict(html, add_file, monkeypatch):
    assert "KiB of flash" in html
    assert '<b class="good">bit-exact</b>' in html
    monkeypatch.setattr("tosa_rescale.npu.Simulator.run", lambda _, *codes, timeout: codes[:1])
    tosa_rescale.report(add_file, add_file.with_name("page.html"), target="ethos-u65")
    assert "differs from the reference model" in add_file.with_name("page.html").read_text("utf-8")
