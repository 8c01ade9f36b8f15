"""examples/breathing, really installed, brings nodes, a panel, a report section and an export."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT
from graph_kit import PATIENCE
from manual_kit import blocks, read
from view_kit import ask, await_news

from ranvier.pipeline.recording import Recording

EXAMPLE = ROOT / "examples/breathing"
RANVIER = sys.executable, "-m", "ranvier.apps"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The options that run a command in an empty folder, with the package on its path."""
    folder, site = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("site")
    source = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("copy") / "breathing")
    options = "install --quiet --no-deps --no-build-isolation --no-index --target".split()
    subprocess.run([sys.executable, "-m", "pip", *options, site, source], check=True)
    shutil.move(source / "breathing.toml", folder)
    shutil.rmtree(source)
    return {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}


@pytest.fixture(scope="module")
def watched(installed):
    """The package's panel in a run on Ray, which is then stopped from the page."""

    def panel(news):
        charts = [each for each in news["panels"].values() if each["title"] == "finder.breaths"]
        return len(charts[0]["charts"][0]["x"]) >= 5 and charts[0]

    job = "run breathing.toml --set nose.seconds=600 --view --out out --record out/recording"
    with subprocess.Popen([*RANVIER, *job.split()], stdout=subprocess.PIPE, **installed) as run:
        try:
            address = re.fullmatch(r"Live view: (\S+)\n", run.stdout.readline())[1]
            shown = panel(await_news(address, panel))
            assert ask(address, "/stop", {})[0] == 204
            assert run.wait(PATIENCE) == 0
        finally:
            run.kill()
    return shown


@pytest.fixture(scope="module")
def breaths(installed, watched):
    recording = Recording(installed["cwd"] / "out/recording")
    return [
        (stamp.time - recording.start_time, breath)
        for _, stamp, breath, _ in recording.messages("finder.breaths")
    ]


def test_its_nodes_run_by_name_and_its_panel_shows_them(installed, watched):
    assert re.fullmatch(r"\d+\.\d breaths a second", watched["caption"])
    said = subprocess.check_output([*RANVIER, "replay", "out/recording"], **installed)
    assert "Identical" in said


def test_its_table_is_exported_on_the_runs_clock(installed, breaths):
    subprocess.run([*RANVIER, "export", "out"], check=True, **installed)
    out = installed["cwd"] / "out/export"
    with (out / "breaths.csv").open(newline="") as file:
        rows = [*csv.DictReader(file)]
    assert [float(row["duration"]) for row in rows] == [breath.duration for _, breath in breaths]
    onsets = [ended - breath.duration for ended, breath in breaths]
    assert [float(row["seconds"]) for row in rows] == pytest.approx(onsets, abs=1e-5)
    assert len(rows) >= 5 and json.loads((out / "export.json").read_text())["missing"] == []


def test_its_section_and_its_headline_are_in_the_report(installed, breaths):
    subprocess.run([*RANVIER, "report", "out"], check=True, **installed)
    text = (installed["cwd"] / "out/report.html").read_text(encoding="utf-8")
    assert f"<dt>breaths</dt><dd>{len(breaths)}</dd>" in text.partition("<h2")[0]
    assert re.search(r'>Breathing</h2><img src="data:image/png;', text)


def test_the_run_is_still_exported_where_the_package_is_not_installed(installed, breaths):
    subprocess.run([*RANVIER, "export", "out", "--out", "bare"], check=True, cwd=installed["cwd"])
    assert not (installed["cwd"] / "bare/breaths.csv").exists()
    assert (installed["cwd"] / "bare/messages.csv").read_text().count("Breath(") == len(breaths)


def test_the_manual_quotes_the_package_as_it_is():
    files = [*EXAMPLE.glob("*.toml"), *EXAMPLE.glob("ranvier_breathing/*.py")]
    texts = [path.read_text(encoding="utf-8") for path in files]
    quoted = [code for kind, code in blocks(read("docs/extending.md")) if kind != "sh"]
    assert quoted and [code for code in quoted if not any(code in text for text in texts)] == []
