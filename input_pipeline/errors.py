"""The exception for invalid input, and helpers that raise it."""

from collections.abc import Iterator
from contextlib import contextmanager

MAX_LISTED_ERRORS = 50


class InputError(ValueError):
    """A file, setting or argument is invalid. The message names it and gives the reason.

    Error and log messages write an argument in backticks, as in `mm_per_px` or `split="all"`.
    The command line replaces it with the flag of the same name.
    """


def escape_invalid_utf8(text: object) -> str:
    """Return `str(text)` with a backslash escape for each file name byte that is not UTF-8."""
    return str(text).encode(errors="surrogateescape").decode(errors="backslashreplace")


@contextmanager
def wrap_decode_errors(source: object, description: str) -> Iterator[None]:
    """Re-raise exceptions as an `InputError` that reads `source: description (reason)`.

    Decoders raise exceptions of any type on corrupt files, so only `InputError` and `MemoryError`
    propagate unchanged.
    """
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{source}: {description} ({reason})") from error


def raise_combined_error(messages: list[str], summary: str) -> None:
    """Raise one `InputError` that lists `messages`, unless there are none.

    Several messages are headed by their count and `summary`, as in "3 rows are invalid".
    """
    if len(messages) == 1:
        raise InputError(messages[0])
    if messages:
        lines = [f"{len(messages)} {summary}:", *messages[:MAX_LISTED_ERRORS]]
        if len(messages) > MAX_LISTED_ERRORS:
            lines.append(f"and {len(messages) - MAX_LISTED_ERRORS} more")
        raise InputError("\n  ".join(lines))


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Re-raise `ModuleNotFoundError` as an `InputError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed: install daft-jax with its {extra} extra"
        ) from error
