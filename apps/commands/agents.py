import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any

import typer

from ..options import Address, Device, Engine, LiveView, Out, Record, Seed, positive

_WEIGHTS = "team.npz"


def _at_most(largest: float) -> Any:
    def check(value: float | None) -> float | None:
        if value is not None and not (0 <= value <= largest and math.isfinite(value)):
            limits = f"from 0 to {largest:g}" if math.isfinite(largest) else "0 or more"
            raise typer.BadParameter(f"must be {limits}, not {value:g}")
        return value

    return check


def command(
    task: Annotated[
        str,
        typer.Argument(
            help="secret, junction-easy, junction-medium, or a PettingZoo module such as "
            "mpe2.simple_reference_v3."
        ),
    ],
    minutes: Annotated[
        float | None,
        typer.Option(
            callback=positive, help="Time spent learning.  [default: the task's; 0 with --load]"
        ),
    ] = None,
    cost: Annotated[
        float | None,
        typer.Option(
            callback=_at_most(math.inf), help="The reward a message costs.  [default: the task's]"
        ),
    ] = None,
    threshold: Annotated[
        float,
        typer.Option(callback=_at_most(1), help="An agent speaks if its gate is above this."),
    ] = 0.5,
    episodes: Annotated[
        int, typer.Option(min=1, max=100_000, help="Episodes in each trial through the graph.")
    ] = 100,
    rate: Annotated[
        float | None,
        typer.Option(
            callback=positive, max=1000, help="Also play in real time, at so many steps a second."
        ),
    ] = None,
    load: Annotated[
        Path | None,
        typer.Option(help=f"An earlier run's folder, or its {_WEIGHTS}.", metavar="PATH"),
    ] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(help="An argument for the module's parallel_env().", metavar="NAME=VALUE"),
    ] = None,
    device: Device = "cpu",
    threads: Annotated[int, typer.Option(min=1, help="The learner's threads.")] = 1,
    out: Out = None,
    engine: Engine = "ray",
    address: Address = None,
    record: Record = None,
    view: LiveView = False,
    seed: Seed = 0,
) -> None:
    """Train agents that speak only when it pays; then try them, a node each, beside controls."""
    from ranvier.pipeline.base.extras import require_extra

    require_extra("agents", "pettingzoo", "torch")

    from ranvier.operators.agents import Channel, TeamProgress

    from ..agents import scores
    from ..agents.task import Task
    from ..agents.training import train
    from ..agents.trials import Trials
    from ..games.launching import Placement, require_free
    from ..shell.session import Session

    require_free(record)
    if load and cost is not None and not minutes:
        raise typer.BadParameter("--cost is learned, so it needs --minutes; or use --threshold")
    chosen = Task.read(task, option or [])
    placement = Placement(engine, device, threads, address)
    weights = chosen.load(load / _WEIGHTS if load.is_dir() else load) if load else None
    with Session("agents", out, _WEIGHTS, scores.PICTURE, view=view) as session:
        placement = dataclasses.replace(placement, session=session)
        folder, summary = session.folder, session.summary
        summary |= {"task": task, "options": chosen.options, "seed": seed}
        summary |= {"device": placement.device, "threshold": threshold}
        history: list[TeamProgress] = []
        stats = None
        try:
            if weights is None or minutes:
                course = chosen.course(minutes, cost)
                summary["training"] = {"minutes": course.minutes, "cost": course.recipe.cost}
                train(chosen, course, weights, folder / _WEIGHTS, placement, seed, history)
                weights = chosen.load(folder / _WEIGHTS)
            else:
                weights.save(folder / _WEIGHTS)
            trials, gate = Trials(chosen, weights, episodes, seed), Channel(threshold)
            recorded = dataclasses.replace(placement, record=record)
            summary["gated"], stats = trials.through_graph("gated", gate, recorded)
            summary.update(trials.controls(gate, summary["gated"]["sent_share"], placement))
            if rate:
                summary["real_time"], _ = trials.through_graph(
                    "real time", gate, placement, rate=rate
                )
            summary["curves"] = trials.curves()
            scores.draw(summary, history, folder / scores.PICTURE)
        finally:
            session.stats = stats or session.stats
            if history:
                summary["training"] |= {"updates": history[-1].updates, "steps": history[-1].steps}
            if "gated" in summary:
                typer.echo(scores.tabulate(summary))
