"""On the real Micro-Manager core, with its demo devices."""

import datetime
import functools
import logging
import time
import types
from pathlib import Path

import numpy as np
import pytest
from graph_kit import PATIENCE, Relay, balanced, until

from ranvier.pipeline import Graph, InputError, Notice, Queue, Stimulus, launch
from ranvier.pipeline.external.micromanager import shared_core
from ranvier.pipeline.testing import drive
from ranvier.sinks import MicroManagerDac, MicroManagerGalvo, MicroManagerShutter, MicroManagerStage
from ranvier.sinks.actuators.log import read_log
from ranvier.sources import MicroManagerCamera
from ranvier.sources.micromanager import camera_clock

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


def commands(outcomes):
    return [outcome for outcome in outcomes if outcome.age is not None]


def wrap(core, label, kind, properties):
    core.loadDevice(label, "Utilities", kind)
    core.initializeDevice(label)
    for name, value in properties.items():
        core.setProperty(label, name, value)


def verdict(driver, command):
    driver.feed(commands=command)
    return next_verdict(driver)


def next_verdict(driver):
    outcomes = []
    until(lambda: driver.tick() or outcomes.extend(driver.take("outcomes")) or commands(outcomes))
    outcome = commands(outcomes)[-1]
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


@pytest.mark.filterwarnings("ignore:.*refused")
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


def test_a_drive_that_cannot_stop_is_safe_once_it_has_arrived(core, monkeypatch):
    wrap(core, "Piezo", "DA Z Stage", {"DA Device": "DAC"})
    waited = []
    with drive(MicroManagerStage("Piezo", **FREE)) as focus:
        assert verdict(focus, 2.0) == "sent"
        monkeypatch.setattr(core, "deviceBusy", lambda _: True)
        monkeypatch.setattr(core, "waitForDevice", waited.append)
    assert waited == ["Piezo"]


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        functools.partial(MicroManagerShutter, "Laser"),
        functools.partial(MicroManagerDac, "DAC", 5),
        functools.partial(MicroManagerGalvo, "Scanner", HUNDREDTHS),
    ],
)
def test_the_camera_does_not_start_if_its_shutter_would_light_a_stimulus(core, make, dry_run):
    wrap(core, "Laser", "DA Shutter", {"DA Device": "DAC"})
    axes = {"DA for X": "DAC", "DA for Y": "DAC"}
    wrap(core, "Scanner", "DA Galvo", {**axes, "Shutter": "Laser"})
    wrap(core, "All", "Multi Shutter", {"Physical Shutter 2": "Laser"})
    camera = MicroManagerCamera("demo", properties={"Core.Shutter": "All"})
    with drive(make(dry_run=dry_run)), drive(camera) as driver:
        with pytest.raises(InputError, match="opens 'All' by itself"):
            driver.tick()
        assert not core.getShutterOpen("All")
        core.setAutoShutter(False)
        driver.tick()


def test_false_does_not_wait_for_a_galvos_targets(core, monkeypatch):
    lit = []
    monkeypatch.setattr(core, "pointGalvoAndFire", lambda *target: lit.append(target))
    limits = {**FREE, "duration": 600, "deadline": 6000}
    with drive(MicroManagerGalvo("Galvo", HUNDREDTHS, log="a.csv", **limits)) as galvo:
        galvo.feed(commands=Stimulus(((1.0, 1.0),) * 3))
        until(lambda: lit)
        assert verdict(galvo, Stimulus(((2.0, 2.0),))) == "pulse running"
        assert verdict(galvo, False) == "command after 1 of 3 targets"
    told = [entry.result for entry in read_log(Path("a.csv")) if entry.command]
    assert len(lit) == 1 and told == ["refused", "failed"]


