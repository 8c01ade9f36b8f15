"""On the real Micro-Manager core, with its demo devices."""

import logging
import time
from pathlib import Path

import numpy as np
import pytest
from graph_kit import PATIENCE, Relay, balanced, until

from ranvier.pipeline import Graph, InputError, Queue, Stimulus, launch
from ranvier.pipeline.micromanager import shared_core
from ranvier.pipeline.testing import check_node, drive
from ranvier.sinks import MicroManagerDac, MicroManagerGalvo, MicroManagerShutter, MicroManagerStage
from ranvier.sources import MicroManagerCamera

FREE = {"deadline": 60.0, "max_rate": 1e9, "silence": 60.0}
HUNDREDTHS = ((0.01, 0, 0), (0, 0.01, 0))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_RUNNING", "1")  # pymmcore-plus then keeps no log in the home folder


@pytest.fixture
def core():
    with shared_core("demo") as shared:
        yield shared


def verdict(driver, command):
    driver.feed(commands=command)
    outcome = driver.take("outcomes")[-1]
    return outcome.reason or outcome.result


def test_frames_come_with_numbers_and_times(engine):
    graph = Graph()
    camera = MicroManagerCamera("demo", 0.005, count=20, properties={"Camera.Binning": 4})
    graph.add("camera", camera)
    graph.connect(camera.frames, graph.add("relay", Relay()).inp, Queue(20))
    graph.tap(camera.frames)
    with launch(graph, engine=engine) as run:
        run.wait(PATIENCE)
    frames = list(run.tap(camera.frames))
    assert [frame.index for frame in frames] == list(range(20))
    assert frames[0].pixels.shape == (128, 128) and frames[0].pixels.any()
    assert np.diff([frame.time for frame in frames]).min() > 0.004
    assert balanced(run).edges["camera.frames->relay.inp"].delivered == 20


def test_frames_lost_in_the_cores_buffer_are_counted():
    graph = Graph()
    camera = MicroManagerCamera("demo", 0.001, count=120, buffer_mb=2)
    graph.chain(camera, relay := Relay(delay=0.05))
    graph.tap(relay.out)
    with launch(graph, engine="inline") as run:
        run.wait(PATIENCE)
    edge = balanced(run).edges["micromanagercamera.frames->relay.inp"]
    indices = [frame.index for frame in run.tap(relay.out)]
    assert edge.sent == 120 and edge.reasons == {"missed": 120 - len(indices)}
    assert max(np.diff(indices)) > 1


def test_a_frame_that_waited_in_the_buffer_is_old(core):
    with drive(MicroManagerCamera("demo", 0.005)) as camera:
        camera.tick()
        until(core.getRemainingImageCount)
        camera.take("frames")
        time.sleep(0.2)
        camera.tick()
        assert camera._outputs["frames"].peek().age > 0.19
    assert not core.isSequenceRunning()


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (MicroManagerCamera("rig.cfg"), "rig.cfg: there is no such file"),
        (MicroManagerCamera("demo", properties={"Camera.Bining": 2}), "Did you mean 'Binning'"),
        (MicroManagerCamera("demo", properties={"Camera.Binning": 3}), "cannot set Camera.Binning"),
        (MicroManagerCamera("demo", number_tag="ImageNr"), "Did you mean 'ImageNumber'"),
        (MicroManagerStage(device="XY"), "no Micro-Manager core is loaded"),
        (MicroManagerStage(device="Camera", config="demo"), "Choose from: Z, XY"),
        (MicroManagerShutter(device="White Light Shutter", config="demo"), "AutoShutter"),
        (MicroManagerDac(device="DAC", config="demo", max_volts=12), "0 to 10 V"),
    ],
)
def test_mistakes_are_named(node, words):
    with pytest.raises(InputError, match=words), drive(node) as driver:
        until(driver.tick, 5)


def test_the_stage_keeps_within_its_limits(core):
    with drive(MicroManagerStage(device="XY", max_step=5, max_travel=6, **FREE)) as stage:
        assert verdict(stage, (4.0, -1.0)) == "sent"
        core.waitForDevice("XY")
        refused = [(6, 0), (4, 0), (np.nan, 0), 1.0, Stimulus()]
        reasons = ["step", "travel", "not finite", "not (x, y)", "not numbers"]
        assert [verdict(stage, command) for command in refused] == reasons
    assert core.getXYPosition() == pytest.approx([4, -1], abs=0.02)
    with drive(MicroManagerStage(device="Z", **FREE)) as focus:
        assert verdict(focus, 2.5) == "sent"
    assert core.getPosition("Z") == 2.5


def test_the_shutter_and_the_dac_end_safe(core):
    with drive(MicroManagerShutter(device="LED Shutter", **FREE)) as shutter:
        shutter.feed(commands=Stimulus())
        assert core.getShutterOpen("LED Shutter")
    assert not core.getShutterOpen("LED Shutter")

    def volts():
        return float(core.getProperty("DAC", "Voltage"))

    with drive(MicroManagerDac(device="DAC", max_volts=5, safe_volts=0.5, volts=2, **FREE)) as dac:
        assert volts() == 0.5
        assert (verdict(dac, 3.5), volts()) == ("sent", 3.5)
        assert (verdict(dac, 5.1), verdict(dac, float("nan")), volts()) == ("range", "range", 3.5)
        assert (verdict(dac, 4), volts()) == ("sent", 2)
    assert volts() == 0.5


def test_the_galvo_aims_through_its_calibration(core):
    with drive(MicroManagerGalvo(device="Galvo", calibration=HUNDREDTHS, **FREE)) as galvo:
        assert verdict(galvo, Stimulus()) == "no targets"
        assert verdict(galvo, Stimulus(((1.0, 1.0), (5000.0, 1.0)))) == "range"
        galvo.feed(commands=Stimulus(((1.0, 1.0), (200.0, 300.0))))
    assert core.getGalvoPosition("Galvo") == pytest.approx([3, 2])


def test_the_nodes_keep_the_rules(core):
    check_node(MicroManagerCamera("demo", count=2), [{}] * 4, ignore=["frames"])
    for node, command in [
        (MicroManagerStage(device="XY"), (1.0, 1.0)),
        (MicroManagerShutter(device="LED Shutter"), True),
        (MicroManagerDac(device="DAC", max_volts=5), 1.0),
        (MicroManagerGalvo(device="Galvo", calibration=HUNDREDTHS), Stimulus(((1.0, 1.0),))),
    ]:
        check_node(node, [{"commands": command}] * 20, ignore=["outcomes"])


def test_loading_a_core_leaves_the_log_level_alone():
    with shared_core("demo"):
        assert logging.root.level == logging.WARNING


def test_the_example_brings_the_image_back(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import hold_still

    # A loaded machine cannot keep up with 30 frames a second, and the stage refuses late moves.
    errors = hold_still.run(count=58, bump_every=40, exposure=0.2)
    assert max(errors) > 8 and errors[-1] < 1
