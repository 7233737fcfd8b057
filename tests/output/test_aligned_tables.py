import numpy as np
import polars as pl
import pytest

from daft_jax.analysis.geometry import build_rotation, transform_points
from daft_jax.results.markings import Markings
from tests.studies import make_arc, make_recording, make_results, to_pixels


def tilt_points(points_mm):
    return transform_points(np.asarray(points_mm, float), build_rotation(np.radians(14)))


@pytest.fixture
def export_tilted(cli, tmp_path):
    """Return a function that exports a mirrored arc of 50 mm, which is tilted like its plane."""
    result, contours = make_recording("a", [50], transform=tilt_points, tip_left=True)
    contours.seen[:, :10] = False
    results = make_results(tmp_path, (result, contours))
    plane = to_pixels(tilt_points([[0, 60], [40, 60]]), tip_left=True)
    Markings(results).mark(result, "bite_plane", plane)

    def export_table(layout, *options):
        path = tmp_path / ("o.tsv" if layout == "aaa" else "o.csv")
        status, _, stderr = cli("export", results.table, "--format", layout, *options, "-o", path)
        return stderr if status else pl.read_csv(path, separator="\t" if layout == "aaa" else ",")

    return export_table


def test_export_contours_is_aligned_only_on_request(export_tilted):
    table = export_tilted("contours", "--align", "bite-plane")
    np.testing.assert_allclose(table.select("x_mm", "y_mm"), make_arc(50), atol=0.01)
    assert (table["seen"].sum(), "x_px" in table.columns) == (90, False)
    expected = tilt_points(make_arc(50)) * (-1, 1)
    np.testing.assert_allclose(
        export_tilted("contours").select("x_mm", "y_mm"), expected, atol=0.01
    )


@pytest.mark.parametrize(
    ("layout", "column", "expected"),
    [
        ("landmarks", "x_mm", 22),
        ("polar", "angle_rad", np.radians(50)),
        ("measures", "highest_y_mm", 50),
        ("aaa", "X99 DLC_Tongue", make_arc(50)[-1, 0]),
    ],
)
def test_export_with_alignment_has_study_coordinates(export_tilted, layout, column, expected):
    table = export_tilted(layout, "--align", "bite-plane")
    assert table[column][-1] == pytest.approx(expected, abs=0.01)


def test_export_with_impossible_alignment_is_refused(export_tilted):
    assert "omit --align" in export_tilted("dlc", "--align", "bite-plane")
    assert "has no palate" in export_tilted("contours", "--align", "palate")


@pytest.mark.parametrize(
    "options",
    [
        ["--direction", "up"],
        ["--kind", "time", "--direction", "down"],
        ["--kind", "frames", "--align", "bite-plane"],
        ["--kind", "frames", "--normalise"],
        ["--kind", "frames", "--inferred"],
    ],
)
def test_plot_with_inapplicable_option_is_refused(cli, options):
    assert "takes no --" in cli("plot", "t.csv", "-o", "o.png", *options)[2]
