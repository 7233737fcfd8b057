"""Training examples: preparation, storage, splits and folds, and TensorFlow Datasets input."""
