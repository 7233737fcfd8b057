"""Normalization of the values in a manifest's columns."""

import collections
import re
from collections.abc import Collection, Sequence

# A comma before exactly three digits is excluded, because it may be a thousands separator.
DECIMAL_INTEGER = re.compile(r"([-+]?\d+)(?:\.0+|,00?)")


def unify_integer_spellings(
    rows: Sequence[dict[str, str]], exempt_names: Collection[str] = ()
) -> None:
    """Replace `1.0` by `1`, in place, in each column that spells that integer in several ways."""
    spellings = collections.defaultdict(set)
    cells = [(row, name, text) for row in rows for name, text in row.items()]
    for _, name, text in cells:
        spellings[name, strip_zero_decimals(text)].add(text)
    for row, name, text in cells:
        if name not in exempt_names and len(spellings[name, strip_zero_decimals(text)]) > 1:
            row[name] = strip_zero_decimals(text)


def strip_zero_decimals(text: str) -> str:
    return match[1] if (match := DECIMAL_INTEGER.fullmatch(text)) else text
