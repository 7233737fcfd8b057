"""Assign one view to each scene: an interval of a recording with a constant screen layout.

The view is derived from the ultrasound fan and snapped to a coarse grid. It therefore depends
neither on the tongue's pose in the frames that were searched nor on where the clip was cut.
"""

import collections
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from daft_jax.localization.view_search import (
    DISJOINT_OVERLAP,
    LOW_UNCERTAINTY,
    SAME_TONGUE_OVERLAP,
    ViewCandidate,
    ViewSearch,
    has_probe_up,
    select_consensus_views,
)
from input_pipeline.geometry.fan import Fan
from input_pipeline.geometry.view import View

# These two values keep the fans of common scanners far from the grid's rounding boundaries.
VIEW_TO_FAN_RATIO = 1.08  # view height / fan height
PROBE_OFFSET_FRACTION = 0.033  # of the view height, from the fan's centre towards the probe

# A fan that spans this fraction of the search area's height gets a view of the full height.
FULL_HEIGHT_FRACTION = 0.84
SIZES_PER_OCTAVE = 4
GRID_STEPS_PER_VIEW = 8  # one step is an integer number of the network's coarser cells
WIDENING_FACTOR = 2**0.5  # scale of the next view to try if the fan's view is too small
MAX_FAN_ASPECT_RATIO = 2  # width / height; a wider patch may be two images

# Limits within which a view is compatible with the view fitted to the tongue.
SIZE_RATIO_RANGE = (0.86, 1.47)  # view height / fitted view height
MAX_CENTRE_OFFSET = 0.27  # of the view's size

# A video keeps its fan's view unless that is smaller than this ratio to the fitted view,
MIN_FAN_VIEW_RATIO = 0.8
# or another view lowers the uncertainty by more than this.
MIN_UNCERTAINTY_REDUCTION = 0.6

SEARCH_FRAME_COUNT = 8


@dataclass(frozen=True)
class Scene:
    """The screen layout that a run of frames shares.

    Attributes:
        view: The crop that the network sees.
        fan: The ultrasound fan that the view covers.
        is_reliable: Whether the tracker clearly detected a tongue in these frames.
    """

    view: View
    fan: Fan
    is_reliable: bool = True

    @functools.cached_property
    def is_plausible(self) -> bool:
        """False without a reliable tongue or a fan shape, which suggests other anatomy."""
        return self.is_reliable or self.fan.is_fan_shaped


def snap_to_grid(
    template: View, x: float, y: float, height: float, pixel_aspect: float, search_area: View
) -> View:
    """Return the grid view nearest to centre `(x, y)` and `height`, oriented like `template`.

    The grid is symmetric, so a mirrored image gets the mirrored view. Its columns are offset by
    half a step from the centre of `search_area`, where most fans are.
    """
    octaves = round(SIZES_PER_OCTAVE * math.log2(height / search_area.height)) / SIZES_PER_OCTAVE
    step_px = max(round(search_area.height * 2**octaves / GRID_STEPS_PER_VIEW), 1)
    steps_px = np.array([step_px / pixel_aspect, step_px])
    grid_position = np.rint((np.array([x, y]) - search_area.centre) / steps_px)
    grid_position[0] += -0.5 if template.mirrored else 0.5
    x, y = np.rint(grid_position * steps_px) + search_area.centre
    return template.move_to(x, y, *GRID_STEPS_PER_VIEW * steps_px)


def is_view_compatible(view: View, tongue_view: View) -> bool:
    """Return whether `view` is close enough in size and position to stand in for `tongue_view`."""
    offsets = np.subtract(view.centre, tongue_view.centre) / (view.width, view.height)
    size_ratio = view.height / tongue_view.height
    min_ratio, max_ratio = SIZE_RATIO_RANGE
    return min_ratio <= size_ratio <= max_ratio and bool(np.abs(offsets).max() <= MAX_CENTRE_OFFSET)


def merge_visible_fans(view: View, fans: Sequence[Fan]) -> Fan:
    """Merge the patches that `view` covers into one fan, since a shadow can split a fan."""
    half_size = np.array([view.width, view.height]) / 2
    visible_fans = [
        fan
        for fan in fans
        if fan.contains_points(np.array(view.centre))
        or (np.abs(np.subtract(fan.box.centre, view.centre)) < half_size).all()
    ] or list(fans)
    outline = cv2.convexHull(np.vstack([fan.outline for fan in visible_fans]))[:, 0]
    largest_fan = max(visible_fans, key=lambda fan: cv2.contourArea(fan.outline))
    oriented_fan = next((fan for fan in visible_fans if fan.probe_up is view.upside_down), None)
    return replace(
        oriented_fan or Fan(largest_fan.box, outline), box=largest_fan.box, outline=outline
    )


def compute_fan_view(fan: Fan, template: View, pixel_aspect: float, search_area: View) -> View:
    """Return the grid view that covers `fan`, oriented like `template`."""
    height = VIEW_TO_FAN_RATIO * fan.box.height
    x = fan.compute_axis_x(probe_up=template.upside_down)
    y = fan.box.centre[1] + PROBE_OFFSET_FRACTION * (-height if template.upside_down else height)
    if fan.box.height >= FULL_HEIGHT_FRACTION * search_area.height:
        y, height = search_area.centre[1], search_area.height
    return snap_to_grid(template, x, y, height, pixel_aspect, search_area)


