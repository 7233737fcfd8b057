"""Synthetic scanner screens whose fan has a known geometry."""

from typing import NamedTuple

import cv2
import numpy as np

HEIGHT, WIDTH = 240, 320
DEPTH_MM = 80


class Screen(NamedTuple):
    """The layout of a screen with the probe at the bottom. Lengths are in rows."""

    apex: tuple[float, float] = (160.0, 225.0)
    face_radius: float = 40.0
    depth: float = 160.0
    half_angle: float = 0.7
    rotation: float = 0.0
    stretch: float = 1.0
    is_flat: bool = False
    blanked_depth: float = 0.0
    stand_off: float = 0.0  # of black gel between the echo of the face and the skin
    shadow_angles: tuple[float, ...] = ()  # as fractions of `half_angle`
    visible_fraction: float = np.inf  # of the depth, by which the echoes have faded to nothing
    background: int = 0
    has_graphics: bool = False
    has_ruler: bool = False

    @property
    def mm_per_px(self):
        return DEPTH_MM / self.depth

    def make_contour(self):
        angles = self.rotation + 0.75 * self.half_angle * np.linspace(-1, 1, 100)
        radii = self.face_radius + self.depth * (0.62 - 0.15 * np.linspace(-1, 1, 100) ** 2)
        return self.apex + radii[:, None] * np.c_[self.stretch * np.sin(angles), -np.cos(angles)]

    def render_frames(self, rng, frame_count=8):
        y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
        x, y = (x - self.apex[0]) / self.stretch, self.apex[1] - y
        radius, angle = np.hypot(x, y), np.arctan2(x, y) - self.rotation
        depth = radius - self.face_radius * (radius / np.maximum(y, 1e-3) if self.is_flat else 1)
        side_distance = (self.half_angle - np.abs(angle)) * radius
        margin = np.minimum(
            np.minimum(depth - self.blanked_depth, self.depth - depth), side_distance
        )
        gain = (margin + 0.5).clip(0, 1) * (1 - 0.6 * (depth / self.depth).clip(0, 1))
        gain *= (4 * (1 - depth / self.depth / self.visible_fraction)).clip(0, 1)
        for shadow_angle in self.shadow_angles:
            offset = np.abs(angle / self.half_angle - shadow_angle)
            gain *= np.maximum(8 * (offset - 0.12), 1 - depth / 25).clip(0, 1)
        frames = []
        for _ in range(frame_count):
            speckle = cv2.GaussianBlur(rng.rayleigh(0.8, x.shape).astype(np.float32), (0, 0), 0.8)
            tongue_depth = self.depth * (rng.uniform(0.55, 0.68) - 0.3 * angle**2)
            echo = 100 * speckle * (1 + np.exp(-(((depth - tongue_depth) / 3) ** 2)))
            if self.stand_off:
                skin_depth = self.stand_off * (1 + 0.5 * np.cos(6 * angle + 1)) + rng.normal(0, 0.3)
                echo *= (depth < 3) | (depth > 3 + skin_depth)
            frames.append((self.background + gain * echo).clip(0, 255).astype(np.uint8))
        return [self._draw_graphics(frame) for frame in frames]

    def _draw_graphics(self, frame):
        if self.has_graphics:
            frame[:8], frame[-4:] = 90, 90
            frame[20:70, 306:312] = np.linspace(255, 0, 50)[:, None]
            for row in range(22, 100, 11):
                cv2.putText(frame, "Gain 50", (3, row), cv2.FONT_HERSHEY_PLAIN, 0.7, 230)
        if self.has_ruler:
            for row in self.apex[1] - self.face_radius - np.linspace(0, self.depth, 9):
                frame[np.abs(np.arange(HEIGHT) - row) < 1, 296:301] = 255
        return frame


def sample_screen(rng, **fields):
    """Return a random screen whose whole depth is visible, with `fields` replaced."""
    depth = rng.uniform(125, 180)
    face_radius = rng.uniform(0.12, 0.6) * depth
    screen = Screen(
        apex=(rng.uniform(145, 175), rng.uniform(12, 25) + depth + face_radius),
        face_radius=face_radius,
        depth=depth,
        half_angle=rng.uniform(0.5, 0.85) if face_radius > 45 else rng.uniform(0.7, 1.2),
        background=int(rng.choice([0, 16])),
        has_graphics=bool(rng.integers(2)),
    )
    return screen._replace(**fields)


SCREEN_TYPES = {
    "plain": lambda rng: sample_screen(rng),
    "stand_off": lambda rng: sample_screen(rng, stand_off=rng.uniform(6, 16)),
    "shadows": lambda rng: sample_screen(rng, shadow_angles=tuple(rng.uniform(-0.7, 0.7, 2))),
    "dark_side": lambda rng: sample_screen(rng, shadow_angles=(rng.choice([-1, 1]),)),
    "stretched": lambda rng: sample_screen(rng, stretch=rng.choice([0.75, 0.89, 1.125, 1.33])),
    "rotated": lambda rng: sample_screen(rng, rotation=rng.uniform(-0.2, 0.2), half_angle=0.6),
    "dark_far_field_with_ruler": lambda rng: sample_screen(
        rng, visible_fraction=rng.uniform(0.75, 1), has_ruler=True
    ),
    "flat_probe": lambda rng: sample_screen(
        rng,
        apex=(160, 225),
        depth=180,
        face_radius=rng.uniform(20, 30),
        half_angle=rng.uniform(0.7, 0.8),
        is_flat=True,
        blanked_depth=rng.uniform(0, 7),
    ),
    "phased_array": lambda rng: sample_screen(rng, apex=(160, 205), face_radius=0),
}
