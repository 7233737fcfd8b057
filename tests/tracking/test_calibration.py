from copy import replace
from pathlib import Path

import numpy as np

from daft_jax.config import load_config
from daft_jax.inference.store import load_model, save_model
from daft_jax.models.trained_model import Calibration
from daft_jax.tracking.calibration import (
    UNCALIBRATED,
    HeldOutErrors,
    calibrate_model,
    fit_calibration,
)
from daft_jax.tracking.tracker import Tracker
from input_pipeline.annotations.labels import LabelledFrame, read_labelled_frames
from input_pipeline.datasets.splits import split_frames
from tests.helpers import make_tongue_frame


def fit_to_synthetic_errors(frame_count, offset=0, prior=UNCALIBRATED):
    """Fit a calibration to errors whose log mean exceeds the predicted one by `offset`."""
    rng = np.random.default_rng(0)
    log_error = rng.normal(-0.5, 0.5, (frame_count, 1)) + rng.normal(0, 0.3, (frame_count, 100))
    arc_fractions = np.tile(np.linspace(0, 1, 11) ** 2, (frame_count, 1))
    errors = HeldOutErrors(log_error, rng.exponential(np.exp(log_error + offset)), arc_fractions)
    return fit_calibration([errors], 1.0, prior)


def test_fit_calibration_biased_errors_recovers_offset():
    calibration = fit_to_synthetic_errors(400, offset=0.7)
    np.testing.assert_allclose([calibration.offset, calibration.slope], [0.7, 1], atol=0.07)
    assert calibration.frame_count == 400


def test_fit_calibration_few_frames_does_not_raise_threshold():
    assert fit_to_synthetic_errors(3, offset=-2).min_confidence <= UNCALIBRATED.min_confidence


def test_fit_calibration_many_frames_estimates_spacing():
    assert fit_to_synthetic_errors(40).spacing[5] == 0.25


def test_fit_calibration_few_frames_only_adjusts_prior_spacing():
    uniform_prior = replace(UNCALIBRATED, spacing=tuple(np.linspace(0, 1, 11)))
    assert fit_to_synthetic_errors(2, prior=uniform_prior).spacing[5] == 0.375
    assert fit_to_synthetic_errors(2).spacing == ()


def test_calibrate_model_labelled_frames_uses_all(tracker, labels):
    frames = read_labelled_frames(labels)[:5]
    assert calibrate_model(tracker.model, frames, UNCALIBRATED).calibration.frame_count == 5


def test_calibrate_model_one_outlying_training_frame_keeps_spacing(tracker):
    landmarks = np.c_[np.arange(14.0), np.zeros(14)]
    frames = [LabelledFrame(Path(), "a", landmarks**power) for power in (1, 1, 1, 1, 3)]
    model = calibrate_model(tracker.model, [], tracker.model.calibration, frames)
    np.testing.assert_allclose(model.calibration.spacing, np.linspace(0, 1, 11), atol=1e-4)


def test_trace_high_stored_threshold_declines_frame(tracker, tmp_path):
    save_model(replace(tracker.model, calibration=Calibration(min_confidence=0.999)), tmp_path)
    assert not Tracker(load_model(tmp_path)).trace(make_tongue_frame()[0]).found[0]


def test_split_frames_fine_tune_config_holds_out_calibration_frames(labels):
    splits = split_frames(read_labelled_frames(labels), load_config("fine-tune").data)
    assert (len(splits["train"]), len(splits["calibration"])) == (18, 2)
    assert set(splits["train"]).isdisjoint(splits["calibration"])
