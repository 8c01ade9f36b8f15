"""The layouts in which microscopes write movies. `ranvier.sources.movie` is the way in."""
