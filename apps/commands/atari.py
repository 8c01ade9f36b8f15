import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..input_options import Game
from ..options import (
    THREADS,
    Address,
    Device,
    Engine,
    LiveView,
    Out,
    Record,
    Seed,
    Threads,
    positive,
)


def command(
    game: Game,
    objective: Annotated[
        Literal["stdim", "pixel-pred", "hybrid", "global-only"] | None,
        typer.Option(help="What the encoder learns from two frames.  [default: stdim]"),
    ] = None,
    minutes: Annotated[
        float, typer.Option(callback=positive, help="Time spent learning, the probe apart.")
    ] = 5,
    architecture: Annotated[
        Literal["quick", "paper"] | None, typer.Option(help="The encoder.  [default: quick]")
    ] = None,
    load: Annotated[
        Path | None,
        typer.Option(
            help="Carry on from an earlier run's folder, or its encoder.npz.", metavar="PATH"
        ),
    ] = None,
    probe_frames: Annotated[
        int, typer.Option(min=1000, max=500_000, help="Frames played for the probe.")
    ] = 50_000,
    device: Device = "cpu",
    threads: Threads = THREADS,
    out: Out = None,
    engine: Engine = "ray",
    address: Address = None,
    record: Record = None,
    view: LiveView = False,
    seed: Seed = 0,
) -> None:
    """Learn a game's state from its frames while it runs, then probe what was learned."""
    from ranvier.pipeline import InputError, notice
    from ranvier.pipeline.base.extras import require_extra

    require_extra("games", "gymnasium", "ale_py", "torch")

    from ranvier.operators.representation import Encoder, Trainer
    from ranvier.sources.games.atari import find_game
    from ranvier.sources.games.ram_labels import GAMES

    from ..games import probe_report
    from ..games.evaluation import evaluate, untrained_like
    from ..games.launching import Placement
    from ..games.learning import learn_state
    from ..games.watch import Budget
    from ..shell.session import Session

    game = find_game(game)
    placement = Placement(engine, device, threads, address, record)
    settings: dict[str, Any] = {"objective": "stdim", "architecture": "quick", "seed": seed}
    start = load / "encoder.npz" if load and load.is_dir() else load
    saved = Trainer.load(start) if start else None
    if saved:
        settings.update(objective=saved.objective, architecture=saved.encoder.architecture)
    for name, given in {"objective": objective, "architecture": architecture}.items():
        if saved and given not in (None, settings[name]):
            raise InputError(f"--load {load} has the {name} {settings[name]}, not {given}")
        settings[name] = given or settings[name]
    with Session("atari", out, "encoder.npz", "probe.csv", "probe.png", view=view) as session:
        folder, summary = session.folder, session.summary
        summary |= {"game": game, **settings, "device": placement.device, "probe": None}
        weights = folder / "encoder.npz"
        budget, is_labelled = Budget(60 * minutes), game in GAMES
        if not is_labelled:
            notice(f"{game} has no labelled state, so there is no probe.")
        placement = dataclasses.replace(placement, session=session)
        learning = learn_state(
            game, budget, placement, decode=is_labelled, start=start, save=weights, **settings
        )
        if not learning.progress:
            notice("It was stopped before the first update, so nothing was learned.")
            return
        last = learning.progress[-1]
        summary |= {
            "minutes": budget.spent / 60,
            "frames": last.frames,
            "updates": last.updates,
            "losses": last.losses,
            "information_nats": last.information,
            "online_accuracy": learning.accuracy[-1][1] if learning.accuracy else None,
        }
        session.is_complete = not learning.was_interrupted
        evaluation = None
        try:
            if is_labelled and not learning.was_interrupted:
                trained = Encoder.load(weights, placement.device)
                evaluation = evaluate(
                    game,
                    {"trained": trained, "untrained": untrained_like(trained, seed)},
                    frames=probe_frames,
                    seed=seed,
                    report=lambda doing: typer.echo(doing, err=True),
                )
                summary["probe"] = probe_report.summarise(evaluation)
                probe_report.write_table(folder / "probe.csv", evaluation)
                typer.echo(probe_report.as_text(evaluation))
        except (Exception, KeyboardInterrupt) as error:
            session.note(error)  # the training's curves are still drawn
        title = f"{game}, {settings['objective']}"
        probe_report.plot(folder / "probe.png", title, learning, evaluation)
