import numpy as np
import polars as pl
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.measures import angle_table, build_distance_table, build_measure_table
from daft_jax.analysis.sampling import sample
from daft_jax.analysis.selection import Selection
from daft_jax.results.markings import Markings
from tests.studies import make_recording, make_results, to_pixels


def test_angle_table_with_unseen_segment_has_null_radii(tmp_path):
    result, contours = make_recording("a", [55] * 5)
    contours.seen[:, 40:60] = False
    table = angle_table(sample(Study(make_results(tmp_path, (result, contours)))))
    null_angles = table.filter(pl.col("radius_mm").is_null())["angle_rad"].to_numpy()
    assert np.degrees(null_angles) == pytest.approx(np.arange(-9, 10, 3))
    assert table["radius_mm"].drop_nulls().to_numpy() == pytest.approx(55, abs=0.01)


def test_measure_tables_on_synthetic_arcs_have_analytic_values(ramp_results):
    palate = to_pixels([[-20, 60], [30, 60]])
    Markings(ramp_results).mark(ramp_results.choose(None), "palate", palate)
    samples = sample(Study(ramp_results), Selection(labels=["k", "a"]))
    row = build_measure_table(samples).row(1, named=True)
    columns = ["dorsum_height_mm", "constriction_degree_mm", "constriction_place_mm", "seen"]
    assert [row[column] for column in columns] == pytest.approx([54, 6, 30, 0.75], abs=0.6)
    assert (row["root_advancement_mm"], row["previous_label"], row["dose"]) == (None, "k", "2")
    assert row["pc1"] == pytest.approx(1, abs=0.01)
    assert build_distance_table(samples)["distance_mm"].item() == pytest.approx(2, abs=0.01)
