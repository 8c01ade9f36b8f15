"""The wheel holds everything, and runs."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
import tifffile
from calcium_kit import FPS, film
from conftest import ROOT

from ranvier.sinks import read_results

FOLDERS = "apps operators pipeline sinks sources".split()
TELLING_ITS_MODULES = """
import runpy, sys
try:
    runpy.run_module("ranvier.apps", run_name="__main__")
finally:
    files = [m.__file__ for name, m in list(sys.modules.items()) if name.startswith("ranvier.")]
    open("modules.txt", "w").write("\\n".join(files))
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    options = "wheel --quiet --no-deps --no-build-isolation --no-index --wheel-dir dist .".split()
    subprocess.run([sys.executable, "-m", "pip", *options], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_source_and_data_file(source, wheel):
    files = (path for folder in FOLDERS for path in (source / folder).rglob("*") if path.is_file())
    expected = {f"ranvier/{path.relative_to(source).as_posix()}" for path in files}
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_runs_the_main_job_from_another_folder(wheel, tmp_path):
    wheel.extractall(tmp_path / "site")
    # Numba takes a cached kernel only for the same source, so what other tests compiled may serve.
    for cached in ROOT.glob("operators/**/*.nb[ic]"):
        copy = tmp_path / "site/ranvier" / cached.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(cached, copy)
    tifffile.imwrite(tmp_path / "movie.tif", film().frames[:150])
    (tmp_path / "pipeline.py").write_text("raise SystemExit('a module of the user was imported')")
    job = f"calcium movie.tif --fps {FPS} --engine inline --out out".split()
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-c", TELLING_ITS_MODULES, *job]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert len(read_results(tmp_path / "out")["ids"]) > 6
    modules = (tmp_path / "modules.txt").read_text().splitlines()
    assert len(modules) > 50 and all(file.startswith(str(tmp_path / "site")) for file in modules)