def find_single_fan_scene(
    fans: Sequence[Fan], view_search: ViewSearch, frames: Sequence[np.ndarray]
) -> Scene | None:
    """Return the scene of a single upright fan whose view has a low uncertainty, or None.

    This is a fast path: a full search would converge to the same view, and takes longer than
    tracing a two-second clip.
    """
    box, search_area = fans[0].box, view_search.get_search_area(frames[0])
    is_single = all(box.compute_iou(fan.box) > SAME_TONGUE_OVERLAP for fan in fans)
    is_wide = box.width * view_search.pixel_aspect > MAX_FAN_ASPECT_RATIO * box.height
    if is_wide or not is_single or has_probe_up(frames, fans):
        return None
    templates = [
        replace(box, mirrored=mirrored, bounds=view_search.roi)
        for mirrored in view_search.mirror_options
    ]
    views = [
        compute_fan_view(fans[0], template, view_search.pixel_aspect, search_area)
        for template in templates
    ]
    best, *alternatives = view_search.score_views([frames], [views])[0]
    is_unambiguous = best.uncertainty <= LOW_UNCERTAINTY and not any(
        candidate.is_reliable for candidate in alternatives
    )
    if is_unambiguous and best.is_reliable and is_view_compatible(best.view, best.refined_view):
        return Scene(best.view, merge_visible_fans(best.view, fans))
    return None


def list_grid_views(
    candidate: ViewCandidate,
    fans: Sequence[Fan],
    view_search: ViewSearch,
    search_area: View,
    *,
    is_video: bool,
) -> list[View]:
    """List the grid views for `candidate` in order of preference.

    These are the view of each fan near the tongue, then (for a video) a widened copy of those
    views, and last the view fitted to the tongue.
    """
    tongue_view, fan_views, widened_views = candidate.refined_view, [], []
    pixel_aspect = view_search.pixel_aspect
    probe_direction = -1 if tongue_view.upside_down else 1
    for fan in fans:
        view = compute_fan_view(fan, tongue_view, pixel_aspect, search_area)
        if candidate.is_reliable and view.compute_iou(tongue_view) < DISJOINT_OVERLAP:
            continue
        fan_views.append(view)
        # Widen towards the probe, because a scanner that zooms in hides that end of the fan.
        x = fan.box.centre[0]
        y = view.centre[1] + probe_direction * (WIDENING_FACTOR - 1) / 2 * view.height
        height = WIDENING_FACTOR * view.height
        widened_views.append(snap_to_grid(tongue_view, x, y, height, pixel_aspect, search_area))
    x, y = tongue_view.centre
    x -= tongue_view.width / GRID_STEPS_PER_VIEW * (-0.5 if tongue_view.mirrored else 0.5)
    fallback_view = snap_to_grid(tongue_view, x, y, tongue_view.height, pixel_aspect, search_area)
    return [*fan_views, *(widened_views if is_video else ()), fallback_view]


def build_scene(
    candidate: ViewCandidate,
    fans: Sequence[Fan],
    view_search: ViewSearch,
    frames: Sequence[np.ndarray],
    *,
    is_video: bool,
) -> Scene:
    """Build a scene from the first fan view compatible with the tongue, else the tongue's view.

    The view fitted to the tongue varies during a video. A video therefore keeps the view of its
    first fan, unless that crops the tongue or has a much higher uncertainty.
    """
    tongue_view = candidate.refined_view
    search_area = view_search.get_search_area(frames[0])
    views = list_grid_views(candidate, fans, view_search, search_area, is_video=is_video)
    usable_views = (
        view for view in views if is_view_compatible(view, tongue_view) or not candidate.is_reliable
    )
    view = next(usable_views, views[-1])
    fan_view = views[0]
    if is_video and view != fan_view and fan_view.height >= MIN_FAN_VIEW_RATIO * tongue_view.height:
        # Uncertainties are log errors in input pixels. Compare them in frame pixels.
        uncertainties = {
            option.view: option.uncertainty + math.log(option.view.height)
            for option in view_search.score_views([frames], [[fan_view, view]])[0]
        }
        is_better = uncertainties[view] < uncertainties[fan_view] - MIN_UNCERTAINTY_REDUCTION
        view = view if is_better else fan_view
    return Scene(view, merge_visible_fans(view, fans), candidate.is_reliable)


def find_still_scenes(stills: Sequence[np.ndarray], view_search: ViewSearch) -> list[Scene]:
    """Return one scene per still image. The images may come from different scanners."""
    rankings = view_search.search_stills(stills)
    indices_by_view, scenes = collections.defaultdict(list), dict[int, Scene]()
    for index, view in enumerate(select_consensus_views(stills, rankings)):
        indices_by_view[view, stills[index].shape].append(index)
    for (view, _), indices in indices_by_view.items():
        best = min(
            (rankings[index][0] for index in indices), key=lambda candidate: candidate.uncertainty
        )
        best = replace(best, view=view, refined_view=view)
        images = [stills[index] for index in indices[:SEARCH_FRAME_COUNT]]
        fans = view_search.find_fans(images)
        scene = build_scene(best, fans, view_search, images, is_video=False)
        scenes |= dict.fromkeys(indices, scene)
    return [scenes[index] for index in range(len(stills))]
