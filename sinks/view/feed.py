"""Carrying one run's samples, counts and parameters to the page's process."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

from ranvier.pipeline import Histogram, Run, Stamp, Stats, Tap
from ranvier.pipeline.base.stamp import now
from ranvier.pipeline.codec.parcel import pack
from ranvier.pipeline.codec.type_names import with_labels
from ranvier.pipeline.model.drawing import as_svg
from ranvier.pipeline.model.plan import Plan

from .controls import describe_controls, set_from_text
from .health import Monitor, deadlines_of
from .panels.choice import choose_panels
from .rhythm import Rhythm

_PAUSE = 0.115  # and then until a gap: every fourth frame at 30 Hz
_STATS_EVERY = 1.0


def as_sample(output: str, stamp: Stamp | None, value: Any) -> tuple[Any, ...]:
    """As on a disk, so that the page's process need not import a user's classes."""
    parcel = pack(value)
    return output, stamp, with_labels(parcel.tree), parcel.arrays


class Feed:
    """Only its own threads ever wait for the page's process, and meanwhile the taps drop."""

    def __init__(
        self,
        run: Run,
        send: Callable[..., bool],
        progress: Callable[[], str],
        await_earlier: Callable[[], object],
    ) -> None:
        self.run = run
        self._send = send
        self._progress = progress
        self._taps: dict[str, Tap[Any]] = {}
        self._monitor = Monitor(run)
        self._rhythm = Rhythm()
        self._beating = next((each.source for each in self._monitor.timed if each.source), None)
        self._latencies: dict[str, Histogram] = {}
        self._is_over = threading.Event()
        self._describing = threading.Lock()
        self._thread = threading.Thread(
            target=self._serve, args=[await_earlier], name="ranvier-view", daemon=True
        )
        self._thread.start()

    def finish(self, timeout: float | None) -> bool:
        """Send the last of it. False if that takes longer."""
        self._is_over.set()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def stop(self) -> None:
        self.run._supervisor.interrupt("stopped")

    def set(self, node: str, name: str, text: str) -> object:
        return set_from_text(self.run, node, name, text)

    def send_controls(self) -> None:
        with self._describing:  # or older values could overtake newer ones
            self._send("controls", describe_controls(self.run))

    def _serve(self, await_earlier: Callable[[], object]) -> None:
        await_earlier()
        run, supervisor = self.run, self.run._supervisor
        panels, sampling = choose_panels(Plan(run._graph._in_order(), run._graph._edges))
        kind = "recorded" if supervisor.is_recorded else "live"
        self._send("begin", self._monitor, as_svg(run._plan), panels, kind)
        self.send_controls()
        for source, (size, interval) in sampling.items():
            self._taps[str(source)] = run._sample(source, size, interval)
        counting = threading.Thread(target=self._count, name="ranvier-view-stats", daemon=True)
        counting.start()
        began = now()
        while self._await_gap(began + _PAUSE) and not supervisor.ended.is_set():
            began = now()
            if not self._send_samples():
                break
        self._is_over.set()
        counting.join()
        self._send_samples()
        self._send_stats()

    def _count(self) -> None:
        """Apart from the samples, since a node that hangs is slow to give its counts."""
        while self._send_stats() and self._await_gap(now() + _STATS_EVERY):
            self.send_controls()

    def _await_gap(self, earliest: float) -> bool:
        """False once it is over."""
        return not self._is_over.wait(self._rhythm.next_gap(max(earliest, now())) - now())

    def _send_stats(self) -> bool:
        supervisor = self.run._supervisor
        has_ended, stats = supervisor.ended.is_set(), self.run.stats()
        failures = [f"'{failure.node}' failed: {failure.reason}" for failure in supervisor.failures]
        self._note_latencies(stats)
        deadlines = deadlines_of(self.run)
        return self._send("stats", now(), stats, deadlines, self._progress(), failures, has_ended)

    def _note_latencies(self, stats: Stats) -> None:
        timed = [each.node for each in self._monitor.timed if each.source == self._beating]
        before, self._latencies = self._latencies, {n: stats.nodes[n].latency for n in timed}
        recent = (self._latencies[name].since(earlier) for name, earlier in before.items())
        self._rhythm.busy = max((each.percentile(75) for each in recent if each.count), default=0)

    def _send_samples(self) -> bool:
        samples = []
        for output, tap in self._taps.items():
            with contextlib.suppress(TimeoutError, EOFError):
                for _ in range(int(tap._size)):
                    value = tap.get(0)
                    samples.append(as_sample(output, tap.stamp, value))
            if tap.stamp and tap.stamp.origin == self._beating:
                self._rhythm.note(tap.stamp)
        return not samples or self._send("samples", samples)
