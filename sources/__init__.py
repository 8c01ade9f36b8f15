"""Where data comes from: microscopes, recordings and sockets."""

from .formats.stack import MovieWarning
from .movie import Movie, MovieInfo, inspect_movie, read_frames

__all__ = ["Movie", "MovieInfo", "MovieWarning", "inspect_movie", "read_frames"]
