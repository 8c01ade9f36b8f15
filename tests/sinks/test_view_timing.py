"""When the page gets what."""

import numpy as np
import pytest
from view_kit import activity, decode, panels_of, sending

from ranvier.pipeline import Activity, Frame, PolicyProgress, Stamp
from ranvier.sinks.view.board import Board, Reader
from ranvier.sinks.view.panels.base import PanelRequest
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
    frames, traces = panels_of(sending(frames=Frame, activity=Activity))
    board.begin(None, "", [frames, traces], "live")

    def advance():
        board.controls([{"version": board.version}])
        for panel, value in (frames, Frame(np.eye(4))), (traces, activity(0, [0, 0, 0])):
            panel._offer(panel.output, Stamp("camera", 0, 0.0), value, board.version)

    def told(is_whole):
        [news] = decode(board.news(reader, is_whole))
        return {*news["panels"], *news.keys() & {"controls"}}

    advance()
    assert told(False) == {"0", "1", "controls"}  # a new run is always whole
    advance()
    assert [told(False), told(True), told(True)] == [{"0"}, {"1", "controls"}, set()]
    reader.requests[0] = PanelRequest(seen=frames.version, is_in_sight=False)
    advance()
    assert told(True) == {"1", "controls"}
    board.close()
    assert told(False) == {"0"}


def test_a_learning_curve_stays_while_later_runs_try_what_was_learned():
    board, [frames, curves] = Board(), panels_of(sending(progress=PolicyProgress, frames=Frame))
    board.begin(None, "", [curves, frames], "live")
    curves._offer("node.progress", None, PolicyProgress(1, 0.5), board.version)
    for _ in range(2):
        board.begin(None, "", [], "live")
    curves._offer("node.progress", None, PolicyProgress(2, 0.4), board.version)
    [news] = decode(board.news(Reader()))
    [panel] = news["panels"].values()
    assert (panel["title"], panel["caption"]) == ("node.progress, earlier", "1 updates")
