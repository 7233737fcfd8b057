"""The `mark` command: a table's scale, origin, bite plane, palate and excluded tokens."""

import math
from argparse import Namespace
from typing import TYPE_CHECKING

from daft_jax.cli.arguments import Subparsers, add_command, add_table_argument, build_tuple_option
from daft_jax.cli.exclusions import (
    add_exclusion_options,
    apply_exclusions,
    format_exclusions,
    format_overrides,
)
from input_pipeline.errors import InputError

if TYPE_CHECKING:
    from daft_jax.results.markings import Markings
    from daft_jax.results.markings_file import MarkingLevel
    from daft_jax.results.record import RecordingResult

CALIBRATION_OPTIONS = ("mm_per_px", "depth_mm", "ruler", "origin")
CURVE_OPTIONS = ("bite_plane", "palate", "palate_from_swallow")
MARKING_OPTIONS = (*CALIBRATION_OPTIONS, *CURVE_OPTIONS, "clear")


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "mark", run_mark)
    add_table_argument(parser)

    group = parser.add_argument_group("scope of the marking")
    group.add_argument("--recording", metavar="NAME", help="the recording to mark")
    group.add_argument("--speaker", metavar="NAME", help="mark this speaker's first recording")
    group.add_argument("--block", metavar="NAME", help="mark this block's first recording")
    group.add_argument(
        "--for",
        dest="level",
        choices=["recording", "block", "speaker", "table"],
        help="what the marking applies to (default: the block with --recording or --block, "
        "otherwise the speaker)",
    )

    group = parser.add_argument_group("markings (points are in pixels)")
    scale_group = group.add_mutually_exclusive_group()
    scale_group.add_argument(
        "--mm-per-px", type=float, metavar="MM", help="set the scale from the height of one pixel"
    )
    scale_group.add_argument(
        "--depth-mm",
        type=float,
        metavar="MM",
        help="set the scale from the depth setting that the scanner displays",
    )
    scale_group.add_argument(
        "--ruler",
        **build_tuple_option(float, "X1,Y1,X2,Y2,MM"),
        help="set the scale from two points and the distance between them",
    )
    group.add_argument(
        "--stretch",
        type=float,
        metavar="FACTOR",
        help="with a scale: the video's horizontal stretch, e.g. 1.24 if it is 24%% too wide "
        "(default: measured from the fan)",
    )
    group.add_argument(
        "--origin",
        **build_tuple_option(float, "X,Y"),
        help="the probe's origin (the apex of the fan)",
    )
    group.add_argument(
        "--bite-plane",
        **build_tuple_option(float, "X1,Y1,X2,Y2"),
        help="two points on the bite plane",
    )
    palate_group = group.add_mutually_exclusive_group()
    palate_group.add_argument(
        "--palate",
        metavar="FILE",
        help="read the palate from an AAA, EdgeTrak, GetContours or DeepLabCut file",
    )
    palate_group.add_argument(
        "--palate-from-swallow",
        nargs="?",
        const=(-math.inf, math.inf),
        **build_tuple_option(float, "START,END"),
        help="estimate the palate from a swallow in --recording, optionally from START to END "
        "seconds",
    )
    group.add_argument(
        "--spline",
        metavar="NAME",
        help="the palate's spline in an AAA export that has several (default: Palate or Roof)",
    )
    group.add_argument(
        "--clear", choices=["scale", "origin", "bite-plane", "palate"], help="remove this marking"
    )

    add_exclusion_options(parser)


def run_mark(options: Namespace) -> None:
    """Set a scale, origin, bite plane or palate, or exclude tokens, and list what is in use."""
    from daft_jax.output.results import load_results
    from daft_jax.results.markings import Markings
    from daft_jax.results.publishing import refresh_table

    if options.stretch is not None and not (options.mm_per_px or options.depth_mm or options.ruler):
        raise InputError("--stretch needs --mm-per-px, --depth-mm or --ruler")
    if options.spline and not options.palate:
        raise InputError("--spline needs --palate")
    markings = Markings(results := load_results(options.table))
    if any(getattr(options, name) is not None for name in MARKING_OPTIONS):
        try:
            apply_markings(markings, *resolve_scope(markings, options), options)
        finally:
            refresh_table(results.table)  # its millimetre columns may have changed
    apply_exclusions(markings, options)
    lines = format_markings(markings) + format_overrides(markings) + format_exclusions(markings)
    lines = (lines or ["nothing is marked"]) + format_calibrations(markings)
    print(options.translate_arguments("\n".join(lines)))


