"""Measure the accuracy of a study's steps on real recordings, for docs/study-checks.md.

python tools/study_checks.py DATA [speech] [swallows] [imports]

DATA contains the directories aaa, scanners, syllables and tongue-further. No public recording has
a known probe slip, so one is simulated: the tissue is warped within its fan and traced again.
"""

import argparse
import itertools
import logging
import tempfile
from pathlib import Path

import cv2
import numpy as np

from daft_jax.analysis.agreement import agreement
from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import (
    build_rotation,
    build_translation,
    compute_contour_distances,
    compute_mean_curve,
    transform_points,
)
from daft_jax.analysis.gestures import find_gestures
from daft_jax.analysis.importing import import_contours
from daft_jax.analysis.palate import estimate_palate
from daft_jax.analysis.screens import DEFAULT_AXIS_SIGNS
from daft_jax.analysis.selection import Selection
from daft_jax.corpus.tracing import trace, trace_study
from daft_jax.results.markings import Markings, replace_recordings
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.runtime import configure_process
from daft_jax.tracking.contours import Contours
from daft_jax.tracking.settings import TraceSettings
from input_pipeline.geometry.curves import LANDMARKS, compute_unit_normals, resample_curves
from input_pipeline.recordings.inputs import open_recording

SWALLOW_SUBJECTS = (2, 6, 9, 13, 14, 18)  # each drinks 100 ml in several swallows


def read_frames(path: Path, stride: int = 1) -> np.ndarray:
    frames = open_recording(path).iter_frames(lambda frame_index: frame_index % stride == 0)
    return np.array([frame.pixels for frame in frames])


