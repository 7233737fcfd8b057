"""Operator fusion: merges the elementwise work and reductions around convolutions into kernels."""
