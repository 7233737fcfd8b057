"""Time points: where in a token its contour is sampled."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from input_pipeline.errors import InputError

OFFSET_PATTERN = re.compile(r"(start|end)(?:([-+][\d.]+)(ms|s))?")
MAX_TIME_POINTS = 1000

type TimePointSpec = str | float | Sequence[str | float]


class TimePoint(NamedTuple):
    """A fraction of a token plus an offset, or one of the rules "constriction", "all", "mean"."""

    name: str
    fraction: float = np.nan  # NaN for a rule
    offset_s: float = 0.0


def parse_time_points(spec: TimePointSpec) -> list[TimePoint]:
    """Parse the forms listed in docs/tokens.md. An integer N means N evenly spaced points."""
    time_points = []
    for entry in [spec] if isinstance(spec, str | int | float) else spec:
        text = str(entry).replace(" ", "").casefold()
        try:
            if text in ("constriction", "all", "mean"):
                time_points.append(TimePoint(text))
            elif match := OFFSET_PATTERN.fullmatch(text):
                offset_s = float(match[2] or 0) / (1000 if match[3] == "ms" else 1)
                time_points.append(TimePoint(text, float(match[1] == "end"), offset_s))
            elif text.isdecimal() and 1 <= (point_count := int(text)) <= MAX_TIME_POINTS:
                fractions = ((np.arange(point_count) + 0.5) / point_count).tolist()
                time_points += [TimePoint(f"{fraction:.4g}", fraction) for fraction in fractions]
            else:
                fraction = float(text.replace("midpoint", "0.5").replace("%", "e-2"))
                if not 0 <= fraction <= 1:
                    raise ValueError
                time_points.append(TimePoint(f"{fraction:.4g}", fraction))
        except ValueError:
            raise InputError(
                f"`at` is '{entry}'; expected midpoint, a fraction such as 0.25, a number of "
                "points such as 5, start+20ms, end-10ms, constriction, mean or all"
            ) from None
    return list(dict.fromkeys(time_points))
