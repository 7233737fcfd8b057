import shutil

import chex
import numpy as np
import polars as pl
import pytest

from daft_jax.analysis.agreement import agreement
from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.gestures import find_gestures
from daft_jax.analysis.importing import import_contours
from daft_jax.analysis.measures import build_measure_table
from daft_jax.analysis.sampling import sample
from daft_jax.analysis.selection import Selection
from daft_jax.output.exports import export
from input_pipeline.errors import InputError
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.studies import make_arc, make_recording, make_results, to_pixels


def make_two_speaker_results(directory, offset_mm=0):
    radii = np.add([50, 52, np.nan, 54], offset_mm)
    return make_results(
        directory,
        make_recording("a", radii, speaker="ann"),
        make_recording("ab", radii + 5, speaker="bo"),
    )


def write_aaa_block_export(path, tongue_radius, roof_radius, heading_suffix=""):
    """Write AAA's older Cartesian format: a heading per block of columns, and an offset origin."""
    headings = [f'X,Y values of spline "{name}"{heading_suffix}' for name in ("Roof", "Tongue")]
    headings += ['Confidence values of spline "Tongue"', "Annotation Label"]
    knots = [
        make_arc(radius + np.linspace(0, 2, 42) ** 2, 42)[np.eye(42, dtype=bool)]
        for radius in (roof_radius, tongue_radius)
    ]
    cells = [0.01, *np.add(knots, (14, -65)).ravel(), *[100] * 42, "ka"]
    rows = [["Time of sample in recording", *headings], cells]
    path.write_text("\n".join("\t".join(map(str, row)) for row in rows))
    return path


def write_con_file(path, radii, scale=1.0):
    points = to_pixels(make_arc(np.asarray(radii, float), 30)) * scale
    np.savetxt(path, points.swapaxes(0, 1).reshape(30, -1), " %.3f", "\t", "\t\r\n")
    return path


@pytest.mark.parametrize("layout", ["aaa", "dlc", "edgetrak", "getcontours"])
def test_import_contours_offset_by_2_mm_has_agreement_of_2_mm(tmp_path, layout):
    reference = make_two_speaker_results(tmp_path / "reference")
    offset_results = make_two_speaker_results(tmp_path / "offset", offset_mm=2)
    paths = export(offset_results, layout, tmp_path / ("out.tsv" if layout == "aaa" else "out"))
    imported_results = import_contours(paths, tmp_path / "imported.csv", like=reference)
    table = agreement(reference, imported_results)
    assert table["frames"].to_list() == [3, 3, 6]
    assert table["mean_mm"].to_numpy() == pytest.approx(2, abs=0.02)
    assert table["speaker"].to_list() == ["ann", "bo", None]
    assert set(pl.read_csv(imported_results.table)["speaker"]) == {"ann", "bo"}
    if layout != "aaa":
        index = pl.read_csv(tmp_path / "out/exported-recordings.txt", separator="\t")
        assert index.rows() == [(paths[0].name, "ann"), (paths[1].name, "bo")]


def test_import_contours_expands_globs_but_not_literal_brackets(tmp_path):
    reference = make_two_speaker_results(tmp_path)
    path, _ = export(reference, "edgetrak", tmp_path / "out")
    results = import_contours(tmp_path / "out/*.con", tmp_path / "all.csv", like=reference)
    assert results.list_names() == ["a", "ab"]
    results = import_contours(path.rename(tmp_path / "[1].con"), tmp_path / "single.csv")
    assert results.list_names() == ["[1]"]


def test_import_contours_with_unmatched_file_name_raises(tmp_path):
    reference = make_two_speaker_results(tmp_path)
    path = export(reference, "edgetrak", tmp_path / "out")[0].rename(tmp_path / "abc.con")
    with pytest.raises(InputError, match="none of those in"):
        import_contours(path, tmp_path / "imported.csv", like=reference)


def test_import_contours_from_polar_export_with_decimal_commas_orders_root_to_tip(tmp_path):
    headings = ["Time of sample in recording", "Number of points", "R mm values", "Angle values"]
    cells = [0.5, 42, *[55] * 42, *np.radians(np.linspace(50, -50, 42)), *[0] * 10, *[100] * 32]
    row = "\t".join(map(str, cells)).replace(".", ",")
    (tmp_path / "p.csv").write_text(
        "Pilot; 2015\n" + "\t".join([*headings, "Confidence values"]) + "\nexported\t3\n" + row
    )
    study = Study(import_contours(tmp_path / "p.csv", tmp_path / "t.csv"))
    (points,) = next(study.iter_chunks(study.recordings[0])).points
    chex.assert_trees_all_close(points[:75], make_arc(55)[:75], atol=0.02)
    assert np.isnan(points[77:]).all()


def test_import_contours_from_cartesian_export_maps_fan_origin_to_probe(cli, tmp_path):
    reference = make_results(tmp_path, make_recording("a", [55] * 3))
    path = write_aaa_block_export(tmp_path / "a.txt", tongue_radius=55, roof_radius=62)
    assert cli("mark", reference.table, "--palate", path)[0] == 0
    study = Study(import_contours(path, tmp_path / "paired.csv", like=reference))
    (tongue,) = next(study.iter_chunks(study.recordings[0])).points
    palate = study.get_palate(study.recordings[0])
    radii = np.linalg.norm([tongue[0], tongue[-1], palate[0], palate[-1]], axis=1)
    assert radii == pytest.approx([55, 59, 62, 66], abs=0.02)
    standalone_results = import_contours(path, tmp_path / "standalone.csv")
    assert Selection().select_tokens(standalone_results)[0].label == "ka"


