"""Comparison of screen layouts across a table's recordings, so that equal ones share one fan."""

import collections
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from daft_jax.results.calibration_record import FrameRange, Layout, merge_ranges
from daft_jax.results.layouts import load_layouts
from daft_jax.results.record import RecordingResult
from daft_jax.results.store import Results
from daft_jax.tracking.smoothing import TRUNCATE_SIGMAS
from input_pipeline.geometry.sector import MAX_SCALE_ERROR, Sector, is_same_geometry, share_sectors


def is_same_size(lhs: Sector, rhs: Sector) -> bool:
    """Return whether two fans are equal apart from their position on the screen."""
    return is_same_geometry(lhs, rhs._replace(apex=lhs.apex))


def can_share_scale(lhs: Sector, rhs: Sector) -> bool:
    """Return whether two fans of one probe may have the same pixel size."""
    if is_same_size(lhs, rhs):
        return True
    # A scanner may change its depth without zooming, which moves only the far edge.
    lhs_face, rhs_face = (sector._replace(far_radius=sector.face_radius) for sector in (lhs, rhs))
    return is_same_geometry(*(face._replace(depth_error=0) for face in (lhs_face, rhs_face)))


def can_share_depth(lhs: Sector, rhs: Sector) -> bool:
    """Return False if two fans seem to be on the same screen, but have different shapes."""
    if not (lhs.far_radius and rhs.far_radius and rhs.face_radius):
        return True
    axis_offset = abs(lhs.apex[0] - rhs.apex[0]) / lhs.far_radius
    if max(axis_offset, abs(lhs.stretch - rhs.stretch)) > MAX_SCALE_ERROR:  # another scanner
        return True
    factor = lhs.far_radius / rhs.far_radius
    resized = rhs._replace(
        face_radius=factor * rhs.face_radius,
        far_radius=lhs.far_radius,
        depth_error=factor * rhs.depth_error,
    )
    return is_same_size(lhs, resized)


def share_layouts(layouts_by_stem: dict[str, list[Layout]]) -> dict[str, list[Layout]]:
    """Give all layouts with the same frame size and fan geometry one identical sector."""
    sectors_by_size = collections.defaultdict(list)
    for layouts in layouts_by_stem.values():
        for layout in layouts:
            sectors_by_size[layout.frame_size].append(layout.sector)
    shared = {size: iter(share_sectors(sectors)) for size, sectors in sectors_by_size.items()}
    return {
        stem: [replace(layout, sector=next(shared[layout.frame_size])) for layout in layouts]
        for stem, layouts in layouts_by_stem.items()
    }


class LayoutIndex:
    """The layouts of a table's recordings.

    A recording's peers have its speaker, frame size and statement, and a single layout with a
    clear fan.

    Args:
        results: The table.
        get_statement: Returns the depth or scale that the user stated for a recording, if any.
        measure: Measure the fans that tracing did not store.
    """

    def __init__(
        self,
        results: Results,
        get_statement: Callable[[RecordingResult], Hashable],
        *,
        measure: bool,
    ) -> None:
        self._results, self._get_statement = results, get_statement
        self._layouts = share_layouts(load_layouts(results, measure=measure))
        self._peer_sectors: dict[Hashable, collections.Counter[Sector]] = {}
        for result in results.record.recordings:
            layout, *other_layouts = self._layouts[result.file_stem]
            if layout.sector and layout.sector.get_origin() and not other_layouts:
                for subgroup in (None, result.block, result.view or ()):
                    self._count_peer_sectors(result, layout, subgroup)[layout.sector] += 1

    def _count_peer_sectors(
        self, result: RecordingResult, layout: Layout, subgroup: Hashable = None
    ) -> collections.Counter[Sector]:
        """Count the fans of the peers, or of those whose block or view is `subgroup`."""
        key = result.speaker, self._get_statement(result), layout.frame_size, subgroup
        return self._peer_sectors.setdefault(key, collections.Counter())

    def select_reference_layout(self, result: RecordingResult) -> Layout:
        """Return the layout to calibrate: one that a peer has, or else the preferred one.

        If its fan is unclear, it takes the only fan of the peers with the same view or, if the
        recording shows no tongue, of those in the same block.
        """
        layouts = self._layouts[result.file_stem]
        shared_layouts = (
            layout
            for layout in layouts
            if layout.sector in self._count_peer_sectors(result, layout)
        )
        layout = next(shared_layouts, layouts[0])
        has_tongue = result.declined_count < result.frame_count
        if (layout.sector and layout.sector.get_origin()) or (has_tongue and not result.view):
            return layout
        sectors = self._count_peer_sectors(result, layout, result.view or result.block)
        match list(sectors):
            case [sector] if layout.sector is None or is_same_geometry(layout.sector, sector):
                return replace(layout, sector=sector)
        return layout

    def find_majority_sector(self, result: RecordingResult, layout: Layout) -> Sector | None:
        """Return the most frequent fan of the peers. In a tie, that is the first."""
        sectors = self._count_peer_sectors(result, layout)
        return sectors.most_common(1)[0][0] if sectors else None

    def list_other_ranges(self, result: RecordingResult, layout: Layout) -> tuple[FrameRange, ...]:
        """Return the frames that are not in `layout`, or that were smoothed with such frames."""
        layouts = self._layouts[result.file_stem]
        frame_ranges = {frame_range for other in layouts for frame_range in other.frame_ranges}
        radius_s = TRUNCATE_SIGMAS * (self._results.get_settings(result).smooth_ms or 0) / 1000
        margin = int(radius_s / result.frame_step_s + 1e-6) if result.frame_step_s else 0
        return merge_ranges(
            (max(start - margin, 0), min(stop + margin, max(stop, result.total_frame_count)))
            for start, stop in frame_ranges - set(layout.frame_ranges)
        )
