"""Inference with trained models: storage, compilation and batched prediction."""
