"""Where data comes from: microscopes, recordings and sockets."""

from .formats.stack import MovieWarning
from .micromanager import MicroManagerCamera
from .movie import Movie, MovieInfo, inspect_movie, read_frames
from .virtual.microscope import Delivery, VirtualMicroscope
from .virtual.tissue import VirtualTissue
from .zeromq import ZmqSource

__all__ = [
    "Delivery",
    "MicroManagerCamera",
    "Movie",
    "MovieInfo",
    "MovieWarning",
    "VirtualMicroscope",
    "VirtualTissue",
    "ZmqSource",
    "inspect_movie",
    "read_frames",
]
