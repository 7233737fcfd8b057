import cv2
import numpy as np
import pytest

from input_pipeline.geometry.fan import find_fans
from input_pipeline.geometry.view import View
from tests.helpers import make_tongue_frame


@pytest.mark.parametrize("background_level", [0, 128, 255])
def test_find_fans_screen_with_title_bar_and_ruler_locates_fan(background_level):
    screen = np.full((600, 1000), background_level, np.uint8)
    screen[200:440, 500:820] = make_tongue_frame()[0]
    screen[:30] = 190  # title bar
    screen[::40, 900:920] = 220  # ruler
    fan = find_fans([screen], View.from_frame(screen))[0]
    assert fan.box.compute_iou(View(504, 214, 312, 192)) > 0.7


@pytest.mark.parametrize("is_flipped", [False, True])
def test_narrows_upwards_fan_without_apex_finds_narrow_end(is_flipped):
    corners = np.array([[40, 30], [250, 30], [250, 200], [150, 200]])  # one side is in shadow
    screen = cv2.fillPoly(np.zeros((240, 320), np.uint8), [corners], 100)
    fan = find_fans([screen[::-1] if is_flipped else screen], View.from_frame(screen))[0]
    assert fan.apex is None
    assert fan.narrows_upwards is is_flipped
