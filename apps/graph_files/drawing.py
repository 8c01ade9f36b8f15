"""A graph as text and as a picture."""

from pathlib import Path
from typing import Any

from ranvier.pipeline import GraphDescription, InputError, Latest
from ranvier.pipeline.model.drawing import Box, colours_of, describe_policy, lay_out
from ranvier.sinks.view.health import is_actuator

_POINTS_AN_INCH = 72


def as_text(graph: GraphDescription) -> str:
    """Each node, senders first, with the edges that leave it."""
    lines = []
    for name, node in graph.nodes.items():
        shared = "" if node.process.startswith("<") else f"  [process {node.process}]"
        lines.append(f"{name}: {node.title}{shared}")
        if is_actuator(node):
            lines.append(f"     {_limits(node.parameters)}")
        for edge in graph.edges:
            if edge.source.node == name and not edge.is_private:
                policy = describe_policy(edge)
                lines.append(f"  +- {edge.source.port} --[{policy}]--> {edge.target}")
    return "\n".join(lines)


def _limits(actuator: dict[str, Any]) -> str:
    pulse = actuator["duration"]
    on = f"pulses of {pulse:g} s" if pulse else f"safe after {actuator['silence']:g} s of silence"
    return (
        f"{'dry run' if actuator['dry_run'] else 'ARMED'}: deadline {actuator['deadline']:g} s, "
        f"at most {actuator['max_rate']:g}/s and {100 * actuator['max_duty']:g}% on, {on}"
    )


def draw(graph: GraphDescription, path: Path) -> None:
    """Write an SVG, PNG or PDF, in which nodes that share a process share a colour."""
    from matplotlib.figure import Figure
    from matplotlib.patches import FancyArrowPatch, Rectangle
    from matplotlib.path import Path as Curve

    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InputError(f"--draw {path} must end in .svg, .png or .pdf")
    width, height, nodes, routes = lay_out(graph)
    figure = Figure(figsize=(width / _POINTS_AN_INCH, height / _POINTS_AN_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()

    def write(box: Box) -> None:
        text = "\n".join(box.lines)
        axes.text(box.x, box.y, text, ha="center", va="center", size=10, linespacing=1.6)

    for name, colour in colours_of(graph).items():
        box = nodes[name]
        corner = box.x - box.width / 2, box.y - box.height / 2
        axes.add_patch(Rectangle(corner, box.width, box.height, color=colour, alpha=0.3))
        write(box)
    for edge, _, points in routes:
        curve = Curve(points, [Curve.MOVETO, *[Curve.CURVE4] * (len(points) - 1)])
        arrow = FancyArrowPatch(path=curve, arrowstyle="-|>", mutation_scale=12, color="0.5")
        arrow.set_linestyle("--" if isinstance(edge.policy, Latest) else "-")
        axes.add_patch(arrow)
    for label in {route.label for route in routes}:
        write(label)
    figure.savefig(path, dpi=120)
