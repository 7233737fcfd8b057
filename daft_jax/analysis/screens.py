"""The orientation and position of the tongue in a recording's frames."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from daft_jax.tracking.contours import Contours
from input_pipeline.geometry.view import View

SAME_SCREEN_OVERLAP = 0.6  # the IoU of two views above which they show the same screen
DEFAULT_AXIS_SIGNS = np.array([1, -1])  # for a frame with the tip on the right and the probe below


class ScreenGeometry(NamedTuple):
    """The layout of a recording's screen, measured on its first chunk that has a tongue."""

    tip_left_values: frozenset[bool]  # the distinct values of `Contours.tip_left`
    views: frozenset[View]
    axis_signs: np.ndarray  # [2]; converts pixel axes to the study's x and y directions

    @classmethod
    def from_contours(cls, chunk: Contours) -> ScreenGeometry:
        """Measure the geometry on `chunk`, in which every frame must have a tongue."""
        return cls(
            frozenset(chunk.tip_left.tolist()),
            frozenset(View(*view) for view in set(map(tuple, chunk.view.tolist()))),
            np.where(compute_axis_signs(chunk).sum(axis=0) < 0, -1, 1),
        )

    def is_similar_to(self, other: ScreenGeometry) -> bool:
        """Return whether the narrowest views overlap enough to show the same screen."""
        view, other_view = (
            min(screen.views, key=lambda view: view.width) for screen in (self, other)
        )
        return view.compute_iou(other_view) > SAME_SCREEN_OVERLAP


def compute_axis_signs(chunk: Contours) -> np.ndarray:
    """Return the `[frames, 2]` signs that make x point towards the tip and y point up."""
    return np.stack([np.where(chunk.tip_left, -1, 1), np.where(chunk.probe_up, 1, -1)], axis=-1)


def find_first_tongue_chunk(chunks: Iterable[Contours]) -> Contours | None:
    """Return the frames that have a tongue, from the first chunk that has any."""
    return next((chunk[chunk.found] for chunk in chunks if chunk.found.any()), None)
