"""Synthetic tongue ultrasound for the demo and tests. It is not a measure of accuracy."""

import csv
import functools
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from input_pipeline.geometry.curves import LANDMARKS, compute_band_mask, sample_natural_spline

HEIGHT, WIDTH = 240, 320
PROBE_POSITION = np.array([160.0, 222.0])
FAN_RADII, FAN_HALF_ANGLE = (26, 208), 0.85
# The resting surface from root to tip in polar coordinates, and three gestures' radial offsets.
ANGLES = np.radians([-46, -36, -25, -15, -4, 6, 16, 23, 28, 33, 37])
RESTING_RADII = np.array([72, 97, 119, 135, 143, 143, 136, 129, 124, 119, 116])
GESTURES = np.array(
    [
        [-4, -7, -8, -4, 4, 11, 13, 10, 5, 0, -3],
        [2, 7, 11, 11, 6, -1, -6, -7, -6, -4, -3],
        [0, 0, -1, -3, -5, -6, -3, 2, 6, 10, 13],
    ]
)
GESTURE_HZ = np.array([1.1, 0.7, 1.7])
JAW_LANDMARKS = np.array([[118, 190], [206, 190], [204, 164]])  # hyoid, mandible, short tendon


def make_synthetic_landmarks(time_s: float) -> np.ndarray:
    radii = RESTING_RADII + np.sin(2 * np.pi * GESTURE_HZ * time_s) @ GESTURES
    return np.vstack(
        [
            PROBE_POSITION + radii[:, None] * np.column_stack([np.sin(ANGLES), -np.cos(ANGLES)]),
            JAW_LANDMARKS,
        ]
    )


class StaticMaps(NamedTuple):
    """Per-pixel maps that are the same for every frame."""

    ridge_gain: np.ndarray  # the root gives a fainter echo
    tissue: np.ndarray
    tendon: np.ndarray
    illumination: np.ndarray  # lower in the acoustic shadows of the hyoid and the jaw
    scanline: np.ndarray
    depth: np.ndarray
    in_fan: np.ndarray


@functools.cache
def build_static_maps() -> StaticMaps:
    y, x = np.mgrid[:HEIGHT, :WIDTH] - PROBE_POSITION[::-1, None, None]
    radius, angle = np.hypot(x, y).astype(np.float32), np.arctan2(x, -y).astype(np.float32)
    is_in_depth_range = (radius > FAN_RADII[0]) & (radius < FAN_RADII[1])
    return StaticMaps(
        ridge_gain=np.interp(angle, [-0.8, -0.2], [0.3, 1]),
        tissue=np.interp(radius, [26, 40, 60, 208], [0.8, 0.4, 0.28, 0.12]),
        tendon=np.exp(-np.square(np.hypot(x - 38, y + 60) / 6)),
        illumination=np.interp(angle, [-0.85, -0.7, 0.62, 0.72], [0.4, 1, 1, 0.15]),
        scanline=(angle / FAN_HALF_ANGLE + 1) * 23.5,
        depth=radius * (109 / FAN_RADII[1]),
        in_fan=is_in_depth_range & (np.abs(angle) < FAN_HALF_ANGLE),
    )


def make_synthetic_frame(landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Render a speckled fan with a bright ridge along the surface, and hyoid and jaw shadows."""
    ridge_gain, tissue, tendon, illumination, scanline, depth, in_fan = build_static_maps()
    ridge = compute_band_mask(
        sample_natural_spline(landmarks[: len(ANGLES)], 60), (HEIGHT, WIDTH), 5
    )
    echo = cv2.GaussianBlur(ridge.astype(np.float32), (0, 0), 2) * ridge_gain
    polar_noise = rng.rayleigh(0.8, (110, 48)).astype(np.float32)  # [depth, scanline]
    speckle = cv2.remap(polar_noise, scanline, depth, cv2.INTER_LINEAR)
    image = (
        0.06 + illumination * (tissue + 0.8 * echo + 0.5 * tendon) * (0.35 + 0.65 * speckle)
    ) * in_fan
    return np.rint(255 * image.clip(0, 1)).astype(np.uint8)


def write_synthetic_labels(directory: Path, recording_count: int, frame_count: int) -> Path:
    """Write a DeepLabCut project with `frame_count` synthetic frames per recording."""
    rng = np.random.default_rng(0)
    header = [
        ["scorer", *["synthetic"] * 2 * len(LANDMARKS)],
        ["bodyparts", *np.repeat(LANDMARKS, 2)],
        ["coords", *"xy" * len(LANDMARKS)],
    ]
    for name in (f"speaker{index}" for index in range(recording_count)):
        image_directory, rows = directory / "labeled-data" / name, list(header)
        image_directory.mkdir(parents=True, exist_ok=True)
        for image_name in (f"img{index}.png" for index in range(frame_count)):
            landmarks = make_synthetic_landmarks(rng.uniform(0, 10))
            cv2.imencode(".png", make_synthetic_frame(landmarks, rng))[1].tofile(
                image_directory / image_name
            )
            rows.append([f"labeled-data/{name}/{image_name}", *landmarks.round(3).ravel()])
        with (image_directory / "CollectedData_synthetic.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return directory
