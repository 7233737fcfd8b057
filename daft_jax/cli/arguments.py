"""Command-line arguments that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any

type Subparsers = Any  # the return type of `add_subparsers` is private to argparse


def add_command(
    commands: Subparsers, name: str, handler: Callable[[argparse.Namespace], int | None]
) -> argparse.ArgumentParser:
    """Add a subcommand that calls `handler`, whose docstring becomes its help text."""
    parser = commands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
    parser.set_defaults(run=handler)
    return parser


def add_table_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", help="a table that `trace` or `import` wrote")


def add_output_option(parser: argparse.ArgumentParser, metavar: str, help_text: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=help_text)


def add_model_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--model",
        default="bundled:daft-tracker",
        metavar="NAME_OR_RUN",
        help="a bundled model (default: daft-tracker), or a directory that `train` wrote",
    )


def build_tuple_option(element_type: type, metavar: str, separator: str = ",") -> dict[str, Any]:
    """Return the `add_argument` keywords for a tuple that is written like `metavar`, e.g. X,Y."""

    def parse_tuple(text: str) -> tuple[Any, ...]:
        try:
            fields = zip(text.split(separator), metavar.split(separator), strict=True)
            return tuple(element_type(field) for field, _ in fields)
        except ValueError:
            raise argparse.ArgumentTypeError(f"write it as {metavar}, not '{text}'") from None

    return {"type": parse_tuple, "metavar": metavar}


ROI_OPTION: dict[str, Any] = {
    **build_tuple_option(int, "LEFT,TOP,WIDTH,HEIGHT"),
    "help": "use only this region of each image, in pixels",
}


def add_speckle_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--speckle",
        type=float,
        default=0.3,
        help="the standard deviation of the multiplicative noise that encoders are tested with "
        "(default: 0.3)",
    )


def add_timing_options(add_argument: Callable[..., object]) -> None:
    add_argument(
        "--time-offset",
        type=float,
        default=0.0,
        metavar="S",
        help="seconds to add to the time of every frame",
    )
    add_argument(
        "--frame-rate",
        type=float,
        metavar="HZ",
        help="frames per second, for images and arrays, which store no frame rate",
    )


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="NAME_OR_FILE",
        help="a YAML file, or a built-in config such as daft-net, unet, daft-tracker or fine-tune",
    )
    add_override_option(parser)


def add_override_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a config value, as in model.width=16; repeatable",
    )