def resolve_scope(markings: Markings, options: Namespace) -> tuple[RecordingResult, MarkingLevel]:
    """Return the recording to mark, and the level at which the marking applies."""
    results = markings.results
    candidates = (
        [results.choose(options.recording)] if options.recording else results.record.recordings
    )
    for field in ("speaker", "block"):
        available = {getattr(result, field) for result in candidates}
        requested = getattr(options, field)
        is_required = field == "speaker" or options.level == "block"
        if requested not in available and (requested or (is_required and len(available) > 1)):
            if not requested and options.level == "table":
                continue
            choices = ", ".join(sorted(available)) or "none"
            raise InputError(f"choose a --{field}, one of: {choices}")
        candidates = [
            result for result in candidates if requested in (None, getattr(result, field))
        ]
    if len(candidates) > 1 and (options.level == "recording" or options.palate_from_swallow):
        raise InputError("name the recording with --recording")
    scopes = {tuple(markings.get_scopes(result, "speaker")[0]) for result in candidates}
    if len(scopes) > 1 and options.level != "table":
        if options.level or any(getattr(options, name) is not None for name in CURVE_OPTIONS):
            raise InputError(
                "the table has several directories and no speakers; name a --recording, or add "
                "--for table"
            )
        return candidates[0], "table"
    is_block_scope = candidates[0].block and (options.block or options.recording)
    return candidates[0], options.level or ("block" if is_block_scope else "speaker")


def apply_markings(
    markings: Markings, result: RecordingResult, level: MarkingLevel, options: Namespace
) -> None:
    from daft_jax.analysis.coordinates import Study
    from daft_jax.analysis.palate import estimate_palate, read_palate
    from daft_jax.results.calibration import get_input_axis_signs

    axis_signs = get_input_axis_signs(result)
    if options.clear and not markings.unmark(result, options.clear.replace("-", "_"), level=level):
        raise InputError(
            f"{result.source} has no {options.clear} marked for its {level}; choose the level with "
            "--for"
        )
    *endpoints, length_mm = options.ruler or [None]
    if endpoints or options.mm_per_px is not None or options.depth_mm is not None:
        markings.mark(
            result,
            "scale",
            endpoints,
            level=level,
            length_mm=length_mm,
            mm_per_px=options.mm_per_px,
            depth_mm=options.depth_mm,
            stretch=options.stretch,
        )
    if options.origin:
        markings.mark(result, "origin", options.origin * axis_signs, level=level)
    if options.bite_plane:
        markings.mark(
            result, "bite_plane", options.bite_plane * axis_signs.take([0, 1, 0, 1]), level=level
        )
    if options.palate or options.palate_from_swallow:
        study = Study(markings.results)
        result = study.recordings[markings.results.record.recordings.index(result)]  # calibrated
        if options.palate:
            palate = read_palate(options.palate, study, result, options.spline)
        else:
            palate = estimate_palate(study, result, options.palate_from_swallow)
        markings.mark(result, "palate", palate, level=level)


def format_markings(markings: Markings) -> list[str]:
    """Return a line of text for each marking."""
    from daft_jax.results.calibration import get_input_axis_signs

    lines = []
    for marking in markings.content.markings:
        source = markings.find_source_result(marking)
        y_sign = get_input_axis_signs(source)[1] if source else 1
        description = "; ".join(f"{x:.1f},{y * y_sign:.1f}" for x, y in marking.points)
        if marking.depth_mm:
            description = f"a depth of {marking.depth_mm:g} mm"
        elif marking.mm_per_px:
            description = f"{marking.mm_per_px:.4f} mm per px"
        elif marking.marking_type == "palate":
            description = f"on {source.source if source else 'a recording that has been removed'}"
        if marking.has_stated_stretch:
            description += f", in a video that is stretched horizontally by {marking.stretch:g}"
        name = marking.marking_type.replace("_", " ")
        lines.append(f"{name} of {markings.describe_scope(marking)}: {description}")
    return lines


def format_calibrations(markings: Markings) -> list[str]:
    """Return the scale and origin in use, and their sources, for each group of recordings."""
    from daft_jax.results.calibration import calibrate_recordings
    from daft_jax.results.calibration_text import describe_calibration, format_list

    sources_by_description: dict[tuple[str, ...], list[str]] = {}
    for result in calibrate_recordings(markings, needs_fans=True):
        sources_by_description.setdefault(describe_calibration(result), []).append(result.source)
    return [
        "\n  ".join([f"in use for {format_list(sources)}:", *description])
        for description, sources in sources_by_description.items()
    ]
