"""Compare the fan's measured scale and origin with references, for docs/study-checks.md.

python tools/fan_checks.py DATA

Each video is measured whole, in pieces, and after changes such as resizing and recompression.
The references are model-labelled: they were read from each screen's ruler and from the straight
sides of its mean frame, without the estimator. That of the .ult file is its stated geometry.
"""

import argparse
import collections
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from daft_jax.runtime import configure_process
from daft_jax.tracking.tracker import Tracker
from input_pipeline.geometry.sector import MAX_ORIGIN_ERROR_MM, MAX_SCALE_ERROR
from input_pipeline.geometry.sector_detection import SECTOR_SAMPLE_COUNT, find_sector
from input_pipeline.recordings.inputs import open_recording

PIECE_LENGTH, MAX_PIECE_COUNT = 30, 4  # frames, and pieces of each video
CROP_FRACTION = 0.06  # of the frame, removed from the left, the right and the top
RECOMPRESSION_CRF = "30"


class Reference(NamedTuple):
    """A screen's geometry. Without a ruler, `depth_mm` is None and `mm_per_px` is approximate."""

    apex: tuple[float, float]
    mm_per_px: float = 0.6
    depth_mm: float | None = None
    stretch: float = 1.0


# A video takes the first pattern that it matches.
REFERENCES = {
    "syllables/*.mp4": Reference((159.5, 218.0), 0.491, 80, stretch=1.24),
    "test_Philips.mp4": Reference((706.2, 979.7), 0.1119, 91),
    "test_PhilipsEpiq7*.mp4": Reference((938.0, 1017.8), 0.1364, 91),
    "test_Ultrasonix*.avi": Reference((345.5, 493.4), 0.1914, 80),
    "test_X6-1_xplane*.mp4": Reference((325.2, 827.6), 0.12),
    "M02_10ml*.avi": Reference((154.8, 253.0), 0.804, 90),
    "M05_10ml*.avi": Reference((155.4, 261.4), 0.776, 100),
    "M09_10ml*.avi": Reference((155.4, 264.1), 0.721, 90),
    "*_10ml*.avi": Reference((155.4, 264.8), 0.728, 90),
    "standard s*.avi": Reference((160.3, 261.3), 0.619, 90),
    "video10.avi": Reference((160.0, 179.4), 0.616, 80),
    "JA_swallow.avi": Reference((159.6, 243.9)),
    "Medium*.avi": Reference((159.3, 232.4)),
    "P13_*.avi": Reference((159.6, 239.5)),
    "P6_*.avi": Reference((159.6, 239.5)),
    "P*_100ml*.avi": Reference((159.5, 247.2)),
    "SS_*.avi": Reference((159.6, 239.6)),
    "UNZ03*.avi": Reference((159.5, 232.8)),
    "say_sock*.avi": Reference((159.5, 232.8)),
    "Articulate*.avi": Reference((159.6, 231.1)),
    "Ultrax*.avi": Reference((159.8, 206.3)),
}


class Case(NamedTuple):
    """The frames to measure, with a typical contour and their true geometry."""

    frames: list[np.ndarray]
    contour: np.ndarray
    reference: Reference
    probe_up: bool = False

    def apply_transform(
        self, frames: list[np.ndarray], gain: tuple[float, float], offset: tuple[float, float]
    ) -> "Case":
        """Return the case for `frames`, in which a point has moved to `gain * point + offset`."""
        x, y = np.multiply(self.reference.apex, gain) + offset
        reference = self.reference._replace(
            apex=(x, y),
            mm_per_px=self.reference.mm_per_px / abs(gain[1]),
            stretch=self.reference.stretch * abs(gain[0] / gain[1]),
        )
        return Case(frames, self.contour * gain + offset, reference, gain[1] < 0)

    def resize_frames(self, x_factor: float, y_factor: float) -> "Case":
        height, width = self.frames[0].shape
        size = round(width * x_factor), round(height * y_factor)
        method = cv2.INTER_AREA if max(x_factor, y_factor) <= 1 else cv2.INTER_CUBIC
        frames = [cv2.resize(frame, size, interpolation=method) for frame in self.frames]
        gain = size[0] / width, size[1] / height
        return self.apply_transform(frames, gain, ((gain[0] - 1) / 2, (gain[1] - 1) / 2))


