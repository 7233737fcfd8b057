import itertools
import math

import pytest

from input_pipeline.geometry.sector import Sector, share_sectors

SECTOR = Sector((160, 225), 40, 200, apex_error=1, depth_error=1, stretch_error=0.015)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, 0.5),
        ({"face_radius": None}, None),
        ({"depth_error": 6}, None),
        ({"stretch": 1.3, "stretch_error": 0.1}, None),
        ({"depth_error": 6, "tick_spacing": 20.8}, 10 / 20.8),
        ({"tick_spacing": 10.4}, 5 / 10.4),
        ({"tick_spacing": 14}, 0.5),
        ({"depth_error": 60, "tick_spacing": 20}, None),
    ],
)
def test_compute_pixel_height_prefers_matching_ruler_and_declines_uncertain_depth(fields, expected):
    assert SECTOR._replace(**fields).compute_pixel_height(80) == expected


def test_get_origin_with_error_above_two_mm_returns_none():
    sector = SECTOR._replace(apex_error=3)
    assert sector.get_origin(0.6) == sector.apex
    assert sector.get_origin(0.7) is None


def test_share_sectors_in_any_order_gives_each_screen_its_best_measurement():
    other_screen = SECTOR._replace(apex=(160, 219), face_radius=34, far_radius=194)
    unlocated = Sector((160, 260), None, 235, apex_error=math.inf)
    expected = {
        SECTOR: SECTOR,
        SECTOR._replace(apex=(160.5, 226), face_radius=None, apex_error=0.9): SECTOR,
        other_screen: other_screen,
        unlocated: unlocated,
        None: None,
    }
    for sectors in itertools.permutations(expected):
        assert share_sectors(sectors) == [expected[sector] for sector in sectors]
