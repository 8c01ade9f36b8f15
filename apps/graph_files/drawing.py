"""A graph as text and as a picture."""

from collections import defaultdict
from pathlib import Path

from ranvier.pipeline import Graph, InputError, Latest
from ranvier.pipeline.plan import Edge, Plan
from ranvier.sinks import Actuator

_COLUMN, _ROW = 3.6, 1.3


def as_text(graph: Graph) -> str:
    """Each node, senders first, with the edges that leave it."""
    plan, lines = graph._plan(), []
    for name, placed in plan.nodes.items():
        shared = "" if placed.process.startswith("<") else f"  [process {placed.process}]"
        lines.append(f"{name}: {type(placed.node).__name__}{shared}")
        if isinstance(placed.node, Actuator):
            lines.append(f"     {_limits(placed.node)}")
        for edge in plan.edges:
            if edge.source.node == name:
                lines.append(f"  +- {edge.source.port} --[{_label(edge)}]--> {edge.target}")
    return "\n".join(lines)


def _limits(actuator: Actuator) -> str:
    pulse = actuator.duration
    on = f"pulses of {pulse:g} s" if pulse else f"safe after {actuator.silence:g} s of silence"
    return (
        f"{'dry run' if actuator.dry_run else 'ARMED'}: deadline {actuator.deadline:g} s, "
        f"at most {actuator.max_rate:g}/s and {100 * actuator.max_duty:g}% on, {on}"
    )


def _label(edge: Edge) -> str:
    words = ["feedback"] if edge.feedback else []
    words.append(f"{type(edge.policy).__name__.lower()} {edge.policy.size}")
    if isinstance(edge.policy, Latest) and edge.policy.max_age:
        words.append(f"{edge.policy.max_age:g} s")
    return ", ".join(words)


def _places(plan: Plan) -> dict[str, tuple[float, float]]:
    depths: dict[str, int] = {}
    columns = defaultdict(list)
    for name in plan.nodes:
        before = [e.source.node for e in plan.edges if e.target.node == name and not e.feedback]
        depths[name] = max((depths[sender] + 1 for sender in before), default=0)
        columns[depths[name]].append(name)
    return {
        name: (_COLUMN * depth, _ROW * ((len(names) - 1) / 2 - row))
        for depth, names in columns.items()
        for row, name in enumerate(names)
    }


def draw(graph: Graph, path: Path) -> None:
    """Write an SVG, PNG or PDF, in which nodes that share a process share a colour."""
    from matplotlib.figure import Figure
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InputError(f"--draw {path} must end in .svg, .png or .pdf")
    plan = graph._plan()
    places, processes = _places(plan), list(plan.processes())
    xs, ys = zip(*places.values(), strict=True)
    size = max(xs) + 2.4, max(ys) - min(ys) + 3.0
    figure = Figure(figsize=size)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.2, max(xs) + 1.2), frameon=False)
    axes.set(ylim=(min(ys) - 1.5, max(ys) + 1.5), xticks=[], yticks=[])
    boxes = {}
    for name, (x, y) in places.items():
        placed = plan.nodes[name]
        colour = f"C{processes.index(placed.process)}"
        boxes[name] = FancyBboxPatch((x - 0.8, y - 0.25), 1.6, 0.5, "round,pad=0.08", alpha=0.3)
        boxes[name].set_color(colour)
        axes.add_patch(boxes[name])
        axes.text(x, y + 0.1, name, ha="center", va="center", weight="bold")
        axes.text(x, y - 0.14, type(placed.node).__name__, ha="center", va="center", size=8)
    drawn: dict[tuple[str, str], int] = defaultdict(int)
    for edge in plan.edges:
        sender, receiver = edge.source.node, edge.target.node
        (x0, y0), (x1, y1) = places[sender], places[receiver]
        # An edge that goes back, skips a column or doubles another bows out of the way.
        is_plain = abs(x1 - x0 - _COLUMN) < 1e-6
        bow = (0 if is_plain else 0.8 if edge.feedback else -0.8) + 0.45 * drawn[sender, receiver]
        drawn[sender, receiver] += 1
        if sender == receiver:
            x0, x1 = x0 + 0.5, x1 - 0.5
        length = ((x1 - x0) ** 2 + (y1 - y0) ** 2) ** 0.5
        arrow = FancyArrowPatch(
            (x0, y0),
            (x1, y1),
            patchA=boxes[sender],
            patchB=boxes[receiver],
            arrowstyle="-|>",
            mutation_scale=12,
            connectionstyle=f"arc3,rad={-2 * bow / length}",
            linestyle="--" if isinstance(edge.policy, Latest) else "-",
            color="0.3",
        )
        axes.add_patch(arrow)
        x = (x0 + x1) / 2 - bow * (y1 - y0) / length
        y = (y0 + y1) / 2 + bow * (x1 - x0) / length
        text = f"{edge.source.port} → {edge.target.port}\n{_label(edge)}"
        backing = {"color": "white", "pad": 1}
        axes.text(x, y, text, ha="center", va="center", size=7, bbox=backing)
    figure.savefig(path, dpi=120)
