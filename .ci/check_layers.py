"""Fail if a folder imports one that it may not, or a library that belongs elsewhere."""

import ast
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
MAY_IMPORT = {
    "pipeline": set(),
    "sources": {"pipeline"},
    "operators": {"pipeline"},
    "sinks": {"pipeline"},
    "apps": {"pipeline", "sources", "operators", "sinks"},
}
# A machine with only NumPy, SciPy, Numba and Torch must be able to run the algorithms.
CONFINED = {
    "ray": ("pipeline/engines/", "pipeline/transport/", "pipeline/testing.py"),
    "msgspec": ("pipeline/transport/", "pipeline/recording/"),
    "zmq": ("pipeline/transport/", "sources/", "sinks/"),
    "aiohttp": ("sinks/view/server.py",),
    "prometheus_client": ("sinks/view/server.py", "sinks/view/metrics.py"),
    "typer": ("apps/",),
    "rich": ("apps/",),
}


def imported(path):
    package = ["ranvier", *path.relative_to(ROOT).parts[:-1]]
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = node.module.split(".") if node.module else []
            yield from ([*base, *module, alias.name] for alias in node.names)


def faults():
    for folder, allowed in MAY_IMPORT.items():
        for path in sorted((ROOT / folder).rglob("*.py")):
            name = path.relative_to(ROOT).as_posix()
            for top, *rest in imported(path):
                if top == "ranvier" and rest and rest[0] not in {folder, *allowed}:
                    yield f"{name} may not import ranvier.{rest[0]}"
                if top in CONFINED and not name.startswith(CONFINED[top]):
                    yield f"{name} may not import {top}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or 0)
