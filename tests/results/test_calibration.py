"""Tests of the rule for scale and origin, on synthetic results with known fans."""

import itertools

import chex
import numpy as np
import pytest
from msgspec.structs import replace

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.sampling import sample
from daft_jax.output.tables import read_table
from daft_jax.results.calibration_record import Calibration, Layout, merge_ranges
from daft_jax.results.calibration_text import describe_scale
from daft_jax.results.markings import Markings, apply_calibration
from daft_jax.tracking.settings import TraceSettings
from input_pipeline.errors import InputError
from input_pipeline.geometry.sector import Sector
from input_pipeline.recordings.recording import Scale
from tests.studies import ORIGIN, make_arc, make_recording, make_results

FRAME_SIZE = (240, 320)
FAN = Sector(ORIGIN, 30, 190, apex_error=1, depth_error=1)  # 80 mm deep at 0.5 mm per pixel
SMALL_FAN = Sector((160, 195), 22.5, 142.5, apex_error=1, depth_error=1)  # resized to 75%
DEEP_FAN = Sector((160, 212), 22, 182, apex_error=1, depth_error=1)  # the same depth in pixels
DEPTH, PIXEL_HEIGHT = TraceSettings(depth_mm=80), TraceSettings(mm_per_px=0.5)


def make_video(name, sector=FAN, settings=DEPTH, *, frame_count=2, **columns):
    result, contours = make_recording(name, [55] * frame_count, **columns)
    result.scale = Scale((settings.mm_per_px,) * 2) if settings.mm_per_px else None
    result.calibration = Calibration(stated_scale=result.scale)
    result.settings, result.view = settings, (40, 20, 240, 240)
    result.layouts = [Layout(FRAME_SIZE, sector)]
    return result, contours


def list_heights(results):
    recordings = apply_calibration(results).record.recordings
    return [result.scale and round(result.scale.mm_per_px[1], 3) for result in recordings]


def test_calibration_of_one_screen_is_identical_across_blocks_in_any_order(tmp_path):
    noisy_fan = Sector((161, 221), 30.5, 192, apex_error=2, depth_error=2)
    for index, sectors in enumerate(itertools.permutations([FAN, noisy_fan, None])):
        videos = [
            make_video(name, sector, block=name)
            for name, sector in zip("abc", sectors, strict=True)
        ]
        study = Study(make_results(tmp_path / str(index), *videos))
        for result in study.recordings:
            points = next(study.iter_chunks(result)).points[0]
            chex.assert_trees_all_close(points, make_arc(55), atol=1e-3)


def test_apply_calibration_twice_or_after_unmarking_ignores_derived_scale(tmp_path):
    results = make_results(tmp_path, make_video("a", FAN._replace(stretch=1.25), PIXEL_HEIGHT))
    Markings(results).mark(results.choose(None), "scale", mm_per_px=0.6)
    calibrated = apply_calibration(results)
    assert apply_calibration(calibrated).record == calibrated.record
    Markings(results).unmark(results.choose(None), "scale")
    assert apply_calibration(calibrated).choose(None).scale.mm_per_px == pytest.approx((0.4, 0.5))


def test_stated_scale_of_stretched_video_gives_true_width_in_table_and_study(tmp_path):
    video = make_video(
        "a", FAN._replace(stretch=1.25), PIXEL_HEIGHT, transform=lambda points: points * (1.25, 1)
    )
    results = make_results(tmp_path, video)
    assert np.ptp(read_table(results)["x_mm"].to_numpy()) == pytest.approx(
        np.ptp(make_arc(55)[:, 0]), abs=1e-3
    )
    np.testing.assert_allclose(read_table(results, "polar")["radius_mm"], 55, atol=1e-3)
    chex.assert_trees_all_close(sample(Study(results)).points[0], make_arc(55), atol=1e-3)


@pytest.mark.parametrize(
    ("sector", "reason"),
    [(FAN._replace(depth_error=20), "no scale"), (FAN._replace(apex_error=20), "no origin")],
)
def test_sample_with_imprecise_fan_reports_token_as_lost(tmp_path, sector, reason):
    imprecise_video = make_video("b", sector, speaker="bo")
    imprecise_video[0].layouts = [Layout((480, 640), sector)]
    samples = sample(Study(make_results(tmp_path, make_video("a", speaker="ann"), imprecise_video)))
    assert samples.tabulate_losses()["source", "reason"].rows() == [("b.avi", reason)]


