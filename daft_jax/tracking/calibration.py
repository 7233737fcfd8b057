"""Fit a tracker's confidence, detection threshold and landmark spacing to held-out frames."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np
from msgspec import structs
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from daft_jax.inference.predictor import Predictor
from daft_jax.localization.view_selection import STILLS_PER_CHUNK, ViewSelector
from daft_jax.models.trained_model import Calibration, Model
from daft_jax.tracking.decoding import (
    compute_confidence,
    compute_tolerance_px,
    decode_tracker,
    interpolate_along_contour,
)
from daft_jax.tracking.ridge import compute_arc_fractions
from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.examples import group_by_recording
from input_pipeline.geometry.curves import SURFACE, fit_contour_to_landmarks
from input_pipeline.recordings.scans import read_scan

# Without held-out frames, only the presence logit and a very low confidence decline a frame.
UNCALIBRATED = Calibration(min_confidence=0.25)
PRIOR_FRAME_COUNT = 2  # the weight of the prior calibration, in frames
MAX_DECLINED_FRACTION = 0.005  # of the held-out frames
MIN_SPACING_FRAMES = 20  # fewer frames only adjust an existing spacing
MAX_THRESHOLD_TO_MEDIAN_RATIO = 0.65  # prevents a few easy frames from setting a high threshold


class HeldOutErrors(NamedTuple):
    """A tracker's predicted and actual errors on held-out frames.

    Attributes:
        log_error: The predicted log error of each contour point, `[frames, 100]`.
        error: The distance from each point to the labelled curve, in units of the tolerance,
            `[frames, 100]`.
        arc_fractions: Each labelled landmark's fraction of its surface's arc length,
            `[frames, 11]`.
    """

    log_error: np.ndarray
    error: np.ndarray
    arc_fractions: np.ndarray


def compute_held_out_errors(model: Model, frames: Sequence[LabelledFrame]) -> HeldOutErrors:
    """Measure errors on the frames with a fully labelled surface, traced as still images."""
    view_selector = ViewSelector(Predictor(model))
    data_config, tolerance_px = model.config.data, compute_tolerance_px(model)
    surfaces = {
        frame: frame.landmarks[SURFACE]
        for frame in frames
        if frame.landmarks is not None and np.isfinite(frame.landmarks[SURFACE]).all()
    }
    log_errors, errors = list[np.ndarray](), list[np.ndarray]()
    for recording_frames in group_by_recording(surfaces).values():
        for chunk in batched(recording_frames, STILLS_PER_CHUNK):
            stills = [read_scan(frame.image, data_config).slices[0] for frame in chunk]
            views = view_selector.select_still_views(stills)
            outputs = view_selector.predictor(
                [
                    view.extract_input(still, data_config.size)
                    for view, still in zip(views, stills, strict=True)
                ]
            )
            outputs["present"] = np.ones(len(chunk))
            curves = decode_tracker(outputs, tolerance_px, UNCALIBRATED, min_confidence=0)
            log_errors.extend(interpolate_along_contour(outputs["log_error"], outputs["landmarks"]))
            for frame, view, points in zip(chunk, views, curves.points, strict=True):
                target = view.to_input(fit_contour_to_landmarks(surfaces[frame]), data_config.size)
                errors.append(cdist(points, target).min(axis=1))
    shape = len(errors), -1 if errors else 0
    arc_fractions = np.array([compute_arc_fractions(surface) for surface in surfaces.values()])
    return HeldOutErrors(
        np.reshape(log_errors, shape), np.reshape(errors, shape) / tolerance_px, arc_fractions
    )


def fit_calibration(
    error_sets: Iterable[HeldOutErrors], tolerance_px: float, prior: Calibration
) -> Calibration:
    """Fit the maximum a posteriori calibration, given which points were within the tolerance.

    With few frames, the result stays close to `prior`.
    """
    if not (error_sets := [errors for errors in error_sets if len(errors.error)]):
        return prior
    log_error, error, arc_fractions = map(np.concatenate, zip(*error_sets, strict=True))
    prior_params = np.array([prior.offset, prior.slope])

    def predict_confidence(params: np.ndarray) -> np.ndarray:
        confidence = compute_confidence(tolerance_px, log_error, Calibration(*params))
        return confidence.clip(1e-6, 1 - 1e-6)

    def loss_fn(params: np.ndarray) -> float:
        confidence = predict_confidence(params)
        likelihood = np.where(error <= 1, confidence, 1 - confidence)
        prior_penalty = PRIOR_FRAME_COUNT * np.square(params - prior_params).sum()
        return float(prior_penalty - np.log(likelihood).mean(1).sum())

    params = minimize(loss_fn, prior_params, bounds=[(-3, 3), (0.3, 3)]).x
    frame_confidence = predict_confidence(params).mean(axis=1)
    min_confidence = min(
        np.quantile(frame_confidence, MAX_DECLINED_FRACTION),
        MAX_THRESHOLD_TO_MEDIAN_RATIO * np.median(frame_confidence),
    )
    if len(error) * MAX_DECLINED_FRACTION < 1:  # too few frames to estimate that quantile
        min_confidence = min(min_confidence, prior.min_confidence)
    offset, slope, min_confidence = np.round([*params, min_confidence], 3).tolist()
    spacing = estimate_landmark_spacing(arc_fractions, prior)
    return Calibration(offset, slope, min_confidence, len(error), spacing)


def estimate_landmark_spacing(arc_fractions: np.ndarray, prior: Calibration) -> tuple[float, ...]:
    if prior.spacing:
        arc_fractions = np.vstack([arc_fractions, *[prior.spacing] * PRIOR_FRAME_COUNT])
    elif len(arc_fractions) < MIN_SPACING_FRAMES:
        return ()
    return tuple(arc_fractions.mean(axis=0).round(3).tolist())


def calibrate_model(
    model: Model,
    held_out_frames: Sequence[LabelledFrame],
    prior: Calibration,
    training_frames: Sequence[LabelledFrame] = (),
) -> Model:
    """Return `model` with a calibration that is fitted to `held_out_frames`.

    A fine-tuned model has too few of those to estimate the spacing, and an error in it would slide
    every landmark along the contour. It takes the median spacing of all its labelled frames.
    """
    error_sets = [compute_held_out_errors(model, held_out_frames)] if held_out_frames else []
    calibration = fit_calibration(error_sets, compute_tolerance_px(model), prior)
    if prior.spacing and training_frames:
        arc_fractions = [
            compute_arc_fractions(landmarks[SURFACE])
            for frame in (*training_frames, *held_out_frames)
            if (landmarks := frame.training_landmarks) is not None
            and np.isfinite(landmarks[SURFACE]).all()
        ]
        spacing = np.median([*arc_fractions, *[prior.spacing] * PRIOR_FRAME_COUNT], axis=0)
        calibration = structs.replace(calibration, spacing=tuple(spacing.round(4).tolist()))
    return replace(model, calibration=calibration)
