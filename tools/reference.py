"""Writes the reference pages and the pinned listing from the code. `make reference` runs it."""

import importlib
import inspect
import re
from pathlib import Path

import surface
from listing import listing

ROOT = Path(__file__).parent.parent
LISTING = "tests/public.txt"
_WIDTH = 100
_NOTICE = "<!-- `make reference` writes this page from the code. -->"


def generated():
    """The text of each generated file, by its path in the repository."""
    return {LISTING: listing(), "docs/api.md": _api_page(), "docs/commands.md": _command_page()}


def _api_page():
    rows = ["| Module | Names |", "|---|---|"]
    parts = []
    for module in surface.MODULES:
        items = surface.items_of(module)
        rows.append(f"| [`{module}`](#{module.replace('.', '')}) | {_names(items)} |")
        parts += [f"## `{module}`", _prose(inspect.getdoc(importlib.import_module(module)))]
        for item in items:
            parts += _entry(item)
    about = (
        "Every public name. [Compatibility](compatibility.md) says what that promises. A default "
        "of\n`live(…)` marks a parameter that `Run.set` may change."
    )
    return _page("Python API", about, "\n".join(rows), *parts)


def _page(title, *parts):
    return "\n\n".join(filter(None, [_NOTICE, f"# {title}", *parts])) + "\n"


def _names(items):
    return ", ".join(item.name for item in items)


def _entry(item):
    item, parent = _without_inherited(item)
    parts = [f"### `{item.name}`"]
    if item.signature is not None:
        parts.append(f"```\n{_definition(item, parent)}\n```")
    elif issubclass(item.value, Exception):
        bases = " and ".join(f"`{base.__name__}`" for base in item.value.__bases__)
        parts.append(f"Derives from {bases}.")
    is_shown_above = item.signature is not None
    notes = [_note(m) for m in item.members if m.doc or not (m.kind and is_shown_above)]
    return [*parts, _ports(item), _prose(item.doc), "\n".join(notes)]


def _without_inherited(item):
    """A node's entry leaves out the parameters that it has, unchanged, from a public node."""
    if not surface.is_node(item.value):
        return item, None
    for base in item.value.__mro__[1:]:
        package = importlib.import_module(".".join(base.__module__.split(".")[:2]))
        if base.__name__ in getattr(package, "__all__", ()) and base._layout.parameters:
            ours, theirs = item.value._layout.parameters, base._layout.parameters
            own = [
                p for name, p in item.signature.parameters.items() if ours[name] != theirs.get(name)
            ]
            item.signature = item.signature.replace(parameters=own)
            item.members = [m for m in item.members if m.name not in theirs]
            return item, base.__name__
    return item, None


def _definition(item, parent):
    shown = surface.show_parameters(item.signature, with_types=True)
    shown += [f"… those of {parent}"] if parent else []
    lines = [f"{item.name}("]
    for number, text in enumerate(shown):
        text += "," if number + 1 < len(shown) else ""
        if len(lines[-1]) + len(text) >= _WIDTH and number:
            lines.append("   ")
        lines[-1] += f" {text}" if number else text
    return "\n".join(lines) + ")" + _returned(item.signature)


def _returned(signature):
    annotation = signature.return_annotation
    return "" if annotation in (None, signature.empty) else f" -> {surface.show_type(annotation)}"


def _ports(item):
    sentences = []
    for side, label in (("input", "In"), ("output", "Out")):
        if ports := [_port(member) for member in item.members if member.kind == side]:
            sentences.append(f"**{label}:** {', '.join(ports)}.")
    return " ".join(sentences)


def _port(member):
    traits = {"_optional": " (optional)", "_retain": " (retained)"}
    said = "".join(text for name, text in traits.items() if getattr(member.value, name, False))
    return f"`{member.name}: {surface.show_type(member.annotation)}`{said}"


def _note(member):
    head = member.name
    if member.signature is not None:
        shown = surface.show_parameters(member.signature, with_types=True)
        head += f"({', '.join(shown)}){_returned(member.signature)}"
    doc = _prose(member.doc).replace("\n", "\n  ").replace("\n  \n", "\n\n")
    return f"- `{head}`: {doc}" if doc else f"- `{head}`"


def _prose(doc):
    """A docstring as Markdown: examples are fenced, and a star or a bracket stays what it is."""
    paragraphs = []
    for paragraph in re.split(r"\n\n+", doc or ""):
        if paragraph.startswith(">>>"):
            paragraphs.append(f"```pycon\n{paragraph}\n```")
        else:
            paragraphs.append(re.sub(r"(`[^`]*`)|([*<])", lambda m: m[1] or f"\\{m[2]}", paragraph))
    return "\n\n".join(paragraphs)


def _command_page():
    rows, parts = ["| Command | Does |", "|---|---|"], []
    for name, command in surface.commands().items():
        summary, _, more = inspect.cleandoc(command.help).partition("\n\n")
        rows.append(f"| [`{name}`](#ranvier-{name}) | {summary} |")
        table = ["| Argument or option | Default | Meaning |", "|---|---|---|"]
        parts += [f"## `ranvier {name}`", more, "\n".join([*table, *map(_row, command.params)])]
    about = (
        "`ranvier COMMAND --help` prints the same. Bad input exits non-zero, with its cause on "
        "standard\nerror. Ctrl-C ends a run and keeps its results."
    )
    return _page("Commands", about, "\n".join(rows), *parts)


def _row(parameter):
    meaning = re.sub(r"\s*\[default: .*\]", "", parameter.help or "")
    low, high = parameter.min, parameter.max
    if high is not None:
        meaning += f" At most {high:g}." if low is None else f" From {low:g} to {high:g}."
    cells = f"`{surface.show_flag(parameter)}`", surface.show_default(parameter), meaning
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


if __name__ == "__main__":
    for name, text in generated().items():
        (ROOT / name).write_text(text, encoding="utf-8", newline="\n")
