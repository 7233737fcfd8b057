"""Readers that turn recordings and annotations into NumPy arrays. Nothing here imports JAX."""
