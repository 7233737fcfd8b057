import itertools
import math

import cv2
import numpy as np
import pytest

from input_pipeline.geometry.sector import is_same_geometry
from input_pipeline.geometry.sector_detection import find_sector
from input_pipeline.recordings.inputs import open_recording
from tests.fans import DEPTH_MM, HEIGHT, SCREEN_TYPES, Screen, sample_screen


def assert_geometry(sector, apex, mm_per_px, stretch=1):
    assert math.dist(sector.get_origin(mm_per_px), apex) <= sector.apex_error
    assert sector.compute_pixel_height(DEPTH_MM) == pytest.approx(mm_per_px, rel=0.02)
    assert sector.stretch == pytest.approx(stretch, rel=0.02)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("screen_type", SCREEN_TYPES)
def test_find_sector_on_random_screen_recovers_geometry(screen_type, seed):
    screen = SCREEN_TYPES[screen_type](rng := np.random.default_rng(seed))
    sector = find_sector(screen.render_frames(rng), screen.make_contour(), 1)
    assert_geometry(sector, screen.apex, screen.mm_per_px, screen.stretch)


@pytest.mark.parametrize("zoom", [0.8, 1, 2.7])
def test_find_sector_on_resized_upside_down_screen_recovers_geometry(zoom):
    screen = sample_screen(rng := np.random.default_rng(3), stand_off=10)
    frames = [
        cv2.resize(frame[::-1], None, fx=zoom, fy=zoom) for frame in screen.render_frames(rng)
    ]

    def transform_points(points):
        return (np.multiply(points, (1, -1)) + np.array([0.5, HEIGHT - 0.5])) * zoom - 0.5

    sector = find_sector(frames, transform_points(screen.make_contour()), 1, probe_up=True)
    assert_geometry(sector, transform_points(screen.apex), screen.mm_per_px / zoom)


def test_find_sector_with_stated_pixel_aspect_reports_no_stretch():
    screen = Screen(stretch=0.75)
    frames = screen.render_frames(np.random.default_rng(0), frame_count=1)
    assert_geometry(find_sector(frames, screen.make_contour(), 4 / 3), screen.apex, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_find_sector_with_faded_far_field_and_no_ruler_gives_origin_but_no_scale(seed):
    screen = sample_screen(rng := np.random.default_rng(seed), visible_fraction=0.8 + seed / 30)
    sector = find_sector(screen.render_frames(rng), screen.make_contour(), 1)
    assert sector.get_origin() == pytest.approx(screen.apex, abs=1)
    assert sector.compute_pixel_height(DEPTH_MM) is None


@pytest.mark.parametrize("stretch", [1, 1.25])
@pytest.mark.parametrize("stand_off", [0, 12])
def test_find_sector_with_masked_face_gives_no_scale(stretch, stand_off):
    screen = Screen(apex=(160, 250), face_radius=70, stretch=stretch, stand_off=stand_off)
    frames = screen.render_frames(np.random.default_rng(0))
    for frame in frames:
        frame[173:] = 0
    sector = find_sector(frames, screen.make_contour(), 1)
    assert sector.compute_pixel_height(DEPTH_MM) is None
    assert sector.stretch == pytest.approx(stretch, rel=0.02)


@pytest.mark.parametrize("seed", range(4))
def test_find_sector_with_both_sides_in_shadow_bounds_its_error(seed):
    screen = sample_screen(rng := np.random.default_rng(seed), shadow_angles=(-1, -0.8, 0.8, 1))
    sector = find_sector(screen.render_frames(rng), screen.make_contour(), 1)
    assert math.dist(sector.apex, screen.apex) <= sector.apex_error
    assert sector.compute_pixel_height(DEPTH_MM) == pytest.approx(screen.mm_per_px, rel=0.02)


@pytest.mark.parametrize("shape", [(240, 320), (17, 900), (3, 3)])
@pytest.mark.parametrize("content", ["blank", "noise", "linear_probe"])
def test_find_sector_without_fan_returns_none(shape, content):
    frames = np.random.default_rng(0).integers(0, 120, (4, *shape), np.uint8) * (content != "blank")
    if content == "linear_probe":
        frames[:, :30] = frames[:, 200:] = frames[..., :60] = frames[..., 260:] = 0
    assert find_sector(list(frames), Screen().make_contour(), 1) is None


def test_find_sector_after_change_of_depth_gives_other_geometry():
    rng = np.random.default_rng(0)
    screens = Screen(), Screen(), Screen(apex=(160, 220.6), face_radius=35.6)  # 80, 80 and 90 mm
    first, second, third = (
        find_sector(screen.render_frames(rng, 3), screen.make_contour(), 1) for screen in screens
    )
    assert is_same_geometry(first, second)
    assert not is_same_geometry(first, third)


PHILIPS = "scanners/test_Philips.mp4", Screen((706, 979.7), 119, 813), 91, 0.1119
STAND_OFF_SCREEN = Screen((155.4, 264.8), 84, 124, half_angle=0.53)


# The references are model-labelled, from each screen's ruler and the sides of its fan.
@pytest.mark.parametrize(
    ("name", "screen", "depth_mm", "mm_per_px", "start", "stop"),
    [
        (*PHILIPS, 0, 40),
        (*PHILIPS, 85, 126),
        ("tongue-further/videos/F03_10mlthin_03.avi", STAND_OFF_SCREEN, 90, 0.728, 0, 60),
        ("tongue-further/videos/F05_10mlThin_03.avi", STAND_OFF_SCREEN, 90, 0.728, 0, 60),
        ("tongue-further/videos/m01_10mlthin_03.avi", STAND_OFF_SCREEN, 90, 0.728, 0, 413),
        ("syllables/a1.mp4", Screen((159.5, 218), 22, 163, stretch=1.24), 80, 0.491, 0, 90),
    ],
)
def test_find_sector_on_real_video_matches_its_ruler_and_sides(
    real_data, name, screen, depth_mm, mm_per_px, start, stop
):
    indices = range(start, stop, (stop - start) // 16)
    frames = open_recording(real_data / name).iter_frames(indices.__contains__)
    pixels = [frame.pixels for frame in itertools.islice(frames, len(indices))]
    sector = find_sector(pixels, screen.make_contour(), 1)
    assert math.dist(sector.get_origin(mm_per_px), screen.apex) * mm_per_px < 1
    assert sector.compute_pixel_height(depth_mm) == pytest.approx(mm_per_px, rel=0.01)
    assert sector.stretch == pytest.approx(screen.stretch, rel=0.02)
