"""What the fields share of Numba: compiling, threads and CUDA."""
