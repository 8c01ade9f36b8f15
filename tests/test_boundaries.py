"""Each check of `.ci/check_layers.py` finds its fault, and lets the rest of a tree pass."""

import runpy

import pytest
from conftest import ROOT

faults = runpy.run_path(ROOT / ".ci/check_layers.py")["faults"]
SOUND = {
    "pipeline/__init__.py": "from .model.node import Node\n"
    "from .payloads.sound import Tone as Loud",
    "pipeline/model/node.py": 'class Node:\n "A step."\n def __init__(self): self._state = 0',
    "pipeline/runtime/runner.py": "from ..model.node import Node\nNode()._state",
    "pipeline/payloads/sound.py": "",
    "pipeline/engines/ray/private.py": "import ray._private.services",
    "operators/torch_tools/devices.py": "",
    "operators/sound/pitch.py": "from ..torch_tools import devices",
    "operators/light/hue.py": "from ranvier.pipeline import Node",
    "sinks/other.py": "def f(self): self._state = 1",
    "apps/sound/graph.py": "from ranvier.operators.sound import pitch",
}


def faults_with(folder, more):
    for name, text in (SOUND | more).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return faults(folder)


def test_a_sound_tree_passes(tmp_path):
    assert faults_with(tmp_path, {}) == []


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("sinks/a.py", "import ranvier.operators.sound.pitch", "may not import ranvier.operators"),
        ("operators/a.py", "def f():\n import ray", "may not import ray"),
        ("pipeline/engines/ray/a.py", "from ray._private import services", "private part of Ray"),
        ("pipeline/engines/ray/a.py", "import ray\nray._private.worker", "private part of Ray"),
        ("pipeline/engines/ray/a.py", "from ray import util as u\nu._own", "private part of Ray"),
        ("pipeline/a.py", "from unittest import mock", "may not import unittest"),
        ("pipeline/model/a.py", "def f():\n from ..runtime import runner", "an import circle"),
        ("apps/light/a.py", "from ..sound import graph", "of the field light"),
        ("sinks/light/a.py", "import ranvier.pipeline.payloads.sound", "of the field light"),
        ("sinks/light/a.py", "from ranvier.pipeline import Loud", "of the field light"),
        ("sinks/light/a.py", "from ranvier import pipeline\npipeline.Loud", "of the field light"),
        ("sinks/a.py", "import ranvier\ngetattr(ranvier, '_state')", "private to pipeline/"),
        ("sinks/a.py", "def f(node): return node._state", "private to pipeline/"),
        ("sinks/a.py", "from ranvier.pipeline.model.node import _own", "imports the private"),
        ("sinks/a.py", "class Crew: pass", "Crew needs a first line"),
    ],
)
def test_a_crossed_boundary_is_named(tmp_path, file, text, said):
    (fault,) = faults_with(tmp_path, {file: text})
    assert said in fault and file in fault
