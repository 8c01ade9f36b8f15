"""The per-frame path on an NVIDIA GPU. Importing any module here needs the cuda extra."""
