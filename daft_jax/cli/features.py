"""The commands that extract and evaluate silent-speech features."""

from argparse import Namespace

from daft_jax.cli.arguments import (
    ROI_OPTION,
    Subparsers,
    add_command,
    add_output_option,
    add_speckle_option,
    add_timing_options,
)
from daft_jax.cli.printing import print_table

MODEL_HELP = "dcae, dcae-60, dct, dct-60, landmarks, or a directory that `train` wrote"
DEFAULT_MODELS = ("dct", "dcae", "dct-60", "dcae-60", "landmarks")


def add_commands(commands: Subparsers) -> None:
    parser = add_command(commands, "features", run_features)
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="recordings, as for `trace`")
    parser.add_argument(
        "--model",
        default="bundled:dcae",
        metavar="NAME_OR_RUN",
        help=f"{MODEL_HELP} (default: dcae)",
    )
    add_output_option(
        parser, "FILE", "the features, as .npy (one recording only), .parquet or Kaldi's .ark"
    )
    parser.add_argument("--roi", **ROI_OPTION)
    parser.add_argument(
        "--normalise",
        action="store_true",
        help="scale each recording's features to mean 0 and standard deviation 1",
    )
    parser.add_argument(
        "--deltas", action="store_true", help="append the first and second time derivatives"
    )
    parser.add_argument(
        "--denoised", metavar="FILE", help="also write the reconstructed frames, as .npy or .mp4"
    )
    add_timing_options(parser.add_argument)

    parser = add_command(commands, "recognise", run_recognise)
    parser.add_argument(
        "table",
        metavar="LABELS.csv",
        help="a table of clips, with the columns file, label and repetition",
    )
    parser.add_argument(
        "--model",
        action="append",
        metavar="NAME_OR_RUN",
        help=f"{MODEL_HELP}; repeatable (default: all five built-in models)",
    )
    parser.add_argument("--roi", **ROI_OPTION)
    add_speckle_option(parser)
    parser.add_argument("-o", "--output", metavar="CLIPS.csv", help="write each clip's result")


def run_features(options: Namespace) -> int:
    """Write a feature vector for each frame."""
    from daft_jax.features.writing import write_features

    settings = {
        name: getattr(options, name)
        for name in ("roi", "normalise", "deltas", "denoised", "frame_rate", "time_offset")
    }
    return int(bool(write_features(options.inputs, options.output, options.model, **settings)))


def run_recognise(options: Namespace) -> None:
    """Measure how accurately each model's features classify labelled clips."""
    from daft_jax.features.recognition import error_rates, recognise
    from daft_jax.results.table_io import reserve_scores_table, write_scores

    output = options.output and reserve_scores_table(options.output, "recognise", [options.table])
    predictions = recognise(
        options.table, options.model or DEFAULT_MODELS, options.speckle, options.roi
    )
    if output:
        write_scores(predictions, output)
    print_table(error_rates(predictions))
