"""The scale and origin in use, drawn over a frame."""

import cv2
import numpy as np

from daft_jax.results.calibration import get_calibration
from daft_jax.results.calibration_text import (
    UNCALIBRATED_REASON,
    describe_origin,
    describe_scale,
)
from daft_jax.results.record import RecordingResult
from input_pipeline.geometry.view import View

CALIBRATION_COLOUR = (255, 155, 84)
SCALE_BAR_MM = 10
MARGIN_PX = 8
FONT = cv2.FONT_HERSHEY_SIMPLEX


def draw_captions(image: np.ndarray, lines: list[str]) -> int:
    """Draw `lines` on black at the top left of `image`, and return the row below them."""
    height, width = image.shape[:2]
    max_text_width = max(cv2.getTextSize(line, FONT, 1, 1)[0][0] for line in lines)
    font_scale, y = min(height / 1000, max(width - 2 * MARGIN_PX, 1) / max_text_width), 0
    for line in lines:
        (text_width, text_height), baseline = cv2.getTextSize(line, FONT, font_scale, 1)
        top, y = y, y + text_height + baseline + 2
        image[top:y, : text_width + 2 * MARGIN_PX] = 0
        position = MARGIN_PX, y - baseline
        cv2.putText(image, line, position, FONT, font_scale, CALIBRATION_COLOUR, 1, cv2.LINE_AA)
    return y


def draw_calibration(
    image: np.ndarray, view: View, result: RecordingResult, frame_index: int
) -> None:
    """Draw captions, scale bars and a cross at the origin on `image`, which shows `view`."""
    calibration, size = get_calibration(result), (image.shape[0], image.shape[1])
    if calibration.is_uncalibrated(np.array(frame_index)):
        draw_captions(image, [f"no scale or origin: {UNCALIBRATED_REASON}"])
        return
    lines = [*describe_scale(result, brief=True).split("; "), describe_origin(result, brief=True)]
    if result.scale:
        lines.append(f"each bar is {SCALE_BAR_MM} mm")
    x, y = MARGIN_PX, draw_captions(image, lines) + MARGIN_PX
    if result.scale:
        zoom = np.divide(size[::-1], (view.width, view.height))
        width, height = np.rint(SCALE_BAR_MM * zoom / result.scale.mm_per_px).astype(int).tolist()
        corners = np.array([[x + width, y], [x, y], [x, y + height]], np.int32)
        cv2.polylines(image, [corners], False, CALIBRATION_COLOUR, 2)
    if calibration.origin_px:
        origin = np.rint(view.to_input(np.array(calibration.origin_px), size)).astype(int)
        cv2.drawMarker(image, origin.tolist(), CALIBRATION_COLOUR, cv2.MARKER_CROSS, 15, 2)
