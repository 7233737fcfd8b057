"""Seeded, batched data augmentation in TensorFlow ops."""
