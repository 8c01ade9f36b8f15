import dataclasses
import shutil
from pathlib import Path
from typing import Annotated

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

_MINUTES = 15.0
_ENCODER_SHARE = 0.2


def command(
    game: Game,
    minutes: Annotated[
        float | None,
        typer.Option(callback=positive, help="Time spent learning.  [default: 15; 0 with --load]"),
    ] = None,
    encoder: Annotated[
        Path | None,
        typer.Option(help="Learn to play on this encoder.npz, and learn none.", metavar="FILE"),
    ] = None,
    load: Annotated[
        Path | None, typer.Option(help="An earlier run's folder.", metavar="DIR")
    ] = None,
    seconds: Annotated[
        float, typer.Option(callback=positive, max=600, help="Time spent playing in real time.")
    ] = 30,
    games: Annotated[
        int, typer.Option(min=0, max=100, help="Also score this many whole games, at full speed.")
    ] = 0,
    device: Device = "cpu",
    threads: Threads = THREADS,
    out: Out = None,
    engine: Engine = "ray",
    address: Address = None,
    record: Record = None,
    view: LiveView = False,
    seed: Seed = 0,
) -> None:
    """Learn to play a game from reward alone, or load a policy; play in real time; save a clip."""
    from ranvier.pipeline.base.extras import require_extra

    require_extra("games", "gymnasium", "ale_py", "torch")

    from ranvier.sources.games.atari import find_game

    from ..games import playing
    from ..games.launching import Placement, require_free
    from ..games.learning import learn_state
    from ..games.player import ENCODER, POLICY, Player
    from ..games.watch import Budget
    from ..shell.progress import milliseconds
    from ..shell.session import Session

    if encoder and load:
        raise typer.BadParameter("a policy needs its own encoder; give --encoder or --load")
    require_free(record)
    game = find_game(game)
    placement = Placement(engine, device, threads, address)
    given = Player.find(game, load) if load else Player(game, encoder) if encoder else None
    if given:
        given.check()
    with Session("play", out, ENCODER, POLICY, "clip.gif", view=view) as session:
        placement = dataclasses.replace(placement, session=session)
        folder, summary = session.folder, session.summary
        summary |= {"game": game, "seed": seed, "device": placement.device}
        player = Player(game, folder / ENCODER, given.policy if given else None, seed)
        left = 60 * (minutes or (0 if load else _MINUTES))
        if given:
            shutil.copyfile(given.encoder, player.encoder)
        else:
            budget = Budget(_ENCODER_SHARE * left)
            left -= budget.seconds
            learn_state(game, budget, placement, decode=False, save=player.encoder, seed=seed)
            session.raise_if_stopped()
        if left:
            training = playing.train_policy(player, folder / POLICY, Budget(left), placement)
            summary["training"] = {
                "steps": training.tally.steps * playing.TRAINING_COPIES,
                "games": len(training.games),
                "recent_score": training.recent_score,
            }
            session.raise_if_stopped()
        elif player.policy:
            shutil.copyfile(player.policy, folder / POLICY)
        player = player._replace(policy=folder / POLICY)

        recorded = dataclasses.replace(placement, record=record)
        loop = playing.real_time_loop(player, seconds, placement.device)
        play = playing.play_in_real_time(loop, folder / "clip.gif", recorded)
        tally, stats = play.tally, play.stats
        summary["real_time"] = {
            "actions": tally.steps,
            "late": tally.late,
            "late_share": tally.late / max(tally.steps, 1),
            "latency_ms": milliseconds(stats.nodes["policy"].latency),
            "finished_games": [score for _, _, score in play.games],
            "score": tally.scores[0],
        }
        typer.echo(f"{tally.late} of {tally.steps} actions were late.")
        session.raise_if_stopped()
        if games:
            typer.echo(f"playing {games} games", err=True)
            try:
                scores = playing.trial(player, games, placement)
            finally:
                session.stats = stats  # the summary's counts are those of the play in real time
            summary["trial"] = playing.describe_scores(scores)
            typer.echo(f"The mean score of {games} games is {summary['trial']['mean']:+.1f}.")
