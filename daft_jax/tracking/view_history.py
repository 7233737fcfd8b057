"""Detect changes of the tracker's view during a recording."""

import itertools
from typing import NamedTuple

from daft_jax.tracking.contours import Contours

MAX_LISTED_FRAMES = 5  # in the warning


class ViewState(NamedTuple):
    view: tuple[int, int, int, int]
    tip: str


class ViewHistory:
    """Records the frames at which the view changes.

    Frames without a contour are ignored, because their view is unreliable.
    """

    def __init__(self) -> None:
        self._transitions: list[tuple[int, ViewState]] = []

    def add_chunk(self, chunk: Contours) -> None:
        columns = chunk.frame, chunk.view, chunk.tip_left
        rows = zip(*(column[chunk.found].tolist() for column in columns), strict=True)
        for frame_index, view, tip_left in rows:
            state = ViewState(tuple(view), "left" if tip_left else "right")
            if not self._transitions or state != self._transitions[-1][1]:
                self._transitions.append((frame_index, state))

    @property
    def view(self) -> tuple[int, int, int, int] | None:
        """The view that all frames share, or None if there is not exactly one."""
        return get_unique_value({state.view for _, state in self._transitions})

    @property
    def tip(self) -> str | None:
        """The tip side that all frames share, or None if there is not exactly one."""
        return get_unique_value({state.tip for _, state in self._transitions})

    @property
    def turn_frame_indices(self) -> list[int]:
        """The index of each frame at which the tip changes sides."""
        return [
            frame_index
            for (_, previous), (frame_index, state) in itertools.pairwise(self._transitions)
            if state.tip != previous.tip
        ]

    def format_warning(self) -> str:
        frame_indices = self.turn_frame_indices
        frame_list = ", ".join(map(str, frame_indices[:MAX_LISTED_FRAMES]))
        if len(frame_indices) > MAX_LISTED_FRAMES:
            frame_list += f" and {len(frame_indices) - MAX_LISTED_FRAMES} more"
        return (
            f"the tongue's tip changes sides at frame{'s' * (len(frame_indices) > 1)} "
            f"{frame_list}; unless the image is mirrored there, give `tip`"
        )


def get_unique_value[T](values: set[T]) -> T | None:
    return next(iter(values)) if len(values) == 1 else None
