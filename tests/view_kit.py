"""Reaching a live view: over plain HTTP, and with a headless Chromium."""

import contextlib
import http.client
import json
import os
import shutil
from urllib.parse import urlsplit

import numpy as np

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
    """The news, as the page reads them."""
    start = 4 + int.from_bytes(body[:4], "little")

    def with_arrays(item):
        if "$" in item:
            return np.frombuffer(body, item["$"], item["length"], start + item["at"])
        return item

    return json.loads(body[4:start], object_hook=with_arrays)


def news(address, after=0):
    status, body = ask(address, f"/news?after={after}")
    assert status == 200, body
    return decode(body)
