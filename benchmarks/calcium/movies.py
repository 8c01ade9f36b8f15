"""The movies that the calcium benchmarks share, and the independent simulator and scorer."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("RANVIER_DATA", ROOT.parent / "shared"), "calcium")
CACHE = ROOT / "build" / "calcium"


@dataclass(frozen=True)
class Case:
    name: str
    fps: float
    diameter: float
    decay: float
    simulation: str = ""
    """Options of simulate.py. Empty for the real movie."""

    @property
    def title(self) -> str:
        if not self.simulation:
            return f"`{self.name}.tif`"
        cells = self.simulation.split("--cells ")[1].split()[0]
        kind = "Reference" if self == REFERENCE else "Simulated"
        return f"{kind}: {cells} cells of {self.diameter} px, {self.fps} Hz"

    def files(self) -> tuple[Path, Path]:
        """The movie and its truth, simulated on first use."""
        if not self.simulation:
            return DATA / "demoMovie.tif", DATA / "demoMovie_batch_cnmf.npz"
        folder = CACHE / self.name
        if not (folder / "truth.npz").exists():
            looks = f"--fps {self.fps} --radius {self.diameter / 2} --decay {self.decay}"
            options = f"{self.simulation} {looks}".split()
            subprocess.run([sys.executable, DATA / "simulate.py", folder, *options], check=True)
        return folder / "movie.tif", folder / "truth.npz"


REFERENCE = Case("reference", 30, 12, 0.5, "--size 512 --cells 400 --frames 1500 --seed 0")
REAL = Case("demoMovie", 10, 12, 0.75)
OTHERS = [
    Case("small-cells", 15, 7, 1.0, "--size 160 220 --cells 120 --frames 1200 --seed 11"),
    Case("large-cells", 20, 16, 0.6, "--size 256 --cells 50 --frames 1500 --seed 12 --photons 5"),
    Case("fast", 60, 10, 0.25, "--size 128 --cells 35 --frames 3000 --seed 13 --motion 2"),
]


def score(reference, result) -> dict[str, float]:
    spec = importlib.util.spec_from_file_location("score", DATA / "score.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.score(reference, result)
