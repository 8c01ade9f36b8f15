"""Run the benchmarks, and write their tables and plots into docs/performance.md.

A section is a block of that page, which names its script in this folder and any arguments:

    <!-- benchmark calcium/speed $CAIMAN_PYTHON -->
    <!-- end -->

What the script prints becomes the block, and the PNG files that it saves in its working folder go
beside the page. A section that fails or is skipped keeps its figures and the date under them.
"""

import argparse
import datetime
import os
import platform
import re
import shlex
import shutil
import string
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGE = HERE.parent / "docs" / "performance.md"
BLOCK = re.compile(
    r"^<!-- benchmark (?P<name>\S+)(?P<arguments>[^\n]*?) -->\n(?P<body>.*?)^<!-- end -->$",
    re.MULTILINE | re.DOTALL,
)


class SectionFailed(Exception):
    pass


def blocks(text):
    return {block["name"]: block for block in BLOCK.finditer(text)}


def command_of(block, scripts):
    try:
        words = [string.Template(w).substitute(os.environ) for w in shlex.split(block["arguments"])]
    except KeyError as unset:
        raise SectionFailed(f"it needs the environment variable {unset.args[0]}") from None
    return [sys.executable, scripts / f"{block['name']}.py", *map(absolute, words)]


def absolute(word):
    """Scripts run in a folder of their own, where a relative path would lead nowhere."""
    return os.path.abspath(word) if os.sep in word and os.path.exists(word) else word


def machine():
    cpus = Path("/proc/cpuinfo")
    named = cpus.exists() and re.search(r"model name\s*: (.*)", cpus.read_text())
    return f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}"


def rewrite(name, page, scripts):
    """Run one section, and put what it gives in the page."""
    command = command_of(blocks(page.read_text("utf-8"))[name], scripts)
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    if data := os.environ.get("RANVIER_DATA"):
        environment["RANVIER_DATA"] = os.path.abspath(data)
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdout=subprocess.PIPE, encoding="utf-8"
        )
        if done.returncode or not done.stdout.strip():
            raise SectionFailed("its script failed" if done.returncode else "it printed nothing")
        for plot in Path(folder).glob("*.png"):
            shutil.copy(plot, page.parent)
    body = f"\n{done.stdout.strip()}\n\n*Measured on {datetime.date.today()}, on {machine()}.*\n\n"
    print(body, end="", flush=True)
    text = page.read_text("utf-8")  # again, as the prose may have been edited meanwhile
    start, end = blocks(text)[name].span("body")
    page.write_text(text[:start] + body + text[end:], "utf-8", newline="\n")


def main(arguments=None, page=PAGE, scripts=HERE):
    known = list(blocks(page.read_text("utf-8")))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(known)}")
    parser.add_argument("--skip", nargs="+", default=[], metavar="SECTION")
    options = parser.parse_args(arguments)
    for name in options.sections + options.skip:
        if name not in known:
            parser.error(f"there is no section '{name}'; choose from {', '.join(known)}")
    failures = []
    for name in options.sections or known:
        print(f"{'Skipping' if name in options.skip else 'Running'} {name}", flush=True)
        try:
            if name not in options.skip:
                rewrite(name, page, scripts)
        except SectionFailed as failure:
            failures.append(f"{name} was not measured: {failure}. Its old figures stay.")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
