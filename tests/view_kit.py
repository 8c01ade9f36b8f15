"""Reaching a live view: over plain HTTP, and with a headless Chromium."""

import contextlib
import http.client
import itertools
import json
import os
import shutil
import struct
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from graph_kit import until

from ranvier.pipeline import Activity, Cells, Frame, Graph, Node, Output, every
from ranvier.sinks import Panel
from ranvier.sinks.view.panels.choice import choose_panels, registered_panels

MARKUP = "<img src=x><b id=injected>&amp;"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE = [
    *"--disable-gpu --disable-quic --no-first-run --disable-background-networking".split(),
    *"--disable-component-update --disable-sync".split(),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    is_root = hasattr(os, "geteuid") and os.geteuid() == 0
    with sync_playwright() as playwright:
        options = {"executable_path": CHROMIUM, "args": _OFFLINE, "chromium_sandbox": not is_root}
        with playwright.chromium.launch(**options) as browser:
            yield browser


def ask(address, path, body=None, headers=None, token=True):
    """The status and the body. With a `body`, it is a POST."""
    parts = urlsplit(address)
    known = {"Authorization": f"Bearer {parts.query.removeprefix('token=')}"} if token else {}
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        method, text = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, text, known | (headers or {}))
        response = connection.getresponse()
        return response.status, response.read()


def decode(body):
    """Each of the news in an answer, as the page reads them."""
    while body:
        text, size = struct.unpack_from("<II", body)
        arrays = body[8 + text : 8 + text + size]

        def with_arrays(item, arrays=arrays):
            if "$" in item:
                return np.frombuffer(arrays, item["$"], item["length"], item["at"])
            return item

        yield json.loads(body[8 : 8 + text], object_hook=with_arrays)
        body = body[8 + text + size :]


def news(address):
    status, body = ask(address, "/news")
    assert status == 200, body
    [latest] = decode(body)
    return latest


def await_news(address, condition):
    """The first news of which the condition holds. What it looks for need not be there yet."""

    def attempt():
        latest = news(address)
        with contextlib.suppress(LookupError):
            return condition(latest) and latest
        return None

    return until(attempt)


CENTRES = np.array([[12, 12], [12, 40], [36, 26]], np.float32)


def cells():
    y, x = np.mgrid[-6:7, -6:7]
    patches = np.stack([np.hypot(y, x) <= 5] * 3).astype(np.float32)
    image = np.random.default_rng(0).random((48, 56), np.float32)
    return Cells(1, np.arange(3), CENTRES, CENTRES.astype(np.int64) - 6, patches, image)


def partly_silent():
    """The last cell is."""
    whole = cells()
    parts = whole.ids, whole.centres, whole.corners, whole.patches
    active, silent = ([part[rows] for part in parts] for rows in (slice(2), slice(2, 3)))
    return Cells(1, *active, whole.image, None, None, None, *silent)


def activity(index, dff, shift=(0.0, 0.0), spikes=(0, 0, 0)):
    dff, spikes = np.array(dff, np.float32), np.array(spikes, np.float32)
    return Activity(index, dff, dff, spikes, spikes, 0, CENTRES, shift, 1.0, False)


class Rig(Node):
    """Stands for a microscope and its analysis. Cell 0 rises to 0.5 on every fourth frame."""

    fps: float = 30
    side: int = 56
    frames = Output[Frame]()
    activities = Output[Activity]()
    found = Output[Cells](retain=True)

    def is_live(self):
        return True

    @every(lambda self: 1 / self.fps)
    def acquire(self):
        index = self.stamp.seq
        if not index:
            self.found.send(partly_silent())
        pixels = np.random.default_rng(index).integers(100, 900, (48, self.side), np.uint16)
        self.frames.send(Frame(pixels, index))
        self.activities.send(activity(index, [0.5 * (index % 4 == 0), 0, 0]))


def panels_of(graph):
    return choose_panels(graph.describe(), registered_panels())


def sending(**payloads):
    """A graph of one node, "node", with outputs of these names and types."""
    ports = {name: Output[payload]() for name, payload in payloads.items()}
    graph = Graph()
    graph.add("node", type("Sender", (Node,), ports)())
    return graph


class EveryForm(Panel):
    """One panel for each form that needs no script."""

    payload = Activity
    forms = itertools.cycle(["empty", "lines", "table", "text", "picture"])

    @classmethod
    def outputs(cls, graph):
        return graph.outputs(Activity) * 5

    def setup(self, graph):
        self.title = next(self.forms)

    def draw(self):
        return {
            "empty": self.lines([], {"a": []}, caption=0),
            "lines": self.lines([2, 1], {MARKUP: [1, np.nan], "b": [3, 4]}, caption=Path("1")),
            "table": self.table([MARKUP, 2], [[MARKUP, np.nan]]),
            "text": self.text(MARKUP),
            "picture": self.picture(np.random.default_rng(0).random((4, 5, 3))),
        }[self.title]
