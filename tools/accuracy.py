"""Compute the figures of docs/accuracy.md that `daft-jax evaluate` does not report.

python tools/accuracy.py folds --data LABELS --model FOLDS
python tools/accuracy.py screens --data LABELS [--model M] [--split S]
python tools/accuracy.py fine-tune --data LABELS --model RUN
python tools/accuracy.py changes --data VIDEOS [--model M]
python tools/accuracy.py smoothing --data VIDEO [--model M]
"""

import argparse
import itertools
import math
import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import spearmanr

from daft_jax.config import load_config
from daft_jax.evaluation.summaries import select_evaluation_frames
from daft_jax.inference.store import CALIBRATION_FILE, load_model, read_optional_json
from daft_jax.localization.view_tracker import SEARCH_FRAME_COUNT, crop_frame
from daft_jax.metrics.distance import mean_sum_of_distances
from daft_jax.models.trained_model import Calibration
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.smoothing import smooth_stream
from daft_jax.tracking.tracker import Tracker
from input_pipeline.annotations.labels import LabelledFrame, read_labelled_frames
from input_pipeline.datasets.examples import group_by_recording
from input_pipeline.geometry.curves import (
    LANDMARKS,
    SURFACE,
    compute_unit_normals,
    fit_contour_to_landmarks,
    has_surface,
)
from input_pipeline.recordings.images import read_image
from input_pipeline.recordings.inputs import find_recordings
from input_pipeline.recordings.recording import Frame

# Test labels that lie far from the tongue, or on a frame without one.
BROKEN_LABELS = {
    *(f"UTI_test_set_019-img{frame_index:04}.png" for frame_index in (81, 410, 422, 431)),
    *(f"UTI_test_set_021-img{frame_index:04}.png" for frame_index in (263, 897)),
}
FINE_TUNING_FRAMES = 20
SEGMENT_FRAME_COUNT = 100  # frames traced after each cut or flip
# The data set's later recordings: swallows, and speech recorded with other probes.
OTHER_RECORDINGS_PATTERN = "swallow|0ml|^UNZ03|^say_sock"

# A transformed image, and the function that maps its points back to the original's pixels.
type TransformedImage = tuple[np.ndarray, Callable[[np.ndarray], np.ndarray]]
type ImageTransform = Callable[[np.ndarray, np.random.Generator], TransformedImage]


def keep_image(image: np.ndarray, rng: np.random.Generator) -> TransformedImage:
    return image, lambda points: points


def mirror_image(image: np.ndarray, rng: np.random.Generator) -> TransformedImage:
    return image[:, ::-1], lambda points: points * (-1, 1) + (image.shape[1] - 1, 0)