@pytest.mark.parametrize(
    ("roof_radius", "heading_suffix", "expected_error"),
    [
        (110, "", "does not lie just above"),
        (62, ' relative to "bite plane" (rotated)', "is rotated"),
    ],
)
def test_palate_import_in_other_coordinates_fails(
    cli, tmp_path, roof_radius, heading_suffix, expected_error
):
    results = make_results(tmp_path, make_recording("a", [55] * 3))
    path = write_aaa_block_export(tmp_path / "a.txt", 55, roof_radius, heading_suffix)
    assert expected_error in cli("mark", results.table, "--palate", path)[2]


def test_import_command_with_wrong_scale_or_lag_suggests_option(cli, tmp_path):
    radii = 55 + 5 * np.sin(np.arange(40) / 3)
    reference = make_results(tmp_path, make_recording("a", radii))
    path = write_con_file(tmp_path / "a.con", radii[2:], scale=0.4)
    command = ["import", path, "--like", reference.table, "-o", tmp_path / "imported.csv"]
    assert "lie in different places" in cli(*command, "--first-frame", 2)[2]
    assert "add 2 to --first-frame" in cli(*command, "--first-frame", 0, "--con-scale", 0.4)[2]
    assert "warning" not in cli(*command, "--first-frame", 2, "--con-scale", 0.4)[2]


def test_import_contours_from_manifest_without_recordings_builds_study(tmp_path):
    write_con_file(tmp_path / "a.con", [50, 50])
    write_con_file(tmp_path / "i.con", [60, 60])
    rows = [f"{vowel}.con;ann;{vowel};0,5;160;220;50" for vowel in "ai"]
    header = "file;speaker;label;mm_per_px;origin_x;origin_y;frame_rate"
    (tmp_path / "study.csv").write_text("\n".join([header, *rows]))
    results = import_contours([], tmp_path / "t.csv", manifest=tmp_path / "study.csv")
    table = build_measure_table(sample(Study(results)))
    assert table["speaker", "label"].rows() == [("ann", "a"), ("ann", "i")]
    assert table["dorsum_height_mm"].to_list() == pytest.approx([50, 60], abs=0.02)


def test_mark_on_table_imported_in_millimetres_takes_millimetres(cli, tmp_path):
    results = make_results(tmp_path, make_recording("a", [50, 50]))
    (path,) = export(results, "aaa", tmp_path / "a.tsv")
    table_path = import_contours(path, tmp_path / "imported.csv").table
    assert "0.0,-10.0" in cli("mark", table_path, "--origin=0,-10")[1]
    measures = build_measure_table(sample(Study(table_path)))
    assert measures["dorsum_height_mm"][0] == pytest.approx(60, abs=0.1)


def test_import_contours_from_real_polar_splines_agrees_with_tracker(
    gap_word_results, real_data, tmp_path
):
    path = real_data / "aaa/File156_splines.csv"
    imported_results = import_contours(path, tmp_path / "t.csv", like=gap_word_results)
    assert agreement(gap_word_results, imported_results)["median_mm"][-1] < 2


def test_import_command_on_real_fan_splines_preserves_velar_gesture(cli, real_data, tmp_path):
    path = shutil.copy(real_data / "aaa/File156_splines.csv", tmp_path / "File156.csv")
    shutil.copy(real_data / "aaa/File156.TextGrid", tmp_path)
    assert cli("import", path, "--tier", "segment", "-o", tmp_path / "t.csv")[0] == 0
    gestures = find_gestures(
        Study(tmp_path / "t.csv"), "tongueBody1", "up", Selection(labels=["g"])
    )
    row = gestures.table().row(0, named=True)
    assert (row["onset_s"], row["amplitude_mm"]) == pytest.approx((1.72, 5.9), rel=0.02)


def test_import_contours_from_real_matlab_file_skips_hidden_video_frames(real_data, tmp_path):
    video_path = real_data / "scanners/test_PhilipsEpiq7_X6_1.mp4"
    result, contours = make_recording(video_path.stem, [50] * 140)
    result.path, result.fingerprints = str(video_path), [get_file_fingerprint(video_path)]
    result.scale = None

    def import_points(table_name, like):
        results = import_contours(video_path.with_suffix(".mat"), tmp_path / table_name, like)
        return results.contours(results.choose(None)).points

    paired_points = import_points("paired.csv", make_results(tmp_path, (result, contours)))
    chex.assert_trees_all_close(paired_points, import_points("standalone.csv", None)[3:])


def test_import_contours_with_real_palate_locates_velar_behind_dental(cli, real_data, tmp_path):
    results = import_contours(real_data / "aaa-exports/it01.tsv", tmp_path / "t.csv")
    assert cli("mark", results.table, "--palate", real_data / "aaa-exports/it01-palate.tsv")[0] == 0
    table = build_measure_table(sample(Study(results.table)))
    locations_mm = dict(table.group_by("label").agg(pl.median("constriction_place_mm")).rows())
    assert locations_mm["max_TD"] > locations_mm["max_TT"] + 15
