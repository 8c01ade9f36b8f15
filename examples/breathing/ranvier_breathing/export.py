"""The table of breaths in `ranvier export`."""

from ranvier.apps.export import Export
from ranvier_breathing import Breath


class BreathExport(Export):
    """`breaths.csv`, with a line for each breath."""

    payload = Breath

    def tables(self):
        rows = (
            (f"{ended - breath.duration:.6f}", output, breath.duration, breath.peak_flow)
            for output in self.outputs
            for ended, breath in self.experiment.values(output)
        )
        yield "breaths.csv", ("seconds", "output", "duration", "peak_flow"), rows