def embed_in_screen(image: np.ndarray, rng: np.random.Generator) -> TransformedImage:
    """Paste `image` at a random size and position on a 1080p screen with text and scale bars."""
    background = int(rng.choice([0, 0, 70, 128, 255]))
    screen = np.full((1080, 1920), background, np.uint8)
    text_colour = (0 if background > 128 else 235,)
    height = int(rng.integers(520, 960))
    width = round(height * image.shape[1] / image.shape[0])
    left, top = int(rng.integers(280, 1760 - width)), int(rng.integers(80, 1060 - height))
    screen[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    screen[:64] = 190
    cv2.putText(screen, "SPEECH LAB   ID 0042   TIS 0.2   MI 1.1", (300, 44), 0, 1.2, (0,), 2)
    for row, line in enumerate(
        ["C5-2 Gen", "42 Hz", "2D 63%", "Dyn R 55", "P Med", "Depth 9.0 cm"] * 2
    ):
        cv2.putText(screen, line, (20, 130 + 44 * row), 0, 1.1, text_colour, 2)
    screen[120:520, 1850:1890] = np.linspace(255, 0, 400)[:, None]
    for y in range(120, 1000, 40):
        cv2.line(screen, (1780, y), (1800, y), text_colour, 3)
    scale = np.array([width, height]) / image.shape[::-1]
    return screen, lambda points: (points - (left, top) + 0.5) / scale - 0.5


def replace_with_noise(image: np.ndarray, rng: np.random.Generator) -> TransformedImage:
    """Return a constant image or blurred noise, covering either the full frame or only the fan."""
    level = rng.uniform(0, 255)
    noise = [
        np.full(image.shape, level),
        rng.uniform(0, 255, image.shape),
        rng.normal(level, 30, image.shape),
        rng.rayleigh(level / 3, image.shape),
    ][rng.integers(4)]
    noise = cv2.GaussianBlur(noise, (0, 0), rng.uniform(0.1, 1.5))
    if rng.random() < 0.5:
        # Without morphological closing, dark tissue would leave the tongue's outline in the mask.
        noise = noise * cv2.morphologyEx(
            (image > 8).astype(np.uint8), cv2.MORPH_CLOSE, np.ones((41, 41))
        )
    return keep_image(noise.clip(0, 255).astype(np.uint8), rng)


def trace_as_stills(
    tracker: Tracker, frames: list[LabelledFrame], transform: ImageTransform = keep_image
) -> Contours:
    """Trace the transformed frames as one directory of still images, and map the points back."""
    rng, inverse_fns = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as directory:
        for index, frame in enumerate(frames):
            image, inverse_fn = transform(read_image(frame.image), rng)
            cv2.imwrite(f"{directory}/{index}.png", image)
            inverse_fns.append(inverse_fn)
        contours = tracker.trace(directory)
    for row, inverse_fn in enumerate(inverse_fns):
        contours.points[row] = inverse_fn(contours.points[row])
        contours.landmarks[row] = inverse_fn(contours.landmarks[row])
    return contours


def trace_as_video(tracker: Tracker, frames: list[LabelledFrame]) -> Contours:
    """Trace with one view from the fan, as for a video.

    Temporal repair is skipped, because labelled frames are not consecutive.
    """
    images = [read_image(frame.image) for frame in frames]
    view_tracker = tracker.create_view_tracker()
    scene = view_tracker.update_scene(images[:: math.ceil(len(images) / SEARCH_FRAME_COUNT)])
    return tracker.trace_cropped_frames(
        [crop_frame(Frame("", 0, 0, image), scene, view_tracker.input_size) for image in images]
    )


def stack_landmarks(frames: list[LabelledFrame]) -> np.ndarray:
    return np.array([frame.landmarks for frame in frames])


def compute_errors_px(contours: Contours, frames: list[LabelledFrame]) -> np.ndarray:
    """Return each frame's mean sum of distances, or NaN if it lacks a contour or a label."""
    labels, errors_px = stack_landmarks(frames), np.full(len(frames), np.nan)
    for row in np.flatnonzero(contours.found & list(map(has_surface, labels))):
        target = fit_contour_to_landmarks(labels[row, SURFACE])
        errors_px[row] = mean_sum_of_distances(contours.points[row], target)
    return errors_px


def report_screens(tracker: Tracker, frames: list[LabelledFrame]) -> None:
    print("| frames | mean px | 95th percentile | declined | tip on the right |")
    transforms = {"plain": keep_image, "mirrored": mirror_image, "on_screen": embed_in_screen}
    for name, transform in transforms.items():
        contours = trace_as_stills(tracker, frames, transform)
        errors_px = compute_errors_px(contours, frames)
        print(
            f"| {name} | {np.nanmean(errors_px):.3f} | {np.nanpercentile(errors_px, 95):.2f} "
            f"| {np.isnan(errors_px).sum()} of {len(errors_px)} "
            f"| {(~contours.tip_left & contours.found).sum()} |"
        )
        if transform is keep_image:
            landmark_errors_px = np.nanmean(
                np.linalg.norm(contours.landmarks - stack_landmarks(frames), axis=-1), axis=0
            )
    false_positive_count = trace_as_stills(tracker, frames, replace_with_noise).found.sum()
    print(f"contours on blanks and noise: {false_positive_count}")
    landmark_errors = zip(LANDMARKS, landmark_errors_px, strict=True)
    print("landmark px:", ", ".join(f"{name} {error:.1f}" for name, error in landmark_errors))


def report_folds(directory: Path, frames: list[LabelledFrame]) -> None:
    """Trace each recording with the fold that held it out, using the folds' joint calibration."""
    calibration = read_optional_json(directory / CALIBRATION_FILE, Calibration)
    groups: list[tuple[Tracker, list[LabelledFrame]]] = []
    for run_directory in sorted(directory.glob("fold*/")):
        tracker = Tracker(replace(load_model(run_directory), calibration=calibration))
        test_names = tracker.model.get_split_entries("test")
        test_frames = [frame for frame in frames if frame.name in test_names]
        groups += [(tracker, group) for group in group_by_recording(test_frames).values()]
    frames = [frame for _, group in groups for frame in group]
    for title, trace_fn in [("as still images", trace_as_stills), ("as video", trace_as_video)]:
        print(title)
        report_errors(Contours.concatenate(itertools.starmap(trace_fn, groups)), frames)


def report_errors(contours: Contours, frames: list[LabelledFrame]) -> None:
    """Print errors by subset. Contours are scored only if all 11 surface landmarks have labels."""
    labels = stack_landmarks(frames)
    has_full_surface = np.isfinite(labels[:, SURFACE]).all(axis=(1, 2))
    errors_px = np.where(has_full_surface, compute_errors_px(contours, frames), np.nan)
    landmark_errors_px = np.linalg.norm(contours.landmarks - labels, axis=-1)
    is_other, is_test = (
        np.array([bool(re.search(pattern, frame.recording)) for frame in frames])
        for pattern in (OTHER_RECORDINGS_PATTERN, "^UTI_test_set")
    )
    for name, in_subset in [("speech", ~is_other), ("test set", is_test), ("others", is_other)]:
        is_scored = in_subset & has_full_surface
        print(
            f"| {name} | {is_scored.sum()} frames | {np.nanmean(errors_px[is_scored]):.2f} "
            f"| {np.nanpercentile(errors_px[is_scored], 95):.2f} "
            f"| landmarks {np.nanmean(landmark_errors_px[in_subset]):.2f} "
            f"| declined {(is_scored & ~contours.found).sum()} |",
            " ".join(f"{error:.1f}" for error in np.nanmean(landmark_errors_px[in_subset], axis=0)),
        )
    report_confidence(
        contours[has_full_surface], list(itertools.compress(frames, has_full_surface))
    )


def report_confidence(contours: Contours, frames: list[LabelledFrame]) -> None:
    """Print the mean error in each quintile of confidence, and that of seen and inferred points."""
    has_contour = contours.found
    targets = np.array(
        [fit_contour_to_landmarks(landmarks[SURFACE]) for landmarks in stack_landmarks(frames)]
    )
    distances = np.linalg.norm(contours.points[:, :, None] - targets[:, None], axis=-1)
    point_errors_px = distances.min(axis=2)[has_contour]
    frame_errors_px = compute_errors_px(contours, frames)[has_contour]
    for name, confidence, errors_px in [
        ("point", contours.confidence[has_contour].ravel(), point_errors_px.ravel()),
        ("frame", contours.frame_confidence[has_contour], frame_errors_px),
    ]:
        quintiles = np.array_split(np.argsort(confidence), 5)
        for title, values in [("confidence", confidence), ("error, px", errors_px)]:
            means = " | ".join(f"{values[rows].mean():.2f}" for rows in quintiles)
            print(f"| {name} {title} | {means}")
        print(f"rank correlation {spearmanr(confidence, errors_px).statistic:.2f}")
    seen = contours.seen[has_contour]
    print(
        f"seen {seen.mean():.0%}: {point_errors_px[seen].mean():.2f} px, "
        f"or {point_errors_px[~seen].mean():.2f}"
    )


def measure_cut_and_flip_shifts(tracker: Tracker, video: Path) -> tuple[float, np.ndarray]:
    """Measure how far contours move when a video is cut, or flipped partway through.

    Distances are in pixels at a frame height of 240. A frame that loses its contour has an
    infinite shift.

    Returns:
        The largest mean finite shift over three cuts, and each frame's shift after the flips.
    """
    frames = itertools.islice(tracker.open_recording(video).iter_frames(), 400)
    clip = np.array([frame.pixels for frame in frames])
    reference, midpoint = tracker.trace(clip), len(clip) // 2

    def compute_shifts(points: np.ndarray, start: int) -> np.ndarray:
        rows = slice(start, start + len(points))
        distances = np.linalg.norm(points - reference.points[rows], axis=-1).mean(axis=1)
        return np.nan_to_num(distances * 240 / clip.shape[1], nan=np.inf)[reference.found[rows]]

    cut_shifts = [
        compute_shifts(tracker.trace(clip[start : start + SEGMENT_FRAME_COUNT]).points, start)
        for start in (midpoint // 2 + 1, midpoint, midpoint + midpoint // 2)
    ]
    prefix = clip[max(midpoint - SEGMENT_FRAME_COUNT // 4, 0) : midpoint]
    segment = clip[midpoint:][:SEGMENT_FRAME_COUNT]
    flip_shifts = []
    for axes in [(2,), (1, 2)]:  # mirrored, and rotated by 180 degrees
        points = tracker.trace(np.r_[prefix, np.flip(segment, axes)]).points[len(prefix) :]
        for axis in axes:
            points[..., 2 - axis] = clip.shape[axis] - 1 - points[..., 2 - axis]
        flip_shifts.append(compute_shifts(points, midpoint))
    finite_shifts = (shifts[np.isfinite(shifts)] for shifts in cut_shifts)
    max_cut_shift = max((shifts.mean() for shifts in finite_shifts if len(shifts)), default=0)
    return max_cut_shift, np.concatenate(flip_shifts)


def report_changes(tracker: Tracker, videos: list[Path]) -> None:
    stable_video_count = total_match_count = total_frame_count = 0
    for video in videos:
        cut_shift, flip_shifts = measure_cut_and_flip_shifts(tracker, video)
        match_count = int((flip_shifts < 3).sum())
        print(
            f"| {video.name} | cut {cut_shift:.2f} px "
            f"| flipped {match_count} of {len(flip_shifts)} within 3 px |"
        )
        stable_video_count += cut_shift <= 0.25
        total_match_count += match_count
        total_frame_count += len(flip_shifts)
    print(
        f"{stable_video_count} of {len(videos)} within 0.25 px when cut; "
        f"{total_match_count} of {total_frame_count} when flipped"
    )


def report_fine_tuning(tracker: Tracker, frames: list[LabelledFrame]) -> None:
    """For each recording with enough labels, fine-tune on 20 frames and score the remainder."""
    from daft_jax.training.run import train

    config = load_config("fine-tune", [f"start_from={tracker.model.name}"])
    for recording, group in group_by_recording(frames).items():
        if len(group) <= FINE_TUNING_FRAMES:
            continue
        permutation = np.random.default_rng(0).permutation(len(group))
        train_frames, test_frames = (
            [group[index] for index in indices]
            for indices in np.split(permutation, [FINE_TUNING_FRAMES])
        )
        start_time = time.perf_counter()
        with tempfile.TemporaryDirectory() as run_directory:
            tuned_tracker = Tracker(train(config, train_frames, run_directory))
        duration_s = time.perf_counter() - start_time
        base_error, tuned_error = (
            np.nanmean(compute_errors_px(trace_as_stills(variant, test_frames), test_frames))
            for variant in (tracker, tuned_tracker)
        )
        print(
            f"| {recording} | {len(test_frames)} frames | {base_error:.2f} | {tuned_error:.2f} "
            f"| {duration_s:.0f} s |"
        )


def report_smoothing(tracker: Tracker, video: Path) -> None:
    """Print how much jitter and how much of the fastest gestures each smoothing width leaves.

    Both are measured along the contour's normals. Jitter is the second difference over time, and
    a gesture is the displacement over 50 ms.
    """
    contours = tracker.trace(video)
    normals = compute_unit_normals(contours.points)
    lag = max(round(0.05 / np.median(np.diff(contours.time_s))), 1)

    def compute_displacements(points: np.ndarray) -> np.ndarray:
        return ((points[lag:] - points[:-lag]) * normals[lag:]).sum(axis=-1)

    raw_displacements = np.nan_to_num(compute_displacements(contours.points))
    is_fast = np.abs(raw_displacements) >= np.percentile(np.abs(raw_displacements), 95)
    chunks = [contours[start : start + 128] for start in range(0, len(contours), 128)]
    for sigma_ms in (0, 10, 15, 30):
        smoothed_chunks = smooth_stream(chunks, sigma_ms) if sigma_ms else chunks
        points = Contours.concatenate(smoothed_chunks).points
        jitter = np.nanmean(np.abs((np.diff(points, 2, axis=0) * normals[1:-1]).sum(axis=-1)))
        gain = np.nanmedian(compute_displacements(points)[is_fast] / raw_displacements[is_fast])
        print(
            f"| {sigma_ms} ms | jitter {jitter:.2f} px | fastest 5% of gestures kept {gain:.0%} |"
        )


def main() -> None:
    label_reports = {"screens": report_screens, "fine-tune": report_fine_tuning}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("report", choices=["folds", "changes", "smoothing", *label_reports])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default="daft-tracker")
    parser.add_argument("--split")
    options = parser.parse_args()
    if options.report == "changes":
        return report_changes(Tracker(options.model), find_recordings(options.data))
    if options.report == "smoothing":
        return report_smoothing(Tracker(options.model), options.data)
    frames = [
        frame
        for frame in read_labelled_frames(options.data)
        if frame.image.name not in BROKEN_LABELS
    ]
    if options.report == "folds":
        return report_folds(Path(options.model), frames)
    tracker = Tracker(options.model)
    return label_reports[options.report](
        tracker, select_evaluation_frames(frames, tracker.model, options.split)
    )


if __name__ == "__main__":
    main()
