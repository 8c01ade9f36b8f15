"""The options that `ranvier atari` and `ranvier play` share."""

import os
from typing import Annotated

import typer

Game = Annotated[str, typer.Argument(help="An Atari game, such as pong or ms_pacman.")]
Threads = Annotated[int, typer.Option(min=1, help="The learner's threads.")]
# One core is left to the games. Batches this small gain little from more than four threads.
THREADS = min(max((os.cpu_count() or 1) - 1, 1), 4)
