"""The `segment` and `train-segmenter` commands."""
