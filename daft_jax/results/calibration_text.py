"""Descriptions of a calibrated recording's scale and origin, and of what to do if one is missing.

They name no recording, because the review page may be shared or be in blind mode.
"""

from collections.abc import Iterable

from daft_jax.results.calibration import get_calibration, get_input_axis_signs
from daft_jax.results.record import RecordingResult

MAX_LISTED_COUNT = 3  # of frame ranges or recordings in one message
UNCALIBRATED_REASON = "another screen layout"  # in the report of losses
SCALE_ADVICE = "mark two points of the scanner's ruler, with daft-jax mark `ruler` or in review"
STRETCH_ADVICE = "add `stretch` to daft-jax mark `ruler` or `mm_per_px`"
ORIGIN_ADVICE = "mark where the fan's sides meet, with daft-jax mark `origin` or in review"
SOURCE_TEXTS = {
    "file": "from the file",
    "setting": "from the options or the manifest",
    "marking": "as marked",
    "fan": "from the fan",
}
MISSING_RECORDING_TEXT = "the fan has to be measured again, but the recording is missing or changed"
SCALE_PROBLEM_TEXTS = {
    "unclear fan": "the fan is not measurable to within 3%",
    "unclear stretch": "the image is stretched by a factor that is not measurable to within 3%",
    "missing recording": MISSING_RECORDING_TEXT,
    "other fan": "the same depth or scale is stated for other recordings of the speaker, whose fan "
    "differs",
    "other screen": "the scale was marked on a fan or frame of another size",
}
ORIGIN_PROBLEM_TEXTS = {
    "unclear fan": "the fan's apex is not measurable to within 2 mm",
    "missing recording": MISSING_RECORDING_TEXT,
    "other screen": "the origin was marked on another screen layout",
}


def format_list(items: list[str]) -> str:
    remaining_count = len(items) - MAX_LISTED_COUNT
    suffix = f" and {remaining_count} more" if remaining_count > 0 else ""
    return ", ".join(items[:MAX_LISTED_COUNT]) + suffix


def describe_scale(result: RecordingResult, *, brief: bool = False) -> str:
    """Describe the scale and its source. `brief` omits the advice and the cause of no scale."""
    calibration = get_calibration(result)
    if not (result.scale and calibration.scale_source):
        if brief or not calibration.scale_problem:
            return "no scale" if brief else f"no scale; {SCALE_ADVICE}"
        advice = SCALE_ADVICE
        if calibration.scale_problem == "unclear stretch":
            advice = f"{STRETCH_ADVICE}; the fan suggests {calibration.stretch:.2f}"
        return f"no scale, because {SCALE_PROBLEM_TEXTS[calibration.scale_problem]}; {advice}"
    source_text = SOURCE_TEXTS[calibration.scale_source]
    if calibration.depth_mm:
        adjective = "marked" if calibration.scale_source == "marking" else "stated"
        source_text = f"from the fan and the {adjective} depth of {calibration.depth_mm:g} mm"
    text = f"scale {result.scale.mm_per_px[1]:.4f} mm per px, {source_text}"
    if calibration.stretch != 1:
        text += f"; corrected for a horizontal stretch of {calibration.stretch:.2f}"
    return text


def describe_origin(result: RecordingResult, *, brief: bool = False) -> str:
    """Describe the origin and its source. `brief` omits the advice and the cause of no origin."""
    calibration = get_calibration(result)
    if not (calibration.origin_px and calibration.origin_source):
        if brief or not calibration.origin_problem:
            return "no origin" if brief else "no origin; give one with daft-jax mark `origin`"
        problem_text = ORIGIN_PROBLEM_TEXTS[calibration.origin_problem]
        return f"no origin, because {problem_text}; {ORIGIN_ADVICE}"
    x, y = get_input_axis_signs(result) * calibration.origin_px
    return f"origin {x:z.1f},{y:z.1f}, {SOURCE_TEXTS[calibration.origin_source]}"


def describe_layout_change(result: RecordingResult) -> str:
    """Describe the frames that have no millimetres, or return "" if there are none."""
    if not (frame_ranges := get_calibration(result).uncalibrated_ranges):
        return ""
    frame_list = format_list([f"{start} to {stop - 1}" for start, stop in frame_ranges])
    return (
        f"frames {frame_list} have another depth or screen layout, so they have no millimetres and "
        "are left out of measures; to use them, cut them into a separate recording"
    )


def describe_calibration(result: RecordingResult) -> tuple[str, ...]:
    clauses = describe_scale(result), describe_origin(result), describe_layout_change(result)
    return tuple(filter(None, clauses))


def list_calibration_problems(result: RecordingResult) -> list[str]:
    """Describe each reason why a recording lacks millimetres that the user asked for."""
    calibration = get_calibration(result)
    problems = [
        describe_scale(result) if calibration.scale_problem else "",
        describe_origin(result) if result.scale and calibration.origin_problem else "",
        describe_layout_change(result),
    ]
    return list(filter(None, problems))


def group_descriptions(descriptions: Iterable[tuple[RecordingResult, str]]) -> list[str]:
    """Return a line for each distinct description, prefixed by the recordings that have it."""
    sources_by_text: dict[str, list[str]] = {}
    for result, text in descriptions:
        sources_by_text.setdefault(text, []).append(result.source)
    return [f"{format_list(sources)}: {text}" for text, sources in sources_by_text.items()]
