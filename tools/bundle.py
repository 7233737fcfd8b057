"""Add a trained run to the bundled models: `python tools/bundle.py RUN NAME [FOLDS]`.

A tracker that was trained without held-out frames takes its calibration from FOLDS, the directory
of its cross-validation.
"""

import sys
from copy import replace
from pathlib import Path

import jax
import numpy as np

from daft_jax.inference.store import (
    BUNDLED_DIRECTORY,
    CALIBRATION_FILE,
    load_model,
    read_optional_json,
    save_model,
)
from daft_jax.models.trained_model import Calibration

if __name__ == "__main__":
    run_directory, name, *folds_argument = sys.argv[1:]
    model = load_model(Path(run_directory))
    variables = jax.tree.map(lambda tensor: tensor.astype(np.float16), model.variables)
    if not all(np.isfinite(tensor).all() for tensor in jax.tree.leaves(variables)):
        raise SystemExit("some weights are too large for float16")
    if folds_argument:
        calibration = read_optional_json(Path(*folds_argument, CALIBRATION_FILE), Calibration)
        model = replace(model, calibration=calibration)
    if model.config.model.family_spec.task == "landmarks" and not model.calibration.frame_count:
        raise SystemExit("this tracker is not calibrated on held-out frames; pass FOLDS")
    # `evaluate` uses these fingerprints to exclude the model's training files.
    split = {"train_files": sorted(model.get_split_entries("train_files"))}
    config = replace(model.config, start_from=None)  # it may be a local path
    save_model(
        replace(model, config=config, variables=variables, split=split), BUNDLED_DIRECTORY / name
    )
