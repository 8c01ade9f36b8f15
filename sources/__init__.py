"""Where data comes from: microscopes, recordings and sockets."""

from .movie import Movie, MovieInfo, inspect_movie, read_frames

__all__ = ["Movie", "MovieInfo", "inspect_movie", "read_frames"]
