"""The `demo` and `trace` commands."""

import sys
import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from daft_jax.cli.arguments import (
    ROI_OPTION,
    Subparsers,
    add_command,
    add_model_option,
    add_output_option,
    add_timing_options,
    build_tuple_option,
)
from daft_jax.cli.printing import format_frame_count
from daft_jax.runtime import configure_jax
from input_pipeline.errors import InputError

if TYPE_CHECKING:
    from daft_jax.results.record import RecordingResult


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "demo", run_demo)
    add_output_option(parser, "DIR", "the directory for the clip, its table and an image")
    add_trace_arguments(add_command(commands, "trace", run_trace))


def add_trace_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="videos, .ult, DICOM or .npy files, images, directories, or patterns such as *.avi",
    )
    parser.add_argument(
        "--manifest",
        metavar="STUDY.csv",
        help="a table that lists the recordings, instead of INPUT",
    )
    add_output_option(parser, "OUT.csv", "the contour table, as .csv or .parquet")
    add_model_option(parser)
    parser.add_argument(
        "--discard-tuning",
        action="store_true",
        help="use --model even if the table was fine-tuned in the review app",
    )
    parser.add_argument("--landmarks", action="store_true", help="also write OUT.landmarks.csv")
    parser.add_argument(
        "--smooth",
        dest="smooth_ms",
        action="store_const",
        const=15.0,
        help="smooth the contours over time, without lag; the same as --smooth-ms 15",
    )
    parser.add_argument(
        "--smooth-ms",
        type=float,
        metavar="MS",
        help="smooth with a Gaussian of this standard deviation",
    )
    parser.add_argument(
        "--shard",
        **build_tuple_option(int, "I/N", "/"),
        help="divide the recordings into N shards and trace only shard I, counting from 1",
    )

    group = parser.add_argument_group("position of the tongue (detected by default)")
    group.add_argument("--roi", **ROI_OPTION)
    group.add_argument(
        "--tip",
        choices=["left", "right"],
        type=str.lower,
        help="the side of the image that the tongue tip is on",
    )

    group = parser.add_argument_group("scale and timing")
    group.add_argument("--mm-per-px", type=float, metavar="MM", help="the height of one pixel")
    group.add_argument(
        "--origin",
        **build_tuple_option(float, "X,Y"),
        help="the probe's origin (the apex of the fan), in pixels",
    )
    group.add_argument(
        "--depth-mm", type=float, metavar="MM", help="the depth setting that the scanner displays"
    )
    add_timing_options(group.add_argument)

    group = parser.add_argument_group("Praat TextGrids")
    group.add_argument(
        "--tier",
        dest="tiers",
        action="append",
        default=[],
        metavar="NAME",
        help="label the frames from this tier; repeatable; --label and --at use the first tier",
    )
    group.add_argument(
        "--label",
        dest="labels",
        action="append",
        default=[],
        metavar="TEXT",
        help="trace only the intervals with this label; repeatable",
    )
    group.add_argument(
        "--at",
        metavar="all|midpoint|N",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="in each labelled interval, trace all frames, the middle frame, or N evenly spaced "
        "frames",
    )
    group.add_argument(
        "--textgrid",
        metavar="FILE",
        help="the TextGrid to read (default: NAME.TextGrid next to the recording)",
    )


def run_demo(options: Namespace) -> None:
    """Create a synthetic clip and trace it."""
    configure_jax()
    from daft_jax.demo import CLIP_FILE, CONTACT_SHEET_FILE, TABLE_FILE, write_demo

    result = write_demo(options.output).record.recordings[0]
    print(f"Made {CLIP_FILE}, a synthetic clip: not a real tongue, and no measure of accuracy.")
    print(
        f"Traced its {result.frame_count} frames to {TABLE_FILE} and {CONTACT_SHEET_FILE}, "
        f"in {options.output}."
    )


def run_trace(options: Namespace) -> int:
    """Trace the tongue in recordings, and write a table of contours."""
    from daft_jax.corpus.tracing import trace, trace_study
    from daft_jax.tracking.settings import TraceSettings

    start_time = time.perf_counter()
    settings = {name: getattr(options, name) for name in TraceSettings.__struct_fields__}
    if bool(options.inputs) == bool(options.manifest):
        raise InputError("name the recordings, or give --manifest, but not both")
    results = (trace_study if options.manifest else trace)(
        options.manifest or options.inputs,
        options.output,
        options.model,
        TraceSettings(**settings),
        landmarks=options.landmarks,
        shard=options.shard,
        discard_tuning=options.discard_tuning,
    )
    record = results.record
    lines = [format_result_summary(result) for result in record.recordings]
    frame_count = sum(result.frame_count for result in record.recordings)
    declined_count = sum(result.declined_count for result in record.recordings)
    elapsed_s = time.perf_counter() - start_time
    lines.append(
        f"wrote {results.table}: {format_frame_count(frame_count)}, "
        f"{declined_count} with no tongue, in {elapsed_s:.1f} s"
    )
    if record.failed:
        lines.append(
            f"error: these inputs failed, for the reasons above: {', '.join(record.failed)}"
        )
    print(*lines, sep="\n", file=sys.stderr)
    return 1 if record.failed else 0


def format_result_summary(result: RecordingResult) -> str:
    clauses = [format_frame_count(result.frame_count), f"{result.declined_count} with no tongue"]
    if result.tip and result.declined_count < result.frame_count:
        clauses.append(f"tip on the {result.tip}")
    if 0 < result.declined_count == result.frame_count:
        clauses.append("so check any --tip or --roi, and that the image is midsagittal")
    if "depth_mm" in result.notes:
        clauses.append(f"{result.notes['depth_mm']:g} mm deep")
    if result.empty_interval_count:
        clauses.append(f"{result.empty_interval_count} selected intervals have no frame")
    return f"{result.source}: {', '.join(clauses)}"
