import numpy as np
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.geometry import build_rotation, transform_points
from daft_jax.analysis.palate import estimate_palate
from tests.studies import MM_PER_PX, ORIGIN, make_arc, make_recording, make_results, to_pixels


def estimate_palate_radii_mm(directory, recording):
    study = Study(make_results(directory, recording))
    palate = estimate_palate(study, study.recordings[0])
    return np.linalg.norm(palate - ORIGIN, axis=1) * MM_PER_PX


def test_estimate_palate_with_one_outlier_frame_ignores_it(tmp_path):
    recording = make_recording("a", [50, 55, 60, *[65] * 4, 80, 60, 50])
    assert estimate_palate_radii_mm(tmp_path, recording) == pytest.approx(65, abs=0.05)


def test_estimate_palate_where_only_low_oral_segments_reach_is_not_lowered(tmp_path):
    result, contours = make_recording("a", [50] * 6 + [65] * 6)
    contours.points[6:] = to_pixels(transform_points(make_arc(65), build_rotation(np.radians(-20))))
    assert estimate_palate_radii_mm(tmp_path, (result, contours)) == pytest.approx(65, abs=0.05)
