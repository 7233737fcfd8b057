"""The training loop shared by all models, which consumes iterators of NumPy batches."""
