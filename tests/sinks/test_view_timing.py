"""When the page gets what."""

import numpy as np
import pytest
from view_kit import activity, decode

from ranvier.pipeline import Frame, Stamp
from ranvier.pipeline.payloads.learning import PolicyProgress
from ranvier.sinks.view.board import Board, Reader
from ranvier.sinks.view.panels.base import Wish
from ranvier.sinks.view.panels.curves import CurvesPanel
from ranvier.sinks.view.panels.pictures import FramesPanel
from ranvier.sinks.view.panels.traces import TracesPanel
from ranvier.sinks.view.rhythm import Rhythm


def beating(period, busy):
    rhythm = Rhythm()
    rhythm.busy = busy
    for seq in 0, 3, 6, 5:
        rhythm.note(Stamp("camera", seq, 100 + seq * period))
    return rhythm


@pytest.mark.parametrize(
    ("period", "busy", "asked", "given"),
    [
        (0.04, 0.015, 0.001, 0.015),  # the frame is still being worked on
        (0.04, 0.015, 0.020, 0.055),  # too little of this gap is left
        (0.5, 0.015, 0.020, 0.020),
        (0.5, 0.3, 0.020, 0.080),  # a slow loop must not hold the page up
        (0.01, 0.015, 0.003, 0.003),  # there is no gap
    ],
)
def test_work_waits_for_the_gap_between_two_frames(period, busy, asked, given):
    frame = 100 + 9 * period
    assert beating(period, busy).next_gap(frame + asked) == pytest.approx(frame + given)


def test_a_restarted_source_has_a_new_rhythm():
    rhythm = beating(0.04, 0.015)
    rhythm.note(Stamp("camera", 0, 200.01, restarts=1))
    assert rhythm.next_gap(200.011) == 200.011
    rhythm.note(Stamp("camera", 1, 200.05, restarts=1))
    assert rhythm.next_gap(200.051) == pytest.approx(200.065)


def test_pictures_go_first_and_what_waits_is_not_lost():
    board, reader = Board(), Reader()
    frames = FramesPanel("frames", {"out": "frame"}, "", [])
    traces = TracesPanel("traces", {"out": "activity"}, 30, [], [])
    board.begin(None, "", [frames, traces], "live")

    def advance():
        board.controls([{"version": board.version}])
        for panel, value in (frames, Frame(np.eye(4))), (traces, activity(0, [0, 0, 0])):
            panel.offer("out", Stamp("camera", 0, 0.0), value, board.version)

    def told(is_whole):
        [news] = decode(board.news(reader, is_whole))
        return {*news["panels"], *news.keys() & {"controls"}}

    advance()
    assert told(False) == {"0", "1", "controls"}  # a new run is always whole
    advance()
    assert [told(False), told(True), told(True)] == [{"0"}, {"1", "controls"}, set()]
    reader.wishes[0] = Wish(seen=frames.version, is_in_sight=False)
    advance()
    assert told(True) == {"1", "controls"}
    board.close()
    assert told(False) == {"0"}


def test_a_learning_curve_stays_while_later_runs_try_what_was_learned():
    board, curves = Board(), CurvesPanel("learner.progress", {"out": "policy"})
    board.begin(None, "", [curves, FramesPanel("frames", {"out": "frame"}, "", [])], "live")
    curves.offer("out", None, PolicyProgress(1, 0.5), board.version)
    for _ in range(2):
        board.begin(None, "", [], "live")
    curves.offer("out", None, PolicyProgress(2, 0.4), board.version)
    [news] = decode(board.news(Reader()))
    [panel] = news["panels"].values()
    assert (panel["title"], panel["caption"]) == ("learner.progress, earlier", "1 updates")
