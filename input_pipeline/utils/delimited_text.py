"""Reading of delimited text, in the dialects that spreadsheets save."""

import csv
import io
import math
import re
from collections.abc import Collection
from pathlib import Path

from input_pipeline.errors import InputError, wrap_decode_errors

MAX_TEXT_BYTES = 2**28
MISSING_VALUE_TOKENS = {"", "na", "n/a", "#n/a", "nan"}

type Rows = list[tuple[int, list[str]]]  # (line number, cells)


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    with wrap_decode_errors(path, "cannot be read"):
        if (byte_count := path.stat().st_size) > MAX_TEXT_BYTES:
            raise InputError(
                f"{path}: too large for a text file: {byte_count >> 20} MB, "
                f"expected at most {MAX_TEXT_BYTES >> 20} MB"
            )
        try:
            return path.read_text(encoding=encoding)
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not UTF-8 text; save it again as UTF-8") from error


def is_quoted_text(text: str, delimiter: str) -> bool:
    """Return whether the quotes in `text` delimit cells, instead of being part of their values.

    AAA, GetContours and people write labels unquoted, and SAMPA's stress mark is a quote. So every
    cell that starts with a quote must be valid CSV. Those programs separate cells with tabs, and
    there one cell must also need its quotes, unless a line starts with one as when all are quoted.
    """
    if '"' not in text:
        return False
    is_tab_separated, boundary = delimiter == "\t", rf"[^{delimiter}\n]"
    character = '[^"\t]' if is_tab_separated else '[^"]'
    pattern = rf'(?<!{boundary}) *"(?:((?:{character}|"")*+)" *(?!{boundary}))?'
    has_evidence = not is_tab_separated
    for match in re.finditer(pattern, text):
        if match[1] is None:
            return False
        starts_line = not match.start() or text[match.start() - 1] == "\n"
        has_evidence = has_evidence or starts_line or bool(re.search('[",;\n]', match[1]))
    return has_evidence


def split_rows(text: str, delimiter: str, path: Path) -> Rows:
    """Split `text` into its non-empty rows of stripped cells. `path` is used in error messages."""
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if is_quoted_text(text, delimiter) else csv.QUOTE_NONE,
    )
    try:
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from error
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def read_rows(path: Path, headings: Collection[str], *, keep_leading_columns: bool = False) -> Rows:
    """Read the non-empty rows of a table, starting with its header.

    Args:
        path: The file. Its delimiter is the first of comma, semicolon and tab that gives a header.
        headings: Case-folded column names. The header is the first row that contains them all.
        keep_leading_columns: Keep the columns to the left of all `headings`, instead of dropping
            them.
    """
    text = read_text(path)
    # A single-column header matches with any delimiter, so it is tried last.
    for min_column_count, delimiter in [(2, ","), (2, ";"), (2, "\t"), (1, ",")]:
        rows = split_rows(text, delimiter, path)
        for row_index, (_, cells) in enumerate(rows):
            names = [cell.casefold() for cell in cells]
            if sum(map(bool, names)) >= min_column_count and set(headings) <= set(names):
                start = 0 if keep_leading_columns else min(map(names.index, headings))
                return [(line_number, cells[start:]) for line_number, cells in rows[row_index:]]
    raise InputError(f"{path}: no header row; expected one with {', '.join(map(repr, headings))}")


def parse_number(cell: str, location: str) -> float:
    """Parse a finite number with a decimal point or comma, or return NaN for a missing value.

    `location` is the prefix of the error message, such as the file and line.
    """
    if cell.casefold() in MISSING_VALUE_TOKENS:
        return math.nan
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        value = math.inf
    if math.isinf(value):
        raise InputError(f"{location}: '{cell}' is not a number")
    return value
