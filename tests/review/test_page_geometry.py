"""Checks the reference values that the page's JavaScript unit tests compare against.

To regenerate them, run `python -m tests.review.test_page_geometry`.
"""

import json
from pathlib import Path

import numpy as np

from daft_jax.results.annotations import compute_annotation_contour
from input_pipeline.annotations.corrections import ContourAnnotation
from input_pipeline.geometry.curves import compute_arc_length, resample_curves

REFERENCE_PATH = Path(__file__).parent / "page/python-geometry.json"
POINT_STRIDE = 9  # stores 12 of a contour's 100 points, including both ends


def compute_reference_values(landmarks, unseen):
    surface = np.array([point for point in landmarks[:11] if point], float)
    points, is_seen = compute_annotation_contour(
        ContourAnnotation(landmarks=landmarks, unseen=unseen)
    )
    return {
        "arcLengths": compute_arc_length(surface).round(6).tolist(),
        "resampledPoints": resample_curves(surface, 7).round(6).tolist(),
        "contourPoints": points[::POINT_STRIDE].astype(float).round(6).tolist(),
        "unseenPoints": np.flatnonzero(~is_seen).tolist(),
    }


def test_reference_values_match_python_geometry():
    for case in json.loads(REFERENCE_PATH.read_text()):
        for name, actual in compute_reference_values(case["landmarks"], case["unseen"]).items():
            np.testing.assert_allclose(actual, case[name], atol=1e-4, err_msg=case["name"])


if __name__ == "__main__":
    cases = [
        case | compute_reference_values(case["landmarks"], case["unseen"])
        for case in json.loads(REFERENCE_PATH.read_text())
    ]
    REFERENCE_PATH.write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")
