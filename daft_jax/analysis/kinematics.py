"""Landmark positions and velocities, estimated from the frames that are not repeats."""

import collections
import logging
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import compute_valid_mean
from daft_jax.analysis.sampling import group_by_recording, list_included_results
from daft_jax.analysis.selection import Selection
from daft_jax.analysis.token_tables import (
    TokenLoss,
    format_reason_counts,
    get_loss_reason,
    list_losses,
)
from daft_jax.analysis.tokens import Token
from daft_jax.analysis.validation import check_comparable
from daft_jax.results.calibration import get_calibration
from daft_jax.results.calibration_text import UNCALIBRATED_REASON
from daft_jax.results.record import RecordingResult
from daft_jax.results.tables import TableLayout, build_frame_table
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import LANDMARKS

logger = logging.getLogger(__name__)

SMOOTHING_SIGMA_S = 0.02  # retains 98% of the speed of a 5 Hz movement, and 91% at 8 Hz
WINDOW_SIGMAS = 3  # the half-width of the window
POLYNOMIAL_DEGREE = 3
RIDGE_PENALTY = np.diag([0, 1e-9, 1e-3, 1e-3])  # regularises a cubic fitted to few frames


class LandmarkTrack(NamedTuple):
    """A recording's landmarks in the frames that are not repeats."""

    times: np.ndarray  # [frames], in seconds
    landmarks: np.ndarray  # [frames, landmarks, 2]; NaN where unseen
    step_s: float  # the median time between those frames
    uncalibrated_times: np.ndarray = np.zeros(0)  # of the frames with another screen layout

    def get_loss_reason(self, token: Token, study: Study) -> str | None:
        """Return why no movement can be measured in `token`, or None."""
        start, stop = np.searchsorted(self.uncalibrated_times, token.interval[:2])
        return get_loss_reason(token, study) or (UNCALIBRATED_REASON if stop > start else None)

    def estimate_motion(self, query_times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return positions and velocities from a Gaussian-weighted cubic centred on each time.

        Both are `[times, landmarks, 2]`, and are NaN unless the landmark is seen both before and
        after that time.
        """
        sigma_s = max(SMOOTHING_SIGMA_S, self.step_s)
        start_rows = np.searchsorted(self.times, query_times - WINDOW_SIGMAS * sigma_s)
        stop_rows = np.searchsorted(self.times, query_times + WINDOW_SIGMAS * sigma_s, "right")
        rows = start_rows[:, None] + np.arange(max((stop_rows - start_rows).max(initial=0), 1))
        is_in_window, rows = rows < stop_rows[:, None], rows.clip(max=len(self.times) - 1)
        lags = (self.times[rows] - query_times[:, None]) / sigma_s
        is_seen = ~np.isnan(self.landmarks[rows, :, 0]) & is_in_window[..., None]

        # Normal equations of weighted least squares, from the sums of weight * lag**k.
        factors = [np.exp(-(lags**2) / 2), *[lags] * (2 * POLYNOMIAL_DEGREE)]
        weighted_powers = np.stack(factors, axis=1).cumprod(axis=1)
        exponents = np.arange(POLYNOMIAL_DEGREE + 1)
        power_sums = (weighted_powers @ is_seen).swapaxes(1, 2)
        gram = power_sums[..., exponents[:, None] + exponents] + RIDGE_PENALTY
        positions = np.nan_to_num(self.landmarks[rows]) * is_seen[..., None]
        moments = weighted_powers[:, exponents] @ positions.reshape(*rows.shape, -1)
        moments = moments.reshape(len(query_times), len(exponents), -1, 2).swapaxes(1, 2)

        is_seen_before = (is_seen & (lags < 0)[..., None]).any(1)
        is_seen_after = (is_seen & (lags > 0)[..., None]).any(1)
        is_bracketed = is_seen_before & is_seen_after
        coefficients = np.full(moments.shape, np.nan)
        coefficients[is_bracketed] = np.linalg.solve(gram[is_bracketed], moments[is_bracketed])
        return coefficients[:, :, 0], coefficients[:, :, 1] / sigma_s


def build_track(study: Study, result: RecordingResult) -> LandmarkTrack:
    """Return a recording's landmark track, which is empty if its frames have no times."""
    chunks = [(chunk.frame, chunk.time_s, chunk.landmarks) for chunk in study.iter_chunks(result)]
    if not chunks or np.isnan(chunks[0][1]).any():
        return LandmarkTrack(np.zeros(0), np.zeros((0, len(LANDMARKS), 2)), 0.0)
    frame_indices, times, landmarks = map(np.concatenate, zip(*chunks, strict=True))
    index_steps = np.diff(frame_indices, prepend=-2)
    is_distinct = ~np.isin(frame_indices, study.contour_cache.get_repeated_frames(result))
    is_distinct |= index_steps > 1
    source_rows = np.flatnonzero(is_distinct)
    # Overwritten frames have no journal entry, so the study has not propagated them to repeats.
    overwritten_rows = np.flatnonzero(np.isin(frame_indices, result.overwritten_frames))
    source_rows[(np.cumsum(is_distinct) - 1)[overwritten_rows]] = overwritten_rows
    # Tracing only selected frames leaves gaps, which must not count as frame steps.
    time_steps = np.diff(times[is_distinct])[index_steps[is_distinct][1:] == 1]
    step_s = float(np.median(time_steps)) if len(time_steps) else result.frame_step_s
    uncalibrated_times = times[get_calibration(result).is_uncalibrated(frame_indices)]
    return LandmarkTrack(times[is_distinct], landmarks[source_rows], step_s, uncalibrated_times)


def check_has_motion(study: Study) -> None:
    """Raise `InputError` unless the study has consecutive frames with times."""
    if not any(result.frame_step_s for result in study.recordings):
        raise InputError("velocities need frames with times; trace with `frame_rate`")
    if study.results.record.settings.at not in (None, "all"):
        raise InputError("velocities need consecutive frames; trace without `at`")


def iter_kinematics_tables(study: Study, *, for_csv: bool = False) -> Iterator[pl.DataFrame]:
    """Yield chunks of a table with a row for each frame and landmark."""
    check_has_motion(study)
    layout, unit, has_landmarks = TableLayout.from_results(study.results), study.unit, False
    for result in iter_with_progress(study.recordings):
        track = build_track(study, result)
        repeated_frames = study.contour_cache.get_repeated_frames(result)
        if not (len(track.times) and study.has_unit(result)):
            if result.frame_count:
                reason = study.get_unit_loss(result) or "no times"
                logger.warning("warning: left out %s, which has %s", result.source, reason)
            continue
        median_positions = compute_median_positions(track.landmarks)
        has_landmarks |= not np.isnan(median_positions).all()
        for chunk in study.iter_chunks(result):
            position, velocity = track.estimate_motion(chunk.time_s)
            raw_position = track.landmarks[np.searchsorted(track.times, chunk.time_s, "right") - 1]
            position = np.where(np.isnan(position + raw_position), raw_position, position)
            velocity[np.isnan(raw_position)] = np.nan
            shape = position.shape[:2]
            columns = {
                "landmark": np.indices(shape)[1],
                "repeat": np.isin(chunk.frame, repeated_frames).astype(np.int8).repeat(shape[1]),
                f"x_{unit}": position[..., 0],
                f"y_{unit}": position[..., 1],
                f"vx_{unit}_s": velocity[..., 0],
                f"vy_{unit}_s": velocity[..., 1],
                f"speed_{unit}_s": np.linalg.norm(velocity, axis=-1),
                f"displacement_{unit}": np.linalg.norm(position - median_positions, axis=-1),
            }
            yield build_frame_table(layout, result, chunk, columns, for_csv=for_csv)
    if not has_landmarks:
        raise InputError("no landmark was seen in any frame, so no velocity can be computed")


def compute_trajectories(
    study: Study, selection: Selection, landmark_index: int, fractions: np.ndarray
) -> tuple[list[tuple[Token, np.ndarray]], list[TokenLoss]]:
    """Sample a landmark's position at `fractions` of each selected token.

    Returns:
        Each measurable token with its `[fractions, 2]` positions, and the lost tokens.
    """
    check_has_motion(study)
    tokens, trajectories, losses = selection.select_tokens(study.results), [], []
    check_comparable(study, list_included_results(tokens))
    for result, recording_tokens in group_by_recording(tokens):
        if recording_tokens[0].loss_reason:
            losses += list_losses(recording_tokens, study)
            continue
        track = build_track(study, result)
        track = track._replace(landmarks=track.landmarks[:, [landmark_index]])
        for token in recording_tokens:
            times = track.times[slice(*np.searchsorted(track.times, token.interval[:2]))]
            if reason := track.get_loss_reason(token, study) or (
                "too few frames" * (len(times) < 3)
            ):
                losses.append(TokenLoss(token, reason))
                continue
            start, end = times[[0, -1]] if token.is_full_clip else token.interval[:2]
            positions = track.estimate_motion(start + fractions * (end - start))[0][:, 0]
            if np.isnan(positions).all():
                losses.append(TokenLoss(token, "the landmark is not seen"))
            else:
                trajectories.append((token, positions))
    if not trajectories:
        reasons = format_reason_counts(collections.Counter(loss.reason for loss in losses))
        raise InputError(f"none of the {len(tokens)} tokens has a trajectory: {reasons}")
    return trajectories, losses


def compute_median_positions(landmarks: np.ndarray) -> np.ndarray:
    """Return each landmark's median position, which for the hyoid is its rest position."""
    medians = compute_valid_mean(landmarks, min_valid_fraction=0)
    is_valid = ~np.isnan(medians)
    medians[is_valid] = np.nanmedian(landmarks[:, is_valid], axis=0)
    return medians
