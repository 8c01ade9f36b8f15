"""A graph laid out from left to right, and drawn as SVG."""

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from .description import GraphDescription
from .plan import Edge
from .policies import Latest

Point = tuple[float, float]
COLOURS = "#4e79a7 #59a14f #b07aa1 #76b7b2 #edc948 #9c755f #ff9da7 #bab0ac".split()
_LETTER, _LINE, _GAP, _MARGIN = 6.8, 15.0, 22.0, 8.0
_SWEEPS = 8
FEWEST_BUNDLED = 4


@dataclass(eq=False)
class Box:
    """A node, an edge's label or, with no lines, a place where an edge crosses a column."""

    column: int
    lines: tuple[str, ...] = ()
    x: float = 0.0
    y: float = 0.0
    width: float = 0.0
    neighbours: list["Box"] = field(default_factory=list)

    @property
    def height(self) -> float:
        return _LINE * len(self.lines) + 8

    @property
    def room(self) -> float:
        """The height that it needs, so that its own edges' labels can be level with it."""
        sides = Counter[int]()
        for other in set(self.neighbours):
            if len(other.neighbours) == 2 and other.column % 2:
                sides[other.column] += round(other.height + _MARGIN)
        return max(self.height + _MARGIN, *sides.values(), 0)


class Route(NamedTuple):
    """The line along which an edge is drawn, and its label."""

    edge: Edge
    label: Box
    curve: list[Point]
    """A start, then three points for each cubic Bézier segment."""


class Drawing(NamedTuple):
    """Where each node and edge of a graph is drawn, in points."""

    width: float
    height: float
    nodes: dict[str, Box]
    routes: list[Route]


def describe_policy(edge: Edge) -> str:
    words = ["feedback"] if edge.feedback else []
    words.append(f"{type(edge.policy).__name__.lower()} {edge.policy.size}")
    if isinstance(edge.policy, Latest) and edge.policy.max_age:
        words.append(f"{edge.policy.max_age:g} s")
    return ", ".join(words)


def lay_out(graph: GraphDescription) -> Drawing:
    """Nodes take the even columns and labels the odd ones, so nothing overlaps. y runs down."""
    edges = [edge for edge in graph.edges if not edge.is_private]
    nodes: dict[str, Box] = {}
    for name, node in graph.nodes.items():
        senders = [e.source.node for e in edges if e.target.node == name and not e.feedback]
        column = max((nodes[s].column + 2 for s in senders if s in nodes), default=0)
        process = "own process" if node.process.startswith("<") else f"process {node.process}"
        nodes[name] = Box(column, (name, node.title, process))
    labels = _labels(edges, nodes)
    chains = [_chain(nodes[e.source.node], labels[e.name], nodes[e.target.node]) for e in edges]
    columns = defaultdict(list)
    for box in dict.fromkeys(itertools.chain(nodes.values(), *chains)):
        columns[box.column].append(box)
    width, height = _place([columns[number] for number in sorted(columns)])
    routes = [Route(e, chain[1], _curve(chain)) for e, chain in zip(edges, chains, strict=True)]
    return Drawing(width, height, nodes, routes)


def _labels(edges: list[Edge], nodes: dict[str, Box]) -> dict[str, Box]:
    """Many like edges from one output share one."""
    alike = defaultdict(list)
    for edge in edges:
        alike[edge.source, describe_policy(edge), nodes[edge.target.node].column].append(edge)
    labels = {}
    for ((sender, port), policy, column), group in alike.items():
        beside = nodes[sender].column + (-1 if column < nodes[sender].column else 1)
        shared = Box(beside, (f"{port} × {len(group)}", policy))
        for edge in group:
            own = Box(beside, (" → ".join(dict.fromkeys([port, edge.target.port])), policy))
            labels[edge.name] = own if len(group) < FEWEST_BUNDLED else shared
    return labels


def _chain(sender: Box, label: Box, receiver: Box) -> list[Box]:
    step = label.column - sender.column
    crossings = map(Box, range(label.column + step, receiver.column, step))
    chain = [sender, label, *crossings, receiver]
    for one, other in itertools.pairwise(chain):
        one.neighbours.append(other)
        other.neighbours.append(one)
    return chain


def _place(columns: list[list[Box]]) -> Point:
    left = _MARGIN
    for column in columns:
        width = 14 + _LETTER * max(13, *(len(line) for box in column for line in box.lines))
        for box in column:
            box.x, box.width = left + width / 2, width
        left += width + _GAP
    for sweep in range(_SWEEPS):
        for column in columns[:: -1 if sweep % 2 else 1]:
            _stack(column)
    boxes = [box for column in columns for box in column]
    top = min(box.y - box.height / 2 for box in boxes) - _MARGIN
    for box in boxes:
        box.y -= top
    return left - _GAP + _MARGIN, max(box.y + box.height / 2 for box in boxes) + _MARGIN


