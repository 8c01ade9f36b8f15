"""What `ranvier lidar` and `ranvier train-point-segmenter` do."""
