"""Sampling of each token's contour at its time points."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import compute_constrictions, compute_mean_curve, compute_valid_mean
from daft_jax.analysis.selection import Selection
from daft_jax.analysis.time_points import TimePoint, TimePointSpec, parse_time_points
from daft_jax.analysis.token_tables import (
    TokenLoss,
    build_loss_table,
    build_token_columns,
    format_reason_counts,
    get_loss_reason,
    list_losses,
    summarise_losses,
)
from daft_jax.analysis.tokens import Token, find_nearest_index
from daft_jax.analysis.validation import check_comparable
from daft_jax.results.calibration import get_calibration
from daft_jax.results.calibration_text import UNCALIBRATED_REASON
from daft_jax.results.record import RecordingResult
from daft_jax.utils.streams import iter_with_progress
from input_pipeline.annotations.textgrid import find_interval_indices
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import CONTOUR_POINTS, SURFACE, TONGUE_LANDMARKS


@dataclass(frozen=True)
class Samples:
    """Contours in the study's coordinates, with a row for each token and time point.

    Attributes:
        study: The study that was sampled.
        selected_tokens: Every selected token, including the lost ones.
        losses: The tokens and time points that have no contour, with the reasons.
        tokens: The token of each row.
        times: The `time_point`, `position`, `frame` and `time_s` of each row.
        points: `[rows, 100, 2]` contours from root to tip. Unseen points are NaN.
        knots: `[rows, 11, 2]` tongue landmarks from root to tip. Unseen landmarks are NaN.
    """

    study: Study
    selected_tokens: list[Token]
    losses: list[TokenLoss]
    tokens: list[Token]
    times: pl.DataFrame
    points: np.ndarray
    knots: np.ndarray

    def group_rows(self, *key_names: str) -> dict[tuple, np.ndarray]:
        """Group the rows by speaker, label or time point.

        Args:
            *key_names: Any of `"speaker"`, `"label"` and `"time_point"`.

        Returns:
            The row indices for each combination of values, in order of first appearance.
        """
        keys = self.times.select("time_point").with_columns(
            speaker=pl.Series([token.result.speaker for token in self.tokens], dtype=pl.String),
            label=pl.Series([token.label for token in self.tokens], dtype=pl.String),
        )
        groups = keys.with_row_index().group_by(key_names, maintain_order=True).agg("index")
        return {row[:-1]: np.array(row[-1]) for row in groups.iter_rows()}

    def build_table(self, values: dict[str, np.ndarray]) -> pl.DataFrame:
        """Build a long-format table of values for these rows.

        Args:
            values: Arrays by column name, either all `[rows]` or all `[rows, n]`.

        Returns:
            `rows * n` rows: the token and time point columns, followed by `values`.
        """
        values_per_row = max(int(np.prod(array.shape[1:])) for array in values.values())
        value_columns = [
            pl.Series(name, array.ravel(), nan_to_null=True) for name, array in values.items()
        ]
        keys = build_token_columns(self.tokens, [*self.times.columns, *values]).hstack(self.times)
        return keys[np.arange(len(keys)).repeat(values_per_row)].hstack(value_columns)

    def tabulate_losses(self) -> pl.DataFrame:
        """Return a row for each lost token or time point, with the reason."""
        return build_loss_table(self.losses)

    def summary(self) -> pl.DataFrame:
        """Count the retained and lost tokens.

        Returns:
            A row for each speaker and label. `seen` is the fraction of contour points seen.
        """
        seen_by_key = {
            key: float((~np.isnan(self.points[rows, :, 0])).mean())
            for key, rows in self.group_rows("speaker", "label").items()
        }
        table = summarise_losses(self.selected_tokens, self.losses)
        fractions = [seen_by_key.get(key) for key in table.select("speaker", "label").iter_rows()]
        return table.insert_column(-2, pl.Series("seen", fractions, pl.Float64))


def group_by_recording(tokens: Sequence[Token]) -> Iterator[tuple[RecordingResult, list[Token]]]:
    """Yield each recording with its consecutive tokens, and show a progress bar."""
    for _, group in itertools.groupby(iter_with_progress(tokens), lambda token: id(token.result)):
        recording_tokens = list(group)
        yield recording_tokens[0].result, recording_tokens


def list_included_results(tokens: Sequence[Token]) -> list[RecordingResult]:
    """Return the recordings that have a token which is neither excluded nor unavailable."""
    included_tokens = (token for token in tokens if not (token.excluded or token.loss_reason))
    return list({token.result.file_stem: token.result for token in included_tokens}.values())


def sample(
    study: Study, selection: Selection | None = None, at: TimePointSpec | None = None
) -> Samples:
    """Sample the contour of each selected token at one or more time points.

    Args:
        study: The study to sample.
        selection: The tokens to sample. Defaults to all.
        at: A time point or a sequence of them. Each is a fraction of the token (`0.25`, `"25%"`,
            `"midpoint"`), a number of evenly spaced points (`5`), a boundary with an optional
            offset (`"start"`, `"end-10ms"`), `"constriction"`, `"mean"` or `"all"`. Defaults to
            the number of points that was traced, if any, or else the midpoint.

    Returns:
        A row for each token and time point, and the reason for each token that has no contour.

    Raises:
        InputError: If `at` is invalid, a speaker's recordings are not in one coordinate system,
            or no token has a contour.
    """
    traced_spec = study.results.record.settings.at
    default_spec = traced_spec if isinstance(traced_spec, int) else "midpoint"
    time_points = parse_time_points(default_spec if at is None else at)
    time_points = time_points or parse_time_points(default_spec)
    tokens = (selection or Selection()).select_tokens(study.results)
    check_comparable(study, list_included_results(tokens))

    selected_tokens: list[Token] = []
    losses: list[TokenLoss] = []
    rows: list[SampleRow] = []
    for result, recording_tokens in group_by_recording(tokens):
        if recording_tokens[0].loss_reason:
            selected_tokens += recording_tokens
            losses += list_losses(recording_tokens, study)
            continue
        sampler = FrameSampler(study, result, recording_tokens, time_points)
        for token, token_rows in sampler.iter_token_rows(recording_tokens):
            selected_tokens.append(token)
            outcome = get_loss_reason(token, study) or sampler.sample_token(
                token, token_rows, time_points
            )
            if isinstance(outcome, str):
                losses.append(TokenLoss(token, outcome))
                continue
            empty_rows = [row for row in outcome if np.isnan(row.coordinates).all()]
            if len(empty_rows) == len(outcome):
                losses.append(TokenLoss(token, empty_rows[0].loss_reason))
            else:
                losses += [TokenLoss(token, row.loss_reason, row.time_point) for row in empty_rows]
                rows += outcome
    if not rows:
        reasons = format_reason_counts(collections.Counter(loss.reason for loss in losses))
        raise InputError(f"none of the {len(selected_tokens)} tokens has a contour: {reasons}")

    schema = {"time_point": pl.String, "position": pl.Float64, "frame": pl.Int64, "time_s": float}
    times = pl.DataFrame([row[1:5] for row in rows], schema, orient="row").fill_nan(None)
    points, knots = np.split(np.array([row.coordinates for row in rows]), [CONTOUR_POINTS], axis=1)
    row_tokens = [row.token for row in rows]
    return Samples(study, selected_tokens, losses, row_tokens, times, points, knots)


class SampleRow(NamedTuple):
    """One token at one time point."""

    token: Token
    time_point: str
    position: float  # from 0 at the token's start to 1 at its end
    frame_index: int | None
    time_s: float
    coordinates: np.ndarray  # [111, 2]: the contour's points, followed by its knots
    loss_reason: str = "no tongue seen"  # applies only if `coordinates` is all NaN


class FrameSampler:
    """Loads the frames of one recording that lie in or near `tokens`, and samples them.

    A row is an index into the loaded frames.
    """

    def __init__(
        self,
        study: Study,
        result: RecordingResult,
        tokens: list[Token],
        time_points: list[TimePoint],
    ) -> None:
        self.study, self.result, self.frame_step_s = study, result, result.frame_step_s
        margin_s = max(abs(time_point.offset_s) for time_point in time_points) + self.frame_step_s
        starts, ends = np.sort(
            [token.interval[:2] for token in tokens], axis=0
        ).T  # they may overlap
        coordinates = [np.zeros((0, CONTOUR_POINTS + len(TONGUE_LANDMARKS), 2), np.float32)]
        frame_indices, times = [np.arange(0)], [np.zeros(0)]
        for chunk in study.iter_chunks(result):
            started_count = np.searchsorted(starts - margin_s, chunk.time_s, "right")
            ended_count = np.searchsorted(ends + margin_s, chunk.time_s)
            is_near = (started_count > ended_count) | np.isnan(chunk.time_s)
            knots = chunk.landmarks[is_near, SURFACE]
            coordinates.append(np.hstack([chunk.points[is_near], knots]))
            frame_indices.append(chunk.frame[is_near])
            times.append(chunk.time_s[is_near])
        self.coordinates = np.concatenate(coordinates)
        self.frame_indices, self.times = np.concatenate(frame_indices), np.concatenate(times)
        repeated_frames = study.contour_cache.get_repeated_frames(result)
        self.is_repeat = np.isin(self.frame_indices, repeated_frames)
        self.is_uncalibrated = get_calibration(result).is_uncalibrated(self.frame_indices)

    def iter_token_rows(self, tokens: list[Token]) -> Iterator[tuple[Token, np.ndarray]]:
        """Yield each token with its rows. Each still image without a time is a separate token."""
        if len(self.times) and np.isnan(self.times).all():
            token, reasons = tokens[0], dict(tokens[0].image_exclusions)
            for row, frame_index in enumerate(self.frame_indices):
                image_token = token._replace(
                    name=f"{token.recording_name}:{frame_index}",
                    excluded=reasons.get(frame_index, token.excluded),
                )
                yield image_token, np.array([row])
            return
        for token in tokens:
            if token.duration_s == 0:
                step_s = max(self.frame_step_s, 1e-3)
                interval_indices = find_interval_indices([token.interval], self.times, step_s)
                yield token, np.flatnonzero(interval_indices == 0)[:1]
            else:
                yield token, np.arange(*np.searchsorted(self.times, token.interval[:2]))

    def sample_token(
        self, token: Token, token_rows: np.ndarray, time_points: list[TimePoint]
    ) -> list[SampleRow] | str:
        """Return a sample for each time point, or the reason why the token has none."""
        min_frame_count = sum(
            not np.isnan(time_point.fraction) and not time_point.offset_s
            for time_point in time_points
        )
        if not len(token_rows) and not all(time_point.offset_s for time_point in time_points):
            return "no frame"
        distinct_rows = token_rows[~self.is_repeat[token_rows] | (token_rows == token_rows[:1])]
        if len(distinct_rows) < min_frame_count:
            return "fewer frames than time points"
        start, end = self.times[token_rows[[0, -1]]] if token.is_full_clip else token.interval[:2]

        def build_sample(time_point: TimePoint, row: int) -> SampleRow:
            position = (self.times[row] - start) / (end - start) if end > start else np.nan
            frame_index, time_s = int(self.frame_indices[row]), self.times[row]
            coordinates = self.coordinates[row].copy()
            sample = SampleRow(token, time_point.name, position, frame_index, time_s, coordinates)
            return (
                sample._replace(loss_reason=UNCALIBRATED_REASON)
                if self.is_uncalibrated[row]
                else sample
            )

        samples = []
        for time_point in time_points:
            nan_coordinates = np.full(self.coordinates.shape[1:], np.nan, np.float32)
            empty_sample = SampleRow(token, time_point.name, np.nan, None, np.nan, nan_coordinates)
            if time_point.name == "all":
                samples += [build_sample(time_point, row) for row in distinct_rows]
            elif np.isnan(time_point.fraction) and self.is_uncalibrated[token_rows].any():
                samples.append(empty_sample._replace(loss_reason=UNCALIBRATED_REASON))
            elif time_point.name == "mean":
                samples.append(empty_sample._replace(coordinates=self._compute_mean(token_rows)))
            elif time_point.name == "constriction":
                narrowest_row = token_rows[self._find_narrowest_constriction(token_rows)]
                samples.append(build_sample(time_point, narrowest_row))
            else:
                target_s = start + time_point.fraction * (end - start) + time_point.offset_s
                row = self._find_nearest_row(
                    target_s, token_rows, allow_outside=bool(time_point.offset_s)
                )
                if row is None:
                    samples.append(empty_sample._replace(loss_reason="no frame"))
                else:
                    samples.append(build_sample(time_point, row))
        return samples

    def _compute_mean(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean contour and knots over the `rows` in which any point is seen."""
        coordinates = self.coordinates[rows]
        coordinates = coordinates[~np.isnan(coordinates).all(axis=(1, 2))]
        points, knots = np.split(coordinates, [CONTOUR_POINTS], axis=1)
        return np.vstack([compute_mean_curve(points), compute_valid_mean(knots)]).astype(np.float32)

    def _find_nearest_row(
        self, time_s: float, token_rows: np.ndarray, *, allow_outside: bool
    ) -> int | None:
        """Return the row nearest `time_s`, or None if none is within 1.5 frame steps.

        A frame outside `token_rows` belongs to another segment, so it requires `allow_outside`.
        """
        if np.isnan(time_s):
            return None if allow_outside else int(token_rows[0])
        next_row = int(np.searchsorted(self.times, time_s))
        candidate_rows = (
            np.arange(max(next_row - 1, 0), min(next_row + 1, len(self.times)))
            if allow_outside
            else token_rows
        )
        if not len(candidate_rows):
            return None
        row = candidate_rows[find_nearest_index(self.times[candidate_rows], time_s)]
        return int(row) if abs(self.times[row] - time_s) <= 1.5 * self.frame_step_s + 1e-3 else None

    def _find_narrowest_constriction(self, rows: np.ndarray) -> int:
        """Return the index into `rows` of the contour that is closest to the palate."""
        if (palate := self.study.get_palate(self.result)) is None:
            raise InputError(f"{self.result.source} has no palate, which a constriction needs")
        degrees = compute_constrictions(self.coordinates[rows, :CONTOUR_POINTS], palate)[0]
        return int(np.nan_to_num(degrees, nan=np.inf).argmin())
