import numpy as np
import polars as pl
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.kinematics import build_track
from daft_jax.output.exports import export
from daft_jax.results.frame_differences import get_differences_path
from daft_jax.results.journal import Correction, extract_annotation
from tests.studies import FRAME_RATE, make_recording, make_results


def test_kinematics_with_repeated_frames_has_constant_velocity(tmp_path):
    acquisition_times = np.arange(100) // 3 * 3 / FRAME_RATE
    results = make_results(tmp_path, make_recording("a", 50 + 20 * acquisition_times))
    repeated_frames = np.flatnonzero(np.arange(100) % 3)
    np.savez(get_differences_path(results, results.choose(None)), repeats=repeated_frames)
    table = pl.read_csv(export(results, "kinematics", tmp_path / "k.csv")[0])
    dorsum = table.filter(landmark="tongueDorsum1")[1:-1]  # directly above the probe
    assert dorsum["vy_mm_s"].to_numpy() == pytest.approx(20, abs=0.1)
    assert dorsum["speed_mm_s"].to_numpy() == pytest.approx(20, abs=0.1)
    assert dorsum["repeat"][:4].to_list() == [1, 1, 0, 1]


@pytest.mark.parametrize("frame_index", [3, 4, 5])
def test_build_track_with_correction_on_any_repeat_applies_it_to_all(tmp_path, frame_index):
    results = make_results(tmp_path, make_recording("a", [50] * 9))
    result, (_, raised_contours) = results.choose(None), make_recording("b", [60])
    np.savez(get_differences_path(results, result), repeats=[1, 2, 4, 5, 7, 8])
    raised_contours.seen[:, :10] = False
    annotation = extract_annotation(raised_contours, 0)
    correction = Correction(key="k", status="corrected", annotation=annotation)
    results.journal.add_corrections([(results.get_identity(result), {frame_index: correction})])
    study = Study(results)
    heights = next(study.iter_chunks(result)).landmarks[:, 5, 1]
    assert heights.tolist() == [50] * 3 + [60] * 3 + [50] * 3
    assert build_track(study, result).landmarks[:, 5, 1].tolist() == [50, 60, 50]


def test_kinematics_of_hyoid_is_relative_to_rest_and_null_where_unseen(tmp_path):
    result, contours = make_recording("a", [50] * 100)
    contours.landmarks[60:90, 11] += (12, -16)
    contours.landmark_seen[5, 11] = False
    (path,) = export(
        make_results(tmp_path, (result, contours)), "kinematics", tmp_path / "k.parquet"
    )
    hyoid = pl.read_parquet(path).filter(landmark="hyoid")
    assert hyoid["displacement_mm"][[20, 75]].to_list() == pytest.approx([0, 10], abs=0.01)
    assert hyoid["x_mm", "speed_mm_s"].row(5) == (None, None)