def test_study_without_precise_origin_is_in_pixels_until_origin_is_marked(tmp_path, caplog):
    results = make_results(tmp_path, make_video("a", None, PIXEL_HEIGHT))
    assert sample(Study(results)).study.unit == "px"
    assert "mark `origin`" in caplog.text
    Markings(results).mark(results.choose(None), "origin", ORIGIN)
    chex.assert_trees_all_close(sample(Study(results)).points[0], make_arc(55), atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "sector", "expected_height"),
    [
        (DEPTH, SMALL_FAN, 0.667),
        (DEPTH, DEEP_FAN, None),
        (PIXEL_HEIGHT, SMALL_FAN, None),
        (PIXEL_HEIGHT, FAN._replace(far_radius=210), 0.5),
        (PIXEL_HEIGHT, FAN._replace(apex=(140, 220)), 0.5),
    ],
)
def test_shared_statement_with_one_different_fan_is_right_or_absent(
    tmp_path, settings, sector, expected_height
):
    videos = [
        make_video(name, fan, settings, block=name)
        for name, fan in zip("abc", [sector, FAN, FAN], strict=True)
    ]
    assert list_heights(make_results(tmp_path, *videos)) == [expected_height, 0.5, 0.5]


def test_marked_scale_and_origin_do_not_apply_to_other_screen(tmp_path):
    videos = make_video("a", FAN, TraceSettings()), make_video("b", SMALL_FAN, TraceSettings())
    results = make_results(tmp_path, *videos)
    markings = Markings(results)
    markings.mark(results.choose("a"), "scale", [(0, 0), (0, 100)], length_mm=50)
    markings.mark(results.choose("a"), "origin", (161, 221))
    study = Study(results)
    assert list_heights(results) == [0.5, None]
    origins = [study.get_origin(result).tolist() for result in study.recordings]
    assert origins == [[161, 221], [160, 195]]
    markings.mark(results.choose("b"), "scale", mm_per_px=0.667, level="recording")
    assert list_heights(results) == [0.5, 0.667]


def test_sample_in_pixels_with_fans_of_different_sizes_raises(tmp_path):
    videos = make_video("a", FAN, TraceSettings()), make_video("b", SMALL_FAN, TraceSettings())
    with pytest.raises(InputError, match="fans of different sizes"):
        sample(Study(make_results(tmp_path, *videos)))


@pytest.mark.parametrize(("has_peer", "expected_frames"), [(False, [0, 1]), (True, [2, 3])])
def test_recording_with_two_layouts_has_millimetres_in_one(tmp_path, has_peer, expected_frames):
    result, contours = make_video("a", frame_count=4)
    layouts = [Layout(FRAME_SIZE, SMALL_FAN, ((0, 2),)), Layout(FRAME_SIZE, FAN, ((2, 4),))]
    peers = [make_video("b")] * has_peer
    results = make_results(tmp_path, (replace(result, layouts=layouts), contours), *peers)
    for table_type, column in [("contours", "y_mm"), ("polar", "radius_mm")]:
        table = read_table(results, table_type).filter(source="a.avi").drop_nulls(column)
        assert table["frame"].unique().sort().to_list() == expected_frames
    assert (study := Study(results)).results.contours(study.recordings[0]).scale is None
    assert {loss.reason for loss in sample(study, at="all").losses} == {"another screen layout"}


def test_copy_in_pixels_with_uncalibrated_result_counts_pixels_from_origin(tmp_path):
    results = make_results(tmp_path, make_video("a"))
    study = Study(results).copy_in_pixels()
    points = next(study.iter_chunks(results.choose(None))).points[0]
    chex.assert_trees_all_close(points, make_arc(110), atol=1e-3)


def test_calibration_of_smoothed_recording_omits_frames_blended_with_other_layout(tmp_path):
    result, contours = make_video("a", settings=replace(DEPTH, smooth_ms=15), frame_count=20)
    result.layouts = [Layout(FRAME_SIZE, FAN, ((0, 10),)), Layout(FRAME_SIZE, None, ((10, 20),))]
    calibrated = apply_calibration(make_results(tmp_path, (result, contours))).choose(None)
    assert calibrated.calibration.uncalibrated_ranges == ((6, 20),)  # 45 ms at 100 Hz


@pytest.mark.parametrize("seed", range(5))
def test_is_uncalibrated_with_merged_ranges_matches_their_union(seed):
    frame_ranges = np.random.default_rng(seed).integers((0, 1), (40, 8), (6, 2)).cumsum(axis=1)
    calibration = Calibration(uncalibrated_ranges=merge_ranges(map(tuple, frame_ranges.tolist())))
    expected = {index for start, stop in frame_ranges for index in range(start, stop)}
    assert set(np.flatnonzero(calibration.is_uncalibrated(np.arange(50)))) == expected


def test_stated_scale_with_uncertain_stretch_needs_marked_stretch(tmp_path):
    sector = FAN._replace(stretch=1.25, stretch_error=0.1)
    results = make_results(tmp_path, make_video("a", sector, PIXEL_HEIGHT))
    result = apply_calibration(results).choose(None)
    assert (result.scale, "`stretch`" in describe_scale(result)) == (None, True)
    Markings(results).mark(result, "scale", mm_per_px=0.5, stretch=1.25)
    assert apply_calibration(results).choose(None).scale.mm_per_px == pytest.approx((0.4, 0.5))
