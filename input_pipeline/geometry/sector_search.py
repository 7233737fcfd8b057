"""Selection of the largest set of a fan's boundaries that agree with one model."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from input_pipeline.geometry.sector_boundaries import (
    MAX_FACE_RADIUS,
    MIN_FACE_RADIUS,
    STRETCH_RANGE,
    Side,
    compute_face_width,
    find_concentric_far_edge,
    find_face,
    find_far_edge,
    find_sides,
    is_on_axis,
)
from input_pipeline.geometry.sector_edges import BACKGROUND_OFFSETS, Edges, sample_image
from input_pipeline.geometry.sector_fit import Boundary, FanFit, FanModel, refine_fit

MAX_SIDE_ASYMMETRY = np.radians(3)
# These lengths are fractions of the far radius.
MAX_APEX_OFFSET = 0.02  # between the sides' intersection and the arcs' centre
MAX_APEX_DEVIATION = 0.005  # above which the arcs alone do not locate the apex
TYPICAL_CONTOUR_RADIUS = 0.7
MIN_LONG_SIDE = 0.25  # the visible length of each side of a pair that needs no confirmation
MIN_PAIRED_SIDE = 0.15  # of a pair that the far edge confirms
MIN_SINGLE_SIDE = 0.3  # of one side that the far edge confirms
MIN_SHORT_SIDE = 0.12  # of a side that both arcs confirm
MAX_STAND_OFF = 0.15

MIN_ECHO_CONTRAST = 20  # grey levels
MAX_UNCONFIRMED_FACE_RMS = 0.4  # pixels, if no side fixes the apex
MAX_SHARP_RMS = 0.22  # pixels; a rougher edge that nothing confirms may be tissue
MIN_ROUGH_RMS = 0.35  # pixels
MIN_ROUGH_EDGE_COVERAGE = 0.25  # the fraction of a rough far edge that must be visible
MAX_RMS_INCREASE = 0.1  # pixels, of the face when sides are added
MIN_RETAINED_FRACTION = 0.85  # of its edge points
MIN_FACE_QUALITY = 0.55  # the fraction of a convex face that is visible, weighted by its fit
MAX_BACKGROUND_DIFFERENCE = 10  # grey levels between the outsides of two boundaries
MAX_FLAT_RMS_INCREASE = 0.03  # pixels, of the far edge under the model of a flat probe
MAX_CROPPED_STRETCH = 0.04  # deviation from 1, if the face could be the border of a crop

type Sides = dict[Boundary, Side]


def count_side_edges(sides: Sides) -> int:
    """Return the number of edge points on the shorter side."""
    return min(len(side.edges.points) for side in sides.values())


def move_apex(fit: FanFit, apex_y: float) -> FanModel:
    """Return the model with its apex on row `apex_y`, and the stretch that keeps its far edge."""
    model, points = fit.model, fit.support["far"].points
    far_radius = max(model.far_radius + apex_y - model.apex_y, 1)
    x, y = points[:, 0] - model.apex_x, apex_y - points[:, 1]
    stretch = math.sqrt((x**4).sum() / max((x**2 * (far_radius**2 - y**2)).sum(), 1))
    face_radius = model.face_radius and model.face_radius + apex_y - model.apex_y
    return FanModel(model.apex_x, apex_y, stretch, far_radius, face_radius, *model[5:])


def compute_angle_range(fit: FanFit) -> tuple[float, float]:
    """Return the angles of the sides. A side that is not visible mirrors the outermost edge."""
    points = np.concatenate([edges.points for edges in fit.support.values()])
    limit = min(np.abs(fit.model.compute_angles(points)).max(), np.radians(85))
    return (
        fit.model.left_angle if "left" in fit.support else -limit,
        fit.model.right_angle if "right" in fit.support else limit,
    )


def is_far_edge_faint(fit: FanFit) -> bool:
    """Return whether the far edge is so short and rough that it may be where the echoes fade."""
    length = fit.model.far_radius * np.ptp(compute_angle_range(fit))
    is_short = len(fit.support["far"].points) < MIN_ROUGH_EDGE_COVERAGE * length
    return is_short and fit.compute_rms("far") > MIN_ROUGH_RMS


def preserves_face(fit: FanFit, arcs: FanFit) -> bool:
    """Return False if the sides of `fit` cut off the face of `arcs`, or worsen its fit."""
    if "face" not in arcs.support:
        return True
    count, original_count = (len(other.support["face"].points) for other in (fit, arcs))
    rms_increase = fit.compute_rms("face") - arcs.compute_rms("face")
    return count >= MIN_RETAINED_FRACTION * original_count and rms_increase <= MAX_RMS_INCREASE


@dataclass(frozen=True)
class FanSearch:
    """The search among `edges` for the fan that contains `contour`, in the mean `image`."""

    image: np.ndarray
    edges: Edges
    contour: np.ndarray
    pixel_aspect: float

    def find_fan(self) -> FanFit | None:
        """Start from two long sides, which are the least ambiguous, or else from the far edge."""
        left_sides = find_sides(self.edges, self.contour, "left")
        right_sides = find_sides(self.edges, self.contour, "right")
        pairs: list[Sides] = [
            {"left": left, "right": right}
            for left, right in itertools.product(left_sides, right_sides)
        ]
        pairs.sort(key=count_side_edges, reverse=True)
        fit = self._fit_sides(pairs, None, MIN_PAIRED_SIDE)
        if not (fit and self._is_unambiguous(fit)):
            single_sides: list[Sides] = [{"left": side} for side in left_sides]
            single_sides += [{"right": side} for side in right_sides]
            single_sides.sort(key=count_side_edges, reverse=True)
            return self._fit_from_far_edge(pairs, single_sides)
        fit = self._add_far_edge(fit) or fit
        return self._add_face(fit) or fit

    def _is_unambiguous(self, fit: FanFit) -> bool:
        """Return whether two sides are too long, or too straight, to be the edges of shadows."""
        length = min(len(edges.points) for edges in fit.support.values())
        is_long = length >= MIN_LONG_SIDE * self._estimate_far_radius(fit.model)
        return is_long or max(map(fit.compute_rms, fit.support)) < MAX_SHARP_RMS

    def _fit_from_far_edge(self, pairs: list[Sides], single_sides: list[Sides]) -> FanFit | None:
        if (far := find_far_edge(self.edges, self.contour)) is None:
            return None
        if arcs := self._add_face(far):
            if arcs.compute_deviation(apex_y=1) < MAX_APEX_DEVIATION * arcs.model.far_radius:
                return arcs  # short sides may be the edges of shadows, and would add little
            return self._fit_sides(pairs + single_sides, arcs, MIN_SHORT_SIDE) or arcs
        fit = self._fit_sides(pairs, far, MIN_PAIRED_SIDE)
        if fit := fit or self._fit_sides(single_sides, far, MIN_SINGLE_SIDE):
            return self._add_face(fit) or fit
        return far if far.compute_rms("far") < MAX_SHARP_RMS else None

    def _refine_support(self, model: FanModel, support: dict[Boundary, Edges]) -> FanFit | None:
        """Fit `support`. Return None unless its boundaries agree, and share one background."""
        levels = [np.median(edges.background_levels) for edges in support.values()]
        if np.ptp(levels) > MAX_BACKGROUND_DIFFERENCE:
            return None
        fit = refine_fit(model, support, self.edges)
        return fit if fit and STRETCH_RANGE[0] < fit.model.stretch < STRETCH_RANGE[1] else None

    def _estimate_far_radius(self, model: FanModel) -> float:
        contour_radius = float(model.compute_radii(self.contour).mean())
        contour_width = float(np.ptp(self.contour[:, 0]))
        return model.far_radius or max(contour_radius / TYPICAL_CONTOUR_RADIUS, contour_width)

    def _fit_sides(
        self, candidates: list[Sides], arcs: FanFit | None, min_length: float
    ) -> FanFit | None:
        """Return the fit of the first candidate that is long enough, and agrees with `arcs`."""
        for sides in candidates:
            model = self._initialise_model(sides, arcs)
            if model and count_side_edges(sides) >= min_length * self._estimate_far_radius(model):
                support = {name: side.edges for name, side in sides.items()}
                fit = self._refine_support(model, {**support, **(arcs.support if arcs else {})})
                if fit and (not arcs or preserves_face(fit, arcs)):
                    return fit
        return None

    def _initialise_model(self, sides: Sides, arcs: FanFit | None) -> FanModel | None:
        """Return a model with `sides`, or None if they do not meet at the centre of `arcs`."""
        side, *other_sides = sides.values()
        x = (
            side.compute_intersection_x(*other_sides)
            if other_sides or not arcs
            else arcs.model.apex_x
        )
        angles = {f"{name}_angle": side.angle for name, side in sides.items()}
        model = FanModel(x, side.compute_row(x), **angles)
        if not is_on_axis(model, self.contour):
            return None
        # Asymmetric sides are those of a steered or rotated fan only if they are long.
        is_asymmetric = other_sides and abs(sum(angles.values())) > MAX_SIDE_ASYMMETRY
        is_long = arcs and count_side_edges(sides) >= MIN_LONG_SIDE * arcs.model.far_radius
        if is_asymmetric and not is_long:
            return None
        if not arcs:
            return model
        tolerance = MAX_APEX_OFFSET * arcs.model.far_radius
        is_centred = abs(x - arcs.model.apex_x) < tolerance + 3 * arcs.compute_deviation(apex_x=1)
        if "face" in arcs.support:
            y_offset = abs(model.apex_y - arcs.model.apex_y)
            is_centred &= y_offset < tolerance + 3 * arcs.compute_deviation(apex_y=1)
        return move_apex(arcs, model.apex_y)._replace(apex_x=x, **angles) if is_centred else None

    def _add_far_edge(self, fit: FanFit) -> FanFit | None:
        if (far_edge := find_concentric_far_edge(self.edges, fit.model, self.contour)) is None:
            return None
        far_fit = self._refine_support(far_edge[0], {**fit.support, "far": far_edge[1]})
        return None if far_fit is None or is_far_edge_faint(far_fit) else far_fit

    def _add_face(self, fit: FanFit) -> FanFit | None:
        """Extend `fit` by the face of a convex probe or, failing that, of a flat one."""
        model, far_radius = fit.model, self._estimate_far_radius(fit.model)
        x, y = self.edges.points.T
        edges = self.edges.select(
            (y > np.median(self.contour[:, 1]))
            & (np.abs(x - model.apex_x) < MAX_FACE_RADIUS * far_radius)
        )

        def fit_face(models: list[FanModel]) -> FanFit | None:
            if (face := find_face(edges, models, compute_angle_range(fit), far_radius)) is None:
                return None
            face_fit = self._refine_support(face[0], {**fit.support, "face": face[1]})
            return face_fit if face_fit and self._is_face_plausible(face_fit) else None

        if "far" not in fit.support:
            stretches = np.geomspace(*STRETCH_RANGE, 25)
            return fit_face([model._replace(stretch=stretch) for stretch in stretches])
        max_shift = min(5 * fit.compute_deviation(apex_y=1) + 1, 0.5 * far_radius)
        shifts = np.linspace(-max_shift, max_shift, 3 if fit.has_sides else 41)
        convex_fit = fit_face([move_apex(fit, model.apex_y + shift) for shift in shifts])
        if convex_fit or not fit.has_sides:
            return convex_fit
        distances = far_radius * np.linspace(MIN_FACE_RADIUS, MAX_FACE_RADIUS / 2, 40)
        flat_fit = fit_face([model.with_plane_distance(distance) for distance in distances])
        return flat_fit if flat_fit and self._is_flat_probe(flat_fit, fit) else None

    def _is_face_plausible(self, fit: FanFit) -> bool:
        """Return False if a convex face may be the skin above a stand-off.

        Skin is less regular than a probe, and has the echo of the true face below it.
        """
        model, face, rms = fit.model, fit.support["face"], fit.compute_rms("face")
        if model.plane_distance:
            return True
        width = compute_face_width(model, compute_angle_range(fit), model.face_radius)
        if len(face.points) * (1 - rms**2) < MIN_FACE_QUALITY * width:
            return False
        max_depth = min(MAX_STAND_OFF * self._estimate_far_radius(model), model.face_radius / 2)
        fractions = np.arange(BACKGROUND_OFFSETS[0], max_depth)[:, None, None] / model.face_radius
        arcs = face.points + fractions * (np.array([model.apex_x, model.apex_y]) - face.points)
        levels = np.median(sample_image(self.image, arcs), axis=1)
        has_echo = (levels > np.median(face.background_levels) + MIN_ECHO_CONTRAST).any()
        return not has_echo and (fit.has_sides or rms <= MAX_UNCONFIRMED_FACE_RMS)

    def _is_flat_probe(self, fit: FanFit, convex_fit: FanFit) -> bool:
        """Return False if the straight face may be the border of a cropped convex probe."""
        if fit.compute_rms("far") > convex_fit.compute_rms("far") + MAX_FLAT_RMS_INCREASE:
            return False
        is_curved = fit.model.face_radius > 3 * fit.compute_deviation(face_radius=1)
        return is_curved or abs(fit.model.stretch * self.pixel_aspect - 1) <= MAX_CROPPED_STRETCH
