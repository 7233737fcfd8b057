"""The networks as Flax modules, with one file per model family."""
