import io
import logging

import pytest

from daft_jax.cli import build_parser
from daft_jax.cli.messages import FlagFormatter, MessageHandler
from daft_jax.utils.streams import ProgressBar


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("give `mm_per_px`", "give --mm-per-px"),
        ("`tiers` needs `smooth_ms`", "--tier needs --smooth-ms"),
        ('try `split="all"`', "try --split all"),
        ("with `roi=(0, 4, 8, 8)`", "with --roi 0,4,8,8"),
        ("`overrides='data.size=[8, 8]'`", "--set data.size=[8,8]"),
        ("a directory that `train` wrote", "a directory that `train` wrote"),
    ],
)
def test_flag_formatter_with_backticked_argument_substitutes_flag(message, expected):
    assert FlagFormatter(build_parser()).translate_arguments(message) == expected


def test_message_handler_with_active_progress_bar_clears_line_first():
    with ProgressBar(total=2, file=(terminal := io.StringIO())):
        MessageHandler(terminal).handle(logging.makeLogRecord({"msg": "a warning"}))
        *_, bar, padding, message = terminal.getvalue().split("\r")
    assert (padding, message) == (" " * len(bar), "a warning\n")


def test_main_with_library_input_error_names_flag(cli):
    assert "error: --mm-per-px must be" in cli("evaluate", "--data", ".", "--mm-per-px", -1)[2]
