import chex
import polars as pl
import pytest

from daft_jax.analysis.coordinates import Study
from daft_jax.results.calibration_record import Layout
from input_pipeline.geometry.sector import Sector
from tests.studies import ORIGIN, make_arc, make_recording, make_results

SCALE_ADVICE = "mark two points of the scanner's ruler, with daft-jax mark --ruler or in review"


def read_first_contour(results):
    study = Study(results)
    return next(study.iter_chunks(study.recordings[0])).points[0]


def test_mark_scale_updates_table_only_if_plausible(cli, tmp_path):
    results = make_results(
        tmp_path, make_recording("a", [55], speaker="ann"), make_recording("b", [55], speaker="bo")
    )
    assert "choose a --speaker" in cli("mark", results.table, "--mm-per-px", 0.4)[2]
    command = ["mark", results.table, "--speaker", "bo"]
    assert "480 mm long" in cli(*command, "--mm-per-px", 2.5)[2]
    assert "below the tongue" in cli(*command, "--origin", "160,9")[2]
    assert cli(*command, "--ruler", "0,0,0,100,40")[0] == 0
    heights = pl.read_csv(results.table).group_by("speaker").agg(pl.max("y_mm")).sort("speaker")
    assert heights["y_mm"].to_list() == pytest.approx([55, 44], abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        ["--ruler", "0,0,0,100,50"],
        ["--ruler", "0,0,125,0,50"],
        ["--mm-per-px", 0.5],
        ["--depth-mm", 80],
    ],
)
def test_mark_scale_of_stretched_video_corrects_stretch(cli, tmp_path, options):
    result, contours = make_recording("a", [55], transform=lambda points_mm: points_mm * (1.25, 1))
    result.scale, result.layouts = None, [Layout((240, 320), Sector(ORIGIN, 30, 190, 1.25))]
    results = make_results(tmp_path, (result, contours))
    status, stdout, _ = cli("mark", results.table, *options)
    assert (status, "stretch of 1.25" in stdout) == (0, True)
    chex.assert_trees_all_close(read_first_contour(results), make_arc(55), atol=1e-3)


def test_mark_without_options_lists_scale_and_origin_with_sources(cli, tmp_path):
    recordings = [make_recording(name, [55], speaker=name) for name in "ab"]
    recordings[1][0].scale = None
    recordings[1][0].layouts = [Layout((240, 320), Sector((161, 219), 30, 190))]
    assert cli("mark", make_results(tmp_path, *recordings).table)[1].splitlines() == [
        "nothing is marked",
        "in use for a.avi:",
        "  scale 0.5000 mm per px, from the options or the manifest",
        "  origin 160.0,220.0, from the options or the manifest",
        "in use for b.avi:",
        f"  no scale; {SCALE_ADVICE}",
        "  origin 161.0,219.0, from the fan",
    ]


def test_mark_depth_with_unclear_fan_fails_and_stores_nothing(cli, tmp_path):
    table_path = make_results(tmp_path, make_recording("a", [55])).table
    status, _, stderr = cli("mark", table_path, "--depth-mm", 80)
    assert (status, "--ruler" in stderr) == (1, True)
    assert cli("mark", table_path)[1].startswith("nothing is marked")


def test_mark_bite_plane_does_not_rewrite_contour_table(cli, tmp_path):
    table_path = make_results(tmp_path, make_recording("a", [55])).table
    original_inode = table_path.stat().st_ino
    assert cli("mark", table_path, "--bite-plane", "160,100,240,100")[0] == 0
    assert table_path.stat().st_ino == original_inode
