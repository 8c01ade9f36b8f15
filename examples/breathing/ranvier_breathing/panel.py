"""The breathing rate in the live view."""

from collections import deque

from ranvier.sinks import Panel
from ranvier_breathing import Breath


class BreathPanel(Panel):
    """The rate of the last hundred breaths."""

    payload = Breath
    takes_every_message = True

    def setup(self, graph):
        self.recent = deque(maxlen=100)

    def take(self, stamp, breath):
        self.recent.append((stamp.time, 1 / breath.duration))

    def draw(self):
        times, rates = zip(*self.recent, strict=True)
        seconds = [time - times[-1] for time in times]
        caption = f"{rates[-1]:.1f} breaths a second"
        return self.lines(seconds, {"rate": rates}, x_label="seconds", caption=caption)