def centre_transform(centre: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return the transform that applies `matrix` about `centre` instead of the origin."""
    return build_translation(*centre) @ matrix @ build_translation(*-centre)


def warp_frames(frames: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Warp the tissue by `matrix` while the fan stays fixed, as it does when a probe slips."""
    fan_mask, size = np.median(frames, axis=0) > 0, frames[0].shape[::-1]
    return np.array([cv2.warpAffine(frame, matrix[:2], size) * fan_mask for frame in frames])


def trace_image_sequences(
    directory: Path, sequences: dict[tuple[str, str], np.ndarray], **columns: float
) -> Results:
    """Trace `sequences`, keyed by speaker and block, with `columns` added to the manifest."""
    rows = [["file", "speaker", "block", "frame_rate", *columns]]
    for (speaker, block), frames in sequences.items():
        np.save(directory / f"{speaker}{block}.npy", frames)
        rows.append([f"{speaker}{block}.npy", speaker, block, "30", *map(str, columns.values())])
    (directory / "study.csv").write_text("\n".join(map(",".join, rows)))
    return trace_study(directory / "study.csv", directory / "study.parquet")


def read_points(study: Study, result: RecordingResult) -> np.ndarray:
    return Contours.concatenate(study.iter_chunks(result)).points


def compute_mean_distance(lhs: np.ndarray, rhs: np.ndarray) -> float:
    lhs, rhs = (curves.reshape(-1, *curves.shape[-2:]) for curves in (lhs, rhs))
    return float(np.nanmean(compute_contour_distances(lhs, rhs)[0]))


def format_mean_and_range(values: list[float] | np.ndarray) -> str:
    return f"{np.mean(values):.1f} ({np.min(values):.1f} to {np.max(values):.1f})"


def check_speech(data_directory: Path, work_directory: Path) -> None:
    """Check the origin, bite plane alignment and normalisation, on a known geometry."""
    scale = open_recording(path := data_directory / "aaa/File156.ult").scale
    assert scale
    frames = read_frames(path, stride=2)
    apex, mm_per_px = np.array(scale.origin_px), scale.mm_per_px[1]
    rotation = centre_transform(apex, build_rotation(np.radians(8)))
    slip = build_translation(0, 3 / mm_per_px) @ rotation
    sequences = {
        ("a", "1"): frames,
        ("a", "2"): warp_frames(frames, slip),
        ("b", "1"): warp_frames(frames, centre_transform(apex, np.diag([0.85, 0.85, 1]))),
    }
    results = trace_image_sequences(work_directory, sequences, mm_per_px=mm_per_px)
    reference, slipped_result, scaled_result = results.record.recordings
    origin = Study(results).get_origin(reference)
    assert origin is not None
    origin_error_mm = np.linalg.norm(origin - apex) * mm_per_px
    print(f"origin: {origin_error_mm:.1f} mm from the one that the file states")

    def format_distance(study: Study, result: RecordingResult) -> str:
        distance = compute_mean_distance(read_points(study, reference), read_points(study, result))
        return f"{distance:.1f} mm"

    before = format_distance(Study(results), slipped_result)
    plane = apex + np.array([[0, -55], [30, -50]]) / mm_per_px
    for result, points in [(reference, plane), (slipped_result, transform_points(plane, slip))]:
        Markings(results).mark(result, "bite_plane", points, level="block")
    after = format_distance(Study(results), slipped_result)
    print(f"bite plane: {before} apart before, {after} after")

    results = replace_recordings(results, [reference, scaled_result])
    before, after = (
        format_distance(Study(results, align="none", normalise=normalise), scaled_result)
        for normalise in (False, True)
    )
    print(f"size: {before} apart before, {after} after")


def measure_echo_offset(frames: np.ndarray, contours: Contours, palate: np.ndarray) -> float:
    """Return the offset in pixels from `palate` to the brightest echo while the tongue is low."""
    lowest_frames = np.argsort(-np.nan_to_num(contours.points[:, 65:80, 1].mean(axis=1)))[:20]
    mean_image, offsets = frames[lowest_frames].mean(axis=0), np.arange(-12, 13)
    x, y = np.rint(palate - offsets[:, None, None] * compute_unit_normals(palate)).astype(int).T
    return float(offsets[mean_image[y.clip(min=0), x].mean(axis=0).argmax()])


def check_swallows(data_directory: Path, work_directory: Path) -> None:
    """Check palate estimation, palate alignment and normalisation.

    Each video's first half is one block. Its second half, with a simulated slip, is another.
    """
    sequences, slips = dict[tuple[str, str], np.ndarray](), []
    for index, subject in enumerate(SWALLOW_SUBJECTS):
        path = data_directory / f"tongue-further/videos/P{subject}_100mlSpark.avi"
        angle = np.radians(5) * (-1) ** (index // 3)
        rotation = centre_transform(np.array([160, 150]), build_rotation(angle))
        slips.append(build_translation(4 * (-1) ** index, 4) @ rotation)
        first_half, second_half = np.array_split(read_frames(path, stride=2), 2)
        sequences[f"P{subject}", "1"] = first_half
        sequences[f"P{subject}", "2"] = warp_frames(second_half, slips[-1])
    results = trace_image_sequences(work_directory, sequences)
    study, recordings = Study(results), results.record.recordings
    palates = {result.file_stem: estimate_palate(study, result) for result in recordings}

    speaker_distances = {}
    for normalise in (False, True):
        size_study = Study(results, normalise=normalise)
        means = [compute_mean_curve(read_points(size_study, result)) for result in recordings[::2]]
        speaker_distances[normalise] = format_mean_and_range(
            [compute_mean_distance(*pair) for pair in itertools.combinations(means, 2)]
        )

    for result in recordings:
        Markings(results).mark(result, "palate", palates[result.file_stem], level="block")
    aligned_study, rows = Study(results, align="palate"), []
    for (reference, slipped_result), slip in zip(
        itertools.batched(recordings, 2, strict=True), slips, strict=True
    ):
        inverse_slip = np.linalg.inv(slip)
        pixels = np.nanmean(results.contours(slipped_result).points, axis=0)
        palate = palates[reference.file_stem]
        retest_palate = transform_points(palates[slipped_result.file_stem], inverse_slip)
        expected = study.to_probe_coordinates(
            reference, transform_points(pixels, inverse_slip), DEFAULT_AXIS_SIGNS
        )
        before = study.to_probe_coordinates(reference, pixels, DEFAULT_AXIS_SIGNS)
        after = transform_points(
            study.to_probe_coordinates(slipped_result, pixels, DEFAULT_AXIS_SIGNS),
            aligned_study.get_transform(slipped_result),
        )
        reference_frames = sequences[reference.speaker, "1"]
        rows.append(
            [
                compute_mean_distance(resample_curves(palate), resample_curves(retest_palate)),
                abs(measure_echo_offset(reference_frames, results.contours(reference), palate)),
                *(compute_mean_distance(actual, expected) for actual in (before, after)),
                *(np.linalg.norm(actual - expected, axis=1).mean() for actual in (before, after)),
            ]
        )
    retest_error, echo_error, *errors = map(format_mean_and_range, np.transpose(rows))
    print(f"palate from a swallow: two halves {retest_error} px apart")
    print(f"palate from a swallow: {echo_error} px from its echo")
    print(f"palate alignment, across the surface: {errors[0]} px before, {errors[1]} after")
    print(f"palate alignment, point to point: {errors[2]} px before, {errors[3]} after")
    print(
        f"size, six speakers: {speaker_distances[False]} px apart before, "
        f"{speaker_distances[True]} after"
    )


def check_imports(data_directory: Path, work_directory: Path) -> None:
    """Compare traced contours, and a gesture in them, with those of other programs."""
    video_path = data_directory / "scanners/test_PhilipsEpiq7_X6_1.mp4"
    aaa_directory = data_directory / "aaa"
    for recording_path, contour_path, tiers in [
        (video_path, video_path.with_suffix(".mat"), ()),
        (aaa_directory / "File156.ult", aaa_directory / "File156_splines.csv", ("segment",)),
    ]:
        settings = TraceSettings(tiers=tiers)
        results = trace(recording_path, work_directory / "traced.parquet", settings=settings)
        imported_results = import_contours(
            contour_path, work_directory / f"{contour_path.stem}.parquet", like=results
        )
        row = agreement(results, imported_results)[-1:, 1:5].row(0, named=True)
        print(f"{contour_path.name}:", *(f"{name} {value:.3g}" for name, value in row.items()))
    for name, study in [
        ("seen", Study(results)),
        ("inferred", Study(results, inferred=True)),
        ("AAA", Study(imported_results)),
    ]:
        for landmark in LANDMARKS[3:7]:
            (outcome,) = find_gestures(study, landmark, "up", Selection(labels=["g"])).outcomes
            description = (
                outcome
                if isinstance(outcome, str)
                else f"from {outcome.times[0]:.2f} s, {outcome.amplitude:.1f} mm"
            )
            print(f"/g/, {name}, {landmark}: {description}")


CHECKS = {
    "speech": check_speech,
    "swallows": check_swallows,
    "imports": check_imports,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", choices=list(CHECKS))
    options = parser.parse_args()
    configure_process()
    logging.basicConfig(format="%(message)s")
    for name in options.checks or CHECKS:
        with tempfile.TemporaryDirectory() as work_directory:
            CHECKS[name](options.data, Path(work_directory))


if __name__ == "__main__":
    main()
