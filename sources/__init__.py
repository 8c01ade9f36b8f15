"""Where data comes from: microscopes, recordings and sockets."""

from .formats.stack import MovieWarning
from .micromanager import MicroManagerCamera
from .movie import Movie, MovieInfo, inspect_movie, read_frames
from .zeromq import ZmqSource

__all__ = [
    "MicroManagerCamera",
    "Movie",
    "MovieInfo",
    "MovieWarning",
    "ZmqSource",
    "inspect_movie",
    "read_frames",
]
