"""Learning footprints and background from averages of a few frames."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..kernels import Floats, Ints
from .background import adapt_background, remove_background, spread_knots, tents
from .camera import estimate_offset
from .component import ACTIVE, Component, corner_for
from .demixing import Demixing
from .detection import Detector
from .filters import blur
from .footprints import Footprints
from .patches import overlaps, paint, project, project_movie
from .shapes import is_cell_like, measure, E

STARTUP_BINS = 12
ROUND = 3
_WINDOW_BYTES = 100 << 20


@dataclass(eq=False)
class Learner:
    diameter: float
    frames_per_bin: int
    components: list[Component] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    bins: int = 0
    version: int = 0

    def __call__(self, image: Floats) -> Footprints | None:
        if not self.bins:
            slots = min(max(_WINDOW_BYTES // image.nbytes, 24), int(E("WIN", 240))) // ROUND * ROUND
            self.residuals = np.zeros((slots, *image.shape), np.float32)
            self.side = min(4 * math.ceil(self.diameter * E("SIDE", 2) / 4), *image.shape)
            self.spacing = round(E("SPACING", 4) * self.diameter)
        self.residuals[self.bins % len(self.residuals)] = image
        self.bins += 1
        if self.bins < STARTUP_BINS or self.bins % ROUND:
            return None
        if self.bins == STARTUP_BINS:
            self._start()
            slots = range(STARTUP_BINS)
        else:
            first = (self.bins - ROUND) % len(self.residuals)
            slots = range(first, first + ROUND)
        glows = self._explain(slots)
        self._grow()
        self._refine()
        self._merge()
        self._judge()
        if self.bins > STARTUP_BINS:
            rate = 1 / min(self.bins, E("REST", 40))
            for slot, glow in zip(slots, glows):
                fading = float(glow[::8, ::8].mean()) / self.brightness / E("FADE", 20)
                adapt_background(self.residuals[slot], glow, rate, fading, self.offset, self.resting, self.texture, self.certainty)
        return self._publish()

    @property
    def filled(self) -> Floats:
        return self.residuals[: self.bins]

    def _start(self) -> None:
        movie = self.filled
        self.offset = estimate_offset(movie)
        self.resting = movie.mean(0)
        light = blur(self.resting - np.float32(self.offset), self.diameter / 3)
        self.brightness = max(float(light.mean()), 1e-12)
        self.texture = np.clip(light / np.float32(self.brightness), 0.1, 3)
        self.detector = Detector(self.diameter)
        self.problem = self._pose(1.0, 1e-6 * self.brightness)
        scratch = movie.copy()
        for image in scratch:
            glow = self._glow(self.problem.solve(image))
            image -= self.resting + self.texture * glow
        self.detector.calibrate(scratch)
        self.certainty = np.full_like(self.resting, (self.detector.typical_noise / E("TEX", 0.2)) ** 2)

    def _glow(self, knots):
        down, across = (tents(side, self.spacing) for side in self.resting.shape)
        return spread_knots(knots.reshape(len(down), -1), down, across)

    def _pose(self, noise, tolerance):
        corners = np.array([(c.top, c.left) for c in self.components], np.int64).reshape(-1, 2)
        patches = np.array([c.patch for c in self.components], np.float32).reshape(-1, self.side, self.side)
        return Demixing.of(corners, patches, self.resting, self.texture, self.spacing, noise, tolerance)

    def _explain(self, slots):
        count, problem = len(self.components), self.problem
        noise = np.array([c.trace_noise for c in self.components], np.float32)
        glows, traces = [], []
        for slot in slots:
            image = self.residuals[slot]
            solution = problem.solve(image)
            amounts = np.where(solution[:count] > ACTIVE * noise, solution[:count], np.float32(0))
            activity = np.zeros_like(image)
            paint(activity, problem.corners, problem.patches, amounts)
            glows.append(self._glow(solution[count:]))
            remove_background(image, self.resting, self.texture, glows[-1], activity, image)
            self.detector.observe(image, activity, slot)
            traces.append(amounts)
        new = np.transpose(traces)
        span = slice(slots.start, slots.stop)
        old = np.array([c.trace[span] for c in self.components]).reshape(new.shape)
        gained, lost = (np.square(part / noise[:, None]).sum(1).tolist() for part in (new, old))
        for c, values, more, less in zip(self.components, new, gained, lost):
            if more or less:
                c.trace[span] = values
                c.fresh += more
                c.past += less
        return glows

    def _grow(self):
        movie = self.filled
        steps = np.arange(self.side, dtype=np.float32)
        for y, x, slot in self.detector.take_candidates():
            top, left = corner_for(y, x, self.side, self.resting.shape)
            bell = [np.exp(-0.5 * ((steps + c - m) / (0.3 * self.diameter)) ** 2) for c, m in ((top, y), (left, x))]
            patch = np.outer(*bell).astype(np.float32)
            noise = self.detector.noise_at(y, x)
            c = Component(top, left, patch, np.zeros(len(self.residuals), np.float32), noise, self.bins, measure(patch), 1.0)
            c.adopt(patch)
            flash = project_movie(movie[slot : slot + 1], top, left, c.patch)[0] / c.norm / noise
            if flash < E("FLASH", 3):
                continue
            ok = True
            for _ in range(2):
                c.fit_trace(movie, self.resting)
                ok = ok and c.fit_shape(movie, self.diameter)
            if ok and c.evidence > E("KEEP", 25):
                c.fresh = math.inf
                self.components.append(c)
            else:
                c.release(movie)

    def _refine(self):
        movie = self.filled
        if not self.components:
            return
        centres = np.array([c.centre for c in self.components])
        due = np.array([c.fresh > E("FRESH", 0.3) * min(c.evidence, 20000) for c in self.components])
        for k, c in enumerate(self.components):
            if c.born == self.bins:
                due |= np.hypot(*(centres - centres[k]).T) < self.diameter
        self.changed = []
        for k in np.flatnonzero(due):
            c = self.components[k]
            c.noise = self.detector.noise_at(*c.centre)
            c.fit_trace(movie, self.resting)
            if not c.fit_shape(movie, self.diameter):
                c.evidence = 0
            self.changed.append(c)

    def _merge(self):
        changed = set(map(id, self.changed))
        cs = self.components
        if not cs:
            return
        corners = np.array([(c.top, c.left) for c in cs], np.int64)
        patches = np.array([c.patch for c in cs])
        gone = set()
        for i, j, shared in zip(*(part.tolist() for part in overlaps(corners, patches))):
            a, b = cs[i], cs[j]
            if i == j or i in gone or j in gone or not (id(a) in changed or id(b) in changed):
                continue
            overlap = shared / (a.norm * b.norm)
            if overlap < E("OV0", 0.15):
                continue
            agree = float(a.trace @ b.trace) / (float(np.linalg.norm(a.trace) * np.linalg.norm(b.trace)) + 1e-30)
            if overlap > E("OV1", 0.8) or (agree > E("AG", 0.85)) or (overlap > E("OV2", .6) and agree > E("AG2", .6)):
                keep, drop = sorted((i, j), key=lambda k: (cs[k].cell < 0, cs[k].cell, -cs[k].evidence))
                cs[drop].release(self.filled)
                for _ in range(2):
                    cs[keep].fit_trace(self.filled, self.resting)
                    cs[keep].fit_shape(self.filled, self.diameter)
                gone.add(drop)
                if cs[drop].cell >= 0:
                    self.owners = [cs[keep].cell if o == cs[drop].cell else o for o in self.owners]
        self.components = [c for k, c in enumerate(cs) if k not in gone]
        self.changed = [c for c in self.changed if c in self.components]

    def _judge(self):
        for c in self.changed:
            if c.cell < 0:
                if c.evidence > E("ACCEPT", 80) and is_cell_like(c.shape, self.diameter):
                    c.cell, c.strikes = len(self.owners), 0
                    self.owners.append(c.cell)
            else:
                c.strikes = 0 if is_cell_like(c.shape, self.diameter, E("SLACK", 1.1)) and c.evidence > 40 else c.strikes + 1
                if c.strikes >= 2 or not c.evidence:
                    self.owners = [-1 if o == c.cell else o for o in self.owners]
                    c.cell = -1
        kept = []
        for c in self.components:
            if c.cell < 0 and c.evidence + c.fresh < min(20 + E("AGE", .3) * (self.bins - c.born), 80):
                c.release(self.filled)
            else:
                kept.append(c)
        self.components = kept

    def _publish(self):
        noise = np.array([c.noise for c in self.components], np.float32) * np.float32(math.sqrt(self.frames_per_bin))
        self.problem = p = self._pose(noise, 0.05 * self.detector.typical_noise)
        row_of = {c.cell: k for k, c in enumerate(self.components) if c.cell >= 0}
        rows = np.array([row_of.get(o, -1) for o in self.owners], np.int64)
        count = len(noise)
        light = p.at_rest[:count] / p.diagonal[:count] - np.float32(self.offset)
        self.version += 1
        return Footprints(self.version, np.array(sorted(row_of), np.int64), rows, light, self.resting.copy(), p)
