"""Which panels a graph gets, going by the types of its outputs."""

import itertools
import typing
from collections.abc import Iterator
from typing import Any

from ranvier.pipeline import (
    Activity,
    Boxes,
    Cells,
    Cloud,
    Frame,
    Segmentation,
    Step,
    Stimulus,
    Tracks,
)
from ranvier.pipeline.agents import Action, Episode, Message, Observation, Scene
from ranvier.pipeline.model.plan import Endpoint, Plan
from ranvier.pipeline.payloads.learning import (
    GameState,
    PolicyProgress,
    Progress,
    Tally,
    TeamProgress,
)

from ...actuators.log import Outcome
from .base import Panel
from .clouds import CloudPanel
from .curves import CurvesPanel
from .games import GamePanel
from .pictures import FramesPanel, SegmentsPanel
from .talk import TalkPanel
from .traces import TracesPanel
from .values import CommandsPanel, ValuesPanel

MOST_PANELS = 24
_INTERVAL, _CELLS_INTERVAL = 0.075, 2.0
_BATCH = 64
_EVERY_MESSAGE = (
    *(Activity, Stimulus, Outcome, Boxes, Tracks, Action, Episode),
    *(GameState, Tally, Progress, PolicyProgress, TeamProgress, float, int, bool),
)
"""Small ones, of which a batch goes to the page. Of any other type, only the newest does."""
_CURVES = {
    Progress: "progress",
    GameState: "state",
    Tally: "tally",
    PolicyProgress: "policy",
    Episode: "episode",
    TeamProgress: "team",
}
_NEWEST_ONLY = Frame, Cells, Segmentation, Step, Cloud, Scene, Observation, Message
KINDS = {kind.__name__: kind for kind in (*_EVERY_MESSAGE, *_NEWEST_ONLY)}
"""The types that decide on a panel, by the names that a recording gives them."""
_PICKS = "targets", "cells", "cell"
_BUILT_IN = "ranvier.operators", "ranvier.sources.games", "ranvier.sources.virtual", "ranvier.apps"


def choose_panels(plan: Plan) -> tuple[list[Panel], dict[Endpoint, tuple[int, float]]]:
    """The panels, and for each output that feeds one, the size and interval of its tap."""
    streams = _Streams(plan)
    makers = _imaging, _segments, _games, _clouds, _talk, _curves, _others
    panels = list(itertools.chain(*(make(streams) for make in makers)))[:MOST_PANELS]
    sampling = {
        output: (
            _BATCH if kind in _EVERY_MESSAGE else 1,
            _CELLS_INTERVAL if kind is Cells else _INTERVAL,
        )
        for output, kind in streams.kinds.items()
        if any(str(output) in panel.feeds for panel in panels)
    }
    return panels, sampling


class _Streams:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.kinds: dict[Endpoint, Any] = {
            Endpoint(name, port): typing.get_origin(output._type) or output._type
            for name, placed in self.plan.nodes.items()
            for port, output in placed.node._layout.outputs.items()
        }

    def of(self, kind: type, after: Endpoint | None = None) -> list[Endpoint]:
        """The outputs of this type; with `after`, only of its node and those that it leads to."""
        near = self.plan.downstream([after.node], with_feedback=False) if after else self.plan.nodes
        return [o for o, other in self.kinds.items() if other is kind and o.node in near]

    def last_of(self, kind: type) -> list[Endpoint]:
        """Those that no later node refines."""
        return [o for o in self.of(kind) if all(p.node == o.node for p in self.of(kind, o))]

    def picks(self, activity: Endpoint) -> list[tuple[str, str]]:
        """The live parameters that name cells, in the nodes that take this activity."""
        takers = [edge.target.node for edge in self.plan.edges if edge.source == activity]
        fields = {name: self.plan.nodes[name].node._layout.parameters for name in takers}
        return [
            (node, name)
            for node, known in fields.items()
            for name in _PICKS
            if name in known and known[name].is_live
        ]


def _feeds(**roles: list[Endpoint]) -> dict[str, str]:
    return {str(output): role for role, outputs in roles.items() for output in outputs}


def _imaging(streams: _Streams) -> Iterator[Panel]:
    for frames in streams.of(Frame):
        activity, cells = streams.of(Activity, frames)[:1], streams.of(Cells, frames)[:1]
        is_screen = any(step.node == frames.node for step in streams.of(Step))
        if activity or not (is_screen or streams.of(Segmentation, frames)):
            feeds = _feeds(frame=[frames], activity=activity, cells=cells)
            picks = streams.picks(activity[0]) if activity else []
            yield FramesPanel(str(frames), feeds, "".join(map(str, activity)), picks)
    for output in streams.of(Activity):
        feeds = _feeds(activity=[output], stimulus=streams.of(Stimulus, output))
        fps = getattr(streams.plan.nodes[output.node].node, "fps", None)
        picks, nodes = streams.picks(output), streams.plan.nodes
        on_dff = [name for name, _ in picks if getattr(nodes[name].node, "signal", "") == "dff"]
        yield TracesPanel(str(output), feeds, fps, picks, on_dff)


def _segments(streams: _Streams) -> Iterator[Panel]:
    for output in streams.last_of(Segmentation):
        yield SegmentsPanel(str(output), _feeds(take=[output]))


def _games(streams: _Streams) -> Iterator[Panel]:
    for steps in streams.of(Step):
        if streams.plan.is_source(steps.node):
            screen = [output for output in streams.of(Frame) if output.node == steps.node]
            state, tally = streams.of(GameState, steps)[:1], streams.of(Tally, steps)[:1]
            feeds = _feeds(step=[steps], screen=screen, state=state, tally=tally)
            yield GamePanel(str(steps), feeds)


def _clouds(streams: _Streams) -> Iterator[Panel]:
    for output in streams.last_of(Cloud):
        found = [boxes for boxes in streams.of(Boxes) if output in streams.of(Cloud, boxes)][-1:]
        tracks = streams.of(Tracks, found[0])[:1] if found else []
        feeds = _feeds(cloud=[output], boxes=[] if tracks else found, tracks=tracks)
        yield CloudPanel(str(output), feeds)


def _talk(streams: _Streams) -> Iterator[Panel]:
    for scene in streams.of(Scene):
        feeds = _feeds(scene=[scene], action=streams.of(Action, scene))
        yield TalkPanel("who is speaking to whom", feeds)


def _curves(streams: _Streams) -> Iterator[Panel]:
    for kind, role in _CURVES.items():
        for output in streams.of(kind):
            yield CurvesPanel(str(output), {str(output): role})


def _others(streams: _Streams) -> Iterator[Panel]:
    """What built-in operators pass among themselves gets none."""
    elsewhere = Frame, Activity, Cells, Segmentation, Step, Cloud, Boxes, Tracks, *_CURVES
    talk = Scene, Observation, Message, Action
    for output, kind in streams.kinds.items():
        module = type(streams.plan.nodes[output.node].node).__module__
        if kind is Outcome:
            yield CommandsPanel(str(output), _feeds(take=[output]))
        elif kind not in (*elsewhere, *talk) and not module.startswith(_BUILT_IN):
            yield ValuesPanel(str(output), _feeds(take=[output]))