def _stack(column: list[Box]) -> None:
    """Bring each box as near to the mean of its neighbours as the others leave room for."""
    wanted = {box: fmean([other.y for other in box.neighbours] or [box.y]) for box in column}
    column.sort(key=wanted.__getitem__)
    floor = -float("inf")
    for box in column:
        box.y = max(wanted[box], floor + box.room / 2)
        floor = box.y + box.room / 2
    push = fmean(box.y - wanted[box] for box in column)
    for box in column:
        box.y -= push


def _curve(chain: list[Box]) -> list[Point]:
    def door(box: Box, towards: Box) -> Point:
        x = box.x + (box.width if towards.column > box.column else -box.width) / 2
        if box not in (chain[0], chain[-1]):
            return x, box.y
        on_this_side = {other for other in box.neighbours if other.column == towards.column}
        rank = sorted(other.y for other in on_this_side).index(towards.y) + 1
        return x, box.y + box.height * (rank / (len(on_this_side) + 1) - 0.5)

    curve = [door(*chain[:2])]
    label, turns_back = chain[1], chain[0].column == chain[-1].column
    for one, other in itertools.pairwise(chain):
        turn = [(label.x + label.width / 2, label.y)] * (turns_back and one is label)
        for x, y in *turn, door(one, other), door(other, one):
            if (x, y) != curve[-1]:
                middle = (curve[-1][0] + x) / 2
                curve += [(middle, curve[-1][1]), (middle, y), (x, y)]
    return curve


def colours_of(graph: GraphDescription) -> dict[str, str]:
    """Nodes that share a process share a colour."""
    by_process = defaultdict[str, str](itertools.cycle(COLOURS).__next__)
    return {name: by_process[node.process] for name, node in graph.nodes.items()}


def as_svg(graph: GraphDescription) -> str:
    drawing, colours = lay_out(graph), colours_of(graph)
    size = {"width": round(drawing.width), "height": round(drawing.height)}
    svg = Element("svg", xmlns="http://www.w3.org/2000/svg", style="max-width:100%;height:auto")
    _set(svg, viewBox="0 0 {width} {height}".format(**size), **size)
    _set(svg, font_family="sans-serif", font_size=12, text_anchor="middle")
    _add(svg, "rect", class_="paper", fill="white", **size)
    head = _add(svg, "marker", id="ranvier-arrow", orient="auto", overflow="visible")
    _add(head, "path", d="M0 0L-6 -3V3Z", fill="#888", transform="translate(0.5)")
    groups = {route.label: Element("g", {"class": "edge"}) for route in drawing.routes}
    for label, group in groups.items():
        svg.append(group)
        _write(group, label, spacing=_LINE + 3)
    for edge, label, (start, *rest) in drawing.routes:
        path = "M{:.1f} {:.1f}C".format(*start) + " ".join(f"{x:.1f} {y:.1f}" for x, y in rest)
        line = _add(groups[label], "path", data_name=edge.name, d=path, fill="none", stroke="#888")
        dashes = "4 3" if isinstance(edge.policy, Latest) else "none"
        _set(line, stroke_dasharray=dashes, stroke_width=1.2, marker_end="url(#ranvier-arrow)")
    for name, box in drawing.nodes.items():
        group = _add(svg, "g", class_="node", data_name=name)
        frame = _add(group, "rect", width=box.width, height=box.height, rx=6, fill_opacity=0.2)
        _set(frame, x=box.x - box.width / 2, y=box.y - box.height / 2)
        _set(frame, fill=colours[name], stroke=colours[name])
        _write(group, box, spacing=_LINE)
        _set(group[1], font_weight="bold")
    return tostring(svg, "unicode")


def _write(group: Element, box: Box, spacing: float) -> None:
    for number, line in enumerate(box.lines):
        y = box.y + spacing * (number - (len(box.lines) - 1) / 2) + 4
        _add(group, "text", x=box.x, y=y, fill="#555" if number else "#111").text = line


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return _set(SubElement(parent, tag), **attributes)


def _set(element: Element, **attributes: object) -> Element:
    for name, value in attributes.items():
        text = f"{value:g}" if isinstance(value, float) else str(value)
        element.set(name.rstrip("_").replace("_", "-"), text)
    return element
