"""Search a screen for the tongue's position and orientation.

The bounding box of each fan gives a few initial views. The tracker's landmarks refine each view,
and a beam search keeps the views with the lowest predicted error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from daft_jax.inference.predictor import Predictor
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import SURFACE
from input_pipeline.geometry.fan import Fan, find_fans
from input_pipeline.geometry.view import Size, View, resize_antialiased

type TipSide = Literal["left", "right"]

INITIAL_VIEW_SCALES = (1.15, 0.8)  # view height / fan height
MAX_INITIAL_COLUMNS = 5  # horizontal positions per fan and scale
BEAM_WIDTHS = (3, 2)  # the number of views that advance to each further round
MIN_SCALE_PER_ROUND = 0.65  # limits shrinking, so that a speck is not mistaken for a tongue
REFERENCE_INPUT_WIDTH = 96  # predicted errors are rescaled to an input of this width
MIN_AGREEING_STILLS = 3  # a view that this many still images share may have a higher uncertainty

# Thresholds on the intersection over union of two views.
SAME_TONGUE_OVERLAP = 0.6  # above: the views show the same tongue
DISJOINT_OVERLAP = 0.2  # below: the views show different images
SAME_RECORDING_OVERLAP = 0.75  # above: two still images are treated as one recording
CONVERGED_OVERLAP = 0.75  # above: moving a view to its refinement would gain little

# A view's uncertainty is the log of its landmarks' expected error, plus penalties for a missing
# tongue and for a tip on the wrong side. The following constants are in that unit.
LOW_UNCERTAINTY = 0.45  # below: no other view is tried
HIGH_UNCERTAINTY = 0.8  # above: the view is more likely wrong than right
UNCERTAINTY_MARGIN = 0.15  # minimum difference that decides between two images on one screen
ORIENTATION_PENALTY = 0.3  # for a probe position that contradicts the fan's shape
TIP_CONSENSUS_WEIGHT = 0.5  # for a still image whose tip side opposes that of all the others


@dataclass(frozen=True)
class ViewCandidate:
    """A view, scored on a few frames.

    Attributes:
        view: The view that was scored.
        uncertainty: The score; lower is better.
        presence: The fraction of the frames in which a tongue was detected.
        refined_view: The view fitted to the predicted landmarks.
    """

    view: View
    uncertainty: float
    presence: float
    refined_view: View

    @property
    def is_reliable(self) -> bool:
        return self.presence >= 0.5 and self.uncertainty <= HIGH_UNCERTAINTY

    @property
    def is_converged(self) -> bool:
        return (
            self.uncertainty <= LOW_UNCERTAINTY
            and self.view.compute_iou(self.refined_view) > CONVERGED_OVERLAP
        )


type Ranking = list[ViewCandidate]  # sorted by increasing uncertainty


@dataclass(frozen=True)
class ViewSearch:
    """Searches frames for the view in which a tracker is most certain of the tongue.

    Attributes:
        predictor: The tracker network that scores and refines views.
        pixel_aspect: A pixel's width divided by its height.
        roi: The region to which the search is confined.
        tip: The side of the frame that the tongue tip is on. If None, both sides are tried.
    """

    predictor: Predictor
    pixel_aspect: float = 1.0
    roi: View | None = None
    tip: TipSide | None = None

    @property
    def input_size(self) -> Size:
        return self.predictor.model.config.data.size

    @property
    def mirror_options(self) -> list[bool]:
        """The values of `View.mirrored` to try."""
        return [self.tip == "left"] if self.tip else [False, True]

    def get_search_area(self, frame: np.ndarray) -> View:
        full_view = View.from_frame(frame)
        if self.roi and not self.roi.compute_iou(full_view):
            raise InputError(
                f"`roi` lies outside the frame of {full_view.width}×{full_view.height} pixels"
            )
        return self.roi or full_view

    def find_fans(self, frames: Sequence[np.ndarray]) -> list[Fan]:
        return find_fans(frames, self.get_search_area(frames[0]))

    def search_scenes(
        self, scenes: Sequence[Sequence[np.ndarray]], fans: Sequence[list[Fan]] | None = None
    ) -> list[Ranking]:
        """Return a ranking for each of `scenes`, which are a few frames with one screen layout.

        Upright views are searched first. Upside-down views are searched only if the best upright
        view is uncertain, or the fan's shape suggests a probe at the top.
        """
        fans = fans or list(map(self.find_fans, scenes))
        rankings = self._run_beam_search(scenes, fans, upside_down=False)
        probe_up_hints = list(map(has_probe_up, scenes, fans))
        retry_indices = [
            index
            for index, ranking in enumerate(rankings)
            if ranking[0].uncertainty > LOW_UNCERTAINTY or probe_up_hints[index]
        ]
        inverted_rankings = self._run_beam_search(
            [scenes[index] for index in retry_indices],
            [fans[index] for index in retry_indices],
            upside_down=True,
        )
        for index, inverted_ranking in zip(retry_indices, inverted_rankings, strict=True):
            upright_uncertainty = rankings[index][0].uncertainty
            if probe_up_hints[index]:
                threshold = upright_uncertainty + ORIENTATION_PENALTY
            else:
                threshold = min(upright_uncertainty - ORIENTATION_PENALTY, HIGH_UNCERTAINTY)
            if inverted_ranking[0].uncertainty < threshold:
                rankings[index] = inverted_ranking
        return rankings

    def _run_beam_search(
        self, scenes: Sequence[Sequence[np.ndarray]], fans: Sequence[list[Fan]], upside_down: bool
    ) -> list[Ranking]:
        rankings = self.score_views(
            scenes, [self._list_initial_views(scene_fans, upside_down) for scene_fans in fans]
        )
        for beam_width in BEAM_WIDTHS:
            rankings = self.score_views(
                scenes, [self._list_next_views(ranking, beam_width) for ranking in rankings]
            )
        return rankings

    def search_stills(self, stills: Sequence[np.ndarray]) -> list[Ranking]:
        """Return a ranking for each still image.

        The first image's view usually fits the others, so it is tried on them first. Only the
        images that remain uncertain after one refinement get a full search.
        """
        scenes = [[still] for still in stills]
        (first_ranking,) = self.search_scenes(scenes[:1])
        shared_views = [[first_ranking[0].view]] * len(scenes[1:])
        candidates = [ranking[0] for ranking in self.score_views(scenes[1:], shared_views)]
        unconverged_indices = [
            index for index, candidate in enumerate(candidates) if not candidate.is_converged
        ]
        refined_rankings = self.score_views(
            [scenes[1 + index] for index in unconverged_indices],
            [[candidates[index].refined_view] for index in unconverged_indices],
        )
        for index, (candidate,) in zip(unconverged_indices, refined_rankings, strict=True):
            candidates[index] = candidate
        rankings = [
            first_ranking,
            *([replace(candidate, view=candidate.refined_view)] for candidate in candidates),
        ]
        retry_indices = [
            index
            for index, candidate in enumerate(candidates, 1)
            if candidate.uncertainty > LOW_UNCERTAINTY
        ]
        retry_rankings = self.search_scenes([scenes[index] for index in retry_indices])
        for index, ranking in zip(retry_indices, retry_rankings, strict=True):
            rankings[index] = ranking
        return rankings

    def _list_initial_views(self, fans: list[Fan], upside_down: bool) -> list[View]:
        views: list[View] = []
        for box in (fan.box for fan in fans):
            x, y = box.centre
            for scale in INITIAL_VIEW_SCALES:
                height = scale * box.height
                width = height / self.pixel_aspect
                max_offset = max(box.width - 1.5 * width, 0) / 2
                column_count = min(
                    1 + 2 * int(np.ceil(max_offset / (0.4 * width) - 0.5)), MAX_INITIAL_COLUMNS
                )
                x_offsets = (
                    np.linspace(-max_offset, max_offset, column_count) if column_count > 1 else [0]
                )
                y_offset = -0.05 * height if upside_down else 0.05 * height
                for x_offset in x_offsets:
                    view = View.from_centre(x + x_offset, y + y_offset, width, height)
                    if all(view.compute_iou(other) < SAME_RECORDING_OVERLAP for other in views):
                        views.append(view)
        return [
            replace(view, mirrored=mirrored, upside_down=upside_down, bounds=self.roi)
            for view in views
            for mirrored in self.mirror_options
        ]

    def _list_next_views(self, ranking: Ranking, beam_width: int) -> list[View]:
        """List the best distinct refined views, plus the best one with the opposite mirroring."""
        views: list[View] = []
        for candidate in ranking:
            if len(views) < beam_width and all(
                candidate.refined_view.compute_iou(view) < SAME_TONGUE_OVERLAP for view in views
            ):
                views.append(candidate.refined_view)
        if self.tip:
            return views
        opposite_view = next(
            candidate.refined_view
            for candidate in ranking
            if candidate.view.mirrored != views[0].mirrored
        )
        is_same_tongue = opposite_view.compute_iou(views[0]) > SAME_TONGUE_OVERLAP
        return [*views, opposite_view if is_same_tongue else views[0].toggle_mirroring()]

    def score_views(
        self, scenes: Sequence[Sequence[np.ndarray]], views: list[list[View]]
    ) -> list[Ranking]:
        """Rank `views[i]` on the frames of `scenes[i]`, with one predictor call for all scenes."""
        if not scenes:
            return []
        data_config = self.predictor.model.config.data
        outputs = self.predictor(
            [
                view.extract_input(frame, self.input_size)[..., : data_config.channels]
                for frames, scene_views in zip(scenes, views, strict=True)
                for view in scene_views
                for frame in frames
            ]
        )
        absence_penalty = np.logaddexp(0, -outputs["present"])
        mirroring_penalty = np.logaddexp(0, outputs["mirrored"])
        log_errors = outputs["log_error"][:, SURFACE].mean(axis=1)
        uncertainties = log_errors + (absence_penalty + mirroring_penalty) / 2
        uncertainties -= np.log(self.input_size[1] / REFERENCE_INPUT_WIDTH)
        rankings, end = [], 0
        for frames, scene_views in zip(scenes, views, strict=True):
            candidates = []
            for view in scene_views:
                rows = np.arange(end, end := end + len(frames))
                has_tongue = outputs["present"][rows] > 0
                # Frames without a tongue are uninformative, so use them only if there is no other.
                rows = rows[has_tongue] if has_tongue.any() else rows
                surfaces = view.to_frame(outputs["landmarks"][rows, SURFACE], self.input_size)
                refined_view = self._refine_view(view, surfaces)
                uncertainty = float(uncertainties[rows].mean() + 1 - has_tongue.mean())
                presence = float(has_tongue.mean())
                candidates.append(ViewCandidate(view, uncertainty, presence, refined_view))
            rankings.append(sorted(candidates, key=lambda candidate: candidate.uncertainty))
        return rankings

    def _refine_view(self, view: View, surfaces: np.ndarray) -> View:
        """Fit a view to the surface landmarks `[frames, 11, 2]` predicted through `view`."""
        tongue_view = View.from_tongue_landmarks(
            surfaces, self.pixel_aspect, upside_down=view.upside_down
        )
        scale = max(MIN_SCALE_PER_ROUND * view.height / tongue_view.height, 1)
        return replace(tongue_view.scale_by(scale), mirrored=view.mirrored, bounds=self.roi)


def has_probe_up(frames: Sequence[np.ndarray], fans: Sequence[Fan]) -> bool:
    """Return whether the fans' shapes put the probe at the top of the image.

    `narrows_upwards` is ignored for a single frame, in which shadows can narrow either end.
    """
    return any(fan.probe_up for fan in fans) or (len(frames) > 1 and bool(fans[0].narrows_upwards))


def select_consensus_views(stills: Sequence[np.ndarray], rankings: list[Ranking]) -> list[View]:
    """Select each still image's best view, with a bias towards the majority's tip side.

    Images with similar views share the median view, as the frames of a video would. An image
    whose view has a high uncertainty, or a moderate one and few similar views, takes the view of
    the nearest reliable image with the same screen layout.
    """
    mirror_bias = TIP_CONSENSUS_WEIGHT * np.mean(
        [1 if ranking[0].view.mirrored else -1 for ranking in rankings]
    )
    best_candidates = [
        min(ranking, key=lambda option: option.uncertainty - mirror_bias * option.view.mirrored)
        for ranking in rankings
    ]
    views, is_reliable = [], []
    for candidate in best_candidates:
        similar_boxes = [
            (*view.centre, view.width, view.height)
            for view in (other.view for other in best_candidates)
            if view.orientation == candidate.view.orientation
            and view.compute_iou(candidate.view) > SAME_RECORDING_OVERLAP
        ]
        views.append(candidate.view.move_to(*np.median(similar_boxes, axis=0)))
        has_support = len(similar_boxes) >= MIN_AGREEING_STILLS
        max_uncertainty = HIGH_UNCERTAINTY if has_support else LOW_UNCERTAINTY
        is_reliable.append(candidate.uncertainty <= max_uncertainty)
    reliable_indices = np.flatnonzero(is_reliable)
    black_masks = [resize_antialiased(still, (24, 32)) < 4 for still in stills]
    for index in np.flatnonzero(np.logical_not(is_reliable)).tolist():
        nearest_first = np.abs(reliable_indices - index).argsort(kind="stable")
        for neighbour in reliable_indices[nearest_first].tolist():
            if (
                stills[neighbour].shape == stills[index].shape
                and (black_masks[neighbour] == black_masks[index]).mean() > 0.9
            ):
                views[index] = views[neighbour]
                break
    return views


def select_unambiguous_candidate(ranking: Ranking, source: str) -> ViewCandidate:
    """Return the best candidate.

    Raises:
        InputError: A disjoint region of the screen has a similar uncertainty.
    """
    best = ranking[0]
    ambiguity_threshold = min(best.uncertainty + UNCERTAINTY_MARGIN, HIGH_UNCERTAINTY)
    for alternative in ranking[1:]:
        is_disjoint = alternative.view.compute_iou(best.view) < DISJOINT_OVERLAP
        if is_disjoint and alternative.uncertainty < ambiguity_threshold:
            roi_options = " or ".join(
                f"`roi={max(view.left, 0), max(view.top, 0), view.width, view.height}`"
                for view in (best.view, alternative.view)
            )
            raise InputError(
                f"{source}: the screen shows two images. Choose one, with {roi_options}"
            )
    return best
