"""Log output for the command line, with the library's argument names replaced by flags."""

import argparse
import logging
import re
from collections.abc import Iterator
from typing import TextIO

# Matches `name` or `name=value`, the convention that input_pipeline.errors describes.
ARGUMENT_PATTERN = re.compile(r"`(\w+)(?:=([^`]*))?`")
# The flags of the arguments whose names differ from their option's `dest`.
FLAG_OVERRIDES = {"overrides": "--set", "test_data": "--test"}


def iter_flags(parser: argparse.ArgumentParser) -> Iterator[tuple[str, str]]:
    """Yield the `dest` and flag of every command's options, as messages may refer to any."""
    for action in parser._actions:
        if action.option_strings:
            yield action.dest, action.option_strings[-1]
        elif isinstance(action.choices, dict):
            for subparser in action.choices.values():
                yield from iter_flags(subparser)


class MessageHandler(logging.StreamHandler[TextIO]):
    """Writes to standard error, after clearing any progress bar from the line."""

    def emit(self, record: logging.LogRecord) -> None:
        from daft_jax.utils.streams import ProgressBar

        ProgressBar.clear_all()
        super().emit(record)


class FlagFormatter(logging.Formatter):
    """Formats `mm_per_px` as --mm-per-px, and `roi=(0, 0, 8, 8)` as --roi 0,0,8,8."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        super().__init__()
        self._flags = dict(iter_flags(parser)) | FLAG_OVERRIDES

    def format(self, record: logging.LogRecord) -> str:
        return self.translate_arguments(super().format(record))

    def translate_arguments(self, message: str) -> str:
        return ARGUMENT_PATTERN.sub(self._format_flag, message)

    def _format_flag(self, match: re.Match[str]) -> str:
        name, python_value = match.groups()
        if name not in self._flags:
            return match[0]
        flag_value = (python_value or "").strip("()'\"").replace(", ", ",")
        return f"{self._flags[name]} {flag_value}".rstrip()