def test_no_target_is_lit_past_the_deadline(core, monkeypatch):
    lit, clock = [], types.SimpleNamespace(skipped=0)

    def fire_slowly(*target):
        lit.append(target)
        clock.skipped += 40

    monkeypatch.setattr(core, "pointGalvoAndFire", fire_slowly)
    three = Stimulus(((1.0, 1.0),) * 3)
    with (
        pytest.warns(Notice, match="refused 1 as 'deadline'"),
        drive(MicroManagerGalvo("Galvo", HUNDREDTHS, duration=31, **FREE)) as galvo,
    ):
        assert verdict(galvo, three) == "deadline" and not lit
    with drive(MicroManagerGalvo("Galvo", HUNDREDTHS, **FREE)) as galvo:
        monkeypatch.setattr(galvo.node, "_delay", lambda: clock.skipped)
        assert verdict(galvo, three) == "deadline after 2 of 3 targets"
    assert len(lit) == 2 and "cut short" in galvo._runner.notices.all()[0].text


@pytest.mark.parametrize(
    ("adapter", "duration", "kind", "words"),
    [
        ("ASITiger", 0.0004, InputError, "whole ms"),
        ("VisiTech_iSIM", 0.005, InputError, "cannot meet a deadline"),
        ("MicroPoint", 0.005, Notice, "ignores duration"),
    ],
)
def test_a_galvo_that_cannot_do_as_asked_says_so(core, monkeypatch, adapter, duration, kind, words):
    monkeypatch.setattr(core, "getDeviceLibrary", lambda _: adapter)
    galvo = MicroManagerGalvo("Galvo", HUNDREDTHS, duration=duration)
    with pytest.raises(kind, match=words), drive(galvo):
        pass


def test_the_first_frames_stamp_predates_its_exposure(core):
    with drive(MicroManagerCamera("demo", 0.2)) as camera:
        until(lambda: camera.tick() or camera._outputs["frames"].queue)
        assert camera._outputs["frames"].peek().age > 0.2


@pytest.mark.parametrize("step", [0, -3600, -0.3, 0.3, 3600])
@pytest.mark.parametrize("stall", [None, "core", "driver"])
def test_a_stamp_is_never_later_than_the_exposure(monkeypatch, step, stall):
    """Exposures of 20 ms begin every 50 ms, and take 30 ms to read. The wall clock steps at 2 s."""

    def wall(at):
        return datetime.datetime(2026, 3, 29, 2) + datetime.timedelta(seconds=at + step * (at > 2))

    time = types.SimpleNamespace(now=0.0)
    seconds = camera_clock._local_seconds
    monkeypatch.setattr(camera_clock, "now", lambda: time.now)
    monkeypatch.setattr(camera_clock, "_local_seconds", lambda t=None: seconds(t or wall(time.now)))
    clock, errors = camera_clock.CameraClock(0.02, None), []
    for index in range(120):
        began = 0.05 * index
        is_stalled = 1.7 < began < 2.4
        arrived = 2.5 if is_stalled and stall == "driver" else began + 0.05
        if not (is_stalled and stall):
            time.now = max(time.now, arrived - 0.001)
            clock.saw_nothing(time.now)
        time.now = max(time.now, 2.5 if is_stalled and stall else arrived)
        time.now += 1e-5
        errors.append(began - clock.began(index, wall(arrived).isoformat(), 7 + began))
    assert min(errors) > -0.002 and errors[20] < 0.025
    assert errors[-1] < 0.025


def test_loading_a_core_leaves_the_log_level_alone():
    with shared_core("demo"):
        assert logging.root.level == logging.WARNING


def test_the_example_brings_the_image_back(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    import hold_still

    # A loaded machine cannot keep up with 30 frames a second, and the stage refuses late moves.
    errors = hold_still.run(count=58, bump_every=40, exposure=0.2)
    assert max(errors) > 8 and errors[-1] < 1


def test_a_configuration_that_fails_halfway_is_told_in_a_line_and_leaves_no_device():
    Path("rig.cfg").write_text("Device,Camera,DemoCamera,DCam\nDevice,Laser,NoAdapter,Laser\n")
    with shared_core("demo") as core:
        pass
    line = r"^Micro-Manager cannot load .*rig.cfg: .*NoAdapter.*$"
    with pytest.raises(InputError, match=line), shared_core("rig.cfg"):
        pass
    assert core.getLoadedDevices() == ("Core",)