def recompress_frames(frames: list[np.ndarray]) -> list[np.ndarray]:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="h264") as container:
        height, width = (size // 2 * 2 for size in frames[0].shape)
        options = {"crf": RECOMPRESSION_CRF, "preset": "veryfast"}
        stream = container.add_stream("libx264", 30, options, height=height, width=width)
        for frame in frames:
            pixels = np.ascontiguousarray(frame[:height, :width])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "gray")))
        container.mux(stream.encode())
    with av.open(io.BytesIO(buffer.getvalue()), "r") as container:
        return [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]


def iter_variations(case: Case) -> Iterator[tuple[str, Case]]:
    height, width = case.frames[0].shape
    frames = [frame[::-1, ::-1] for frame in case.frames]
    yield "turned by 180°", case.apply_transform(frames, (-1, -1), (width - 1, height - 1))
    yield "shrunk to 75%", case.resize_frames(0.75, 0.75)
    yield "doubled in size", case.resize_frames(2, 2)
    yield "widened by a third", case.resize_frames(4 / 3, 1)
    top, left = round(CROP_FRACTION * height), round(CROP_FRACTION * width)
    frames = [frame[top:, left:-left] for frame in case.frames]
    yield "cropped", case.apply_transform(frames, (1, 1), (-left, -top))
    yield "recompressed", case._replace(frames=recompress_frames(case.frames))


def iter_cases(path: Path, reference: Reference, tracker: Tracker) -> Iterator[tuple[str, Case]]:
    frames = [frame.pixels for frame in open_recording(path).iter_frames()]
    samples = frames[:: max(len(frames) // SECTOR_SAMPLE_COUNT, 1)]
    contours = tracker.trace(np.array(samples))
    case = Case(samples, np.median(contours.points[contours.found], axis=0), reference)
    yield "whole", case
    piece_count = min(len(frames) // PIECE_LENGTH, MAX_PIECE_COUNT)
    for start in np.linspace(0, len(frames) - PIECE_LENGTH, piece_count).astype(int):
        yield "pieces", case._replace(frames=frames[start : start + PIECE_LENGTH])
    if path.parent.name != "syllables" or path.match("?1.mp4"):  # those 60 clips share one screen
        yield from iter_variations(case)


def measure_errors(case: Case) -> dict[str, float | None]:
    """Return the errors of the origin in mm and of the scale's two axes, or None if declined."""
    reference = case.reference
    sector = find_sector(case.frames, case.contour, 1, probe_up=case.probe_up)
    errors: dict[str, float | None] = {"origin": None}
    if sector and (origin := sector.get_origin(reference.mm_per_px)):
        dx, dy = np.subtract(origin, reference.apex)
        errors["origin"] = math.hypot(dx / reference.stretch, dy) * reference.mm_per_px
    if reference.depth_mm:
        errors["scale"] = None
        if sector and (height_mm := sector.compute_pixel_height(reference.depth_mm)):
            ratios = np.array([1, reference.stretch / sector.stretch]) * height_mm
            errors["scale"] = float(np.abs(ratios / reference.mm_per_px - 1).max())
    return errors


def iter_recordings(data_directory: Path) -> Iterator[tuple[Path, Reference]]:
    scale = open_recording(ult_path := data_directory / "aaa/File156.ult").scale
    assert scale
    depth_mm = open_recording(ult_path).metadata["depth_mm"]
    yield ult_path, Reference(scale.origin_px, scale.mm_per_px[1], depth_mm)
    for directory in ("scanners", "syllables", "tongue/videos", "tongue-further/videos"):
        for path in sorted((data_directory / directory).iterdir()):
            if pattern := next(filter(path.match, REFERENCES), None):
                yield path, REFERENCES[pattern]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    configure_process()
    tracker, errors = Tracker(), collections.defaultdict(list)
    limits = {"origin": MAX_ORIGIN_ERROR_MM, "scale": MAX_SCALE_ERROR}
    for path, reference in iter_recordings(options.data):
        for variation, case in iter_cases(path, reference, tracker):
            for quantity, error in measure_errors(case).items():
                errors[variation, quantity].append(error)
                if error is None or error > limits[quantity]:
                    outcome = "declined" if error is None else f"off by {error:.3g}"
                    print(f"{path.name}, {variation}: {quantity} {outcome}")
    for (variation, quantity), values in errors.items():
        accepted = [value for value in values if value is not None]
        wrong_count = sum(value > limits[quantity] for value in accepted)
        worst = format(max(accepted), ".1%" if quantity == "scale" else ".1f")
        print(
            f"{variation}, {quantity}: {len(values)} cases, {len(values) - len(accepted)} "
            f"declined, {wrong_count} beyond the limit, worst {worst}"
        )


if __name__ == "__main__":
    main()
