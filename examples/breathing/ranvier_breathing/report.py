"""The breathing rate in `ranvier report`."""

from matplotlib.figure import Figure

from ranvier.apps.report import ReportSection
from ranvier_breathing import Breath


class BreathSection(ReportSection):
    """A line for each output's rate, and the number of breaths at the top of the report."""

    payload = Breath

    def write(self, document):
        figure = Figure(figsize=(10.4, 3), layout="constrained")
        axes = figure.subplots()
        for output in self.outputs:
            rates = {at: 1 / breath.duration for at, breath in self.experiment.values(output)}
            axes.plot([*rates], [*rates.values()], ".-", label=output)
        axes.set(xlabel="seconds", ylabel="breaths a second")
        axes.legend()
        document.heading("Breathing")
        document.figure(figure, "The breathing rate over the run")

    def headlines(self):
        return {"breaths": sum(1 for each in self.outputs for _ in self.experiment.values(each))}
