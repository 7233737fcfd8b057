"""Reading of Praat TextGrids, and the mapping between their intervals and frames."""

import codecs
import collections
import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from input_pipeline.errors import InputError, wrap_decode_errors
from input_pipeline.utils.delimited_text import read_text

# Praat reads only quoted strings and numbers, so one tokenizer serves its long and short formats.
TOKEN_PATTERN = re.compile(
    r"""
    "(?P<string>(?:[^"]|"")*+)"
    | (?P<number>[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?)\S*
    | !.* | \[[\d ]*\] | [^\s=]+  # ignored: a comment, an index, or any other word
    """,
    re.VERBOSE,
)
TIMES_PER_ENTRY = {"IntervalTier": 2, "TextTier": 1}
MAX_OVERLAP_S = 1e-3  # aligners that round their times produce overlaps up to this long


class Interval(NamedTuple):
    """A labelled time interval in seconds. A point of a point tier has `start == end`."""

    start: float
    end: float
    label: str


type Tiers = dict[str, list[Interval]]
type FrameSampling = Literal["all", "midpoint"] | int  # an int is a frame count per interval


def normalize_label(label: str) -> str:
    """Return `label` stripped and in NFC, as IPA diacritics have several Unicode encodings."""
    return unicodedata.normalize("NFC", label.strip())


def normalize_text(cell: str) -> str:
    """Return a table's cell as a normalised label, with a space for each no-break space."""
    return normalize_label(re.sub("[\xa0\u2007\u202f]", " ", cell))


class TokenReader:
    """A sequential reader of the strings and numbers in a Praat text file."""

    def __init__(self, content: str) -> None:
        self._content = content
        self.remaining = collections.deque(
            match for match in TOKEN_PATTERN.finditer(content) if match.lastgroup
        )

    def get_line_number(self, offset: int) -> int:
        return self._content.count("\n", 0, offset) + 1

    def read_token(self, token_type: Literal["string", "number"]) -> str:
        if not self.remaining:
            line_number = self.get_line_number(len(self._content.rstrip()))
            raise ValueError(f"unexpected end of file at line {line_number}")
        token = self.remaining.popleft()
        if token.lastgroup != token_type:
            line_number = self.get_line_number(token.start())
            raise ValueError(f"line {line_number} has {token[0][:40]}, expected a {token_type}")
        return token[token_type]

    def read_string(self) -> str:
        return self.read_token("string").replace('""', '"')

    def read_float(self) -> float:
        text = self.read_token("number")
        if math.isinf(value := float(text.replace(",", "."))):
            raise ValueError(f"the number {text[:40]} is too large")
        return value

    def read_tier_header(self) -> tuple[str, int]:
        """Return the tier's name, and the number of times in each of its entries."""
        tier_class, name = self.read_string(), self.read_string()
        _start, _end = self.read_float(), self.read_float()
        if tier_class not in TIMES_PER_ENTRY:
            raise ValueError(
                f"a tier has the class '{tier_class[:40]}', expected {' or '.join(TIMES_PER_ENTRY)}"
            )
        return normalize_label(name), TIMES_PER_ENTRY[tier_class]

    def read_entry(self, time_count: int) -> Interval:
        times = [self.read_float() for _ in range(time_count)]
        return Interval(times[0], times[-1], normalize_label(self.read_string()))


def parse_textgrid(content: str) -> list[tuple[str, list[Interval]]]:
    """Return each tier's name and entries, from the long, short or chronological text format."""
    reader = TokenReader(content)
    is_chronological = "chronological" in reader.read_string()
    if not is_chronological and (object_class := reader.read_string()) != "TextGrid":
        raise ValueError(f"the object class is '{object_class[:40]}', expected 'TextGrid'")
    _start, _end, tier_count = reader.read_float(), reader.read_float(), int(reader.read_float())
    tiers = []
    if is_chronological:
        headers = {index + 1.0: reader.read_tier_header() for index in range(tier_count)}
        entries: dict[float, list[Interval]] = {tier_id: [] for tier_id in headers}
        while reader.remaining:
            if (tier_id := reader.read_float()) not in headers:
                raise ValueError(f"an entry is in tier {tier_id:g}, expected 1 to {tier_count}")
            entries[tier_id].append(reader.read_entry(headers[tier_id][1]))
        return [(name, entries[tier_id]) for tier_id, (name, _) in headers.items()]
    for _ in range(tier_count):
        name, time_count = reader.read_tier_header()
        entry_count = int(reader.read_float())
        tiers.append((name, [reader.read_entry(time_count) for _ in range(entry_count)]))
    if reader.remaining:
        line_number = reader.get_line_number(reader.remaining[0].start())
        raise ValueError(f"line {line_number} is beyond the declared number of tiers and entries")
    return tiers


def read_tiers(path: Path, names: Sequence[str] | None = None) -> Tiers:
    """Read the labelled intervals of the tiers in `names`, or of all tiers.

    Names are case-insensitive. The second tier with the same name is called `NAME_2`.
    """
    with wrap_decode_errors(path, "not a TextGrid in one of Praat's text formats"):
        with path.open("rb") as file:  # Praat writes UTF-16 if any label is not ASCII
            is_utf16 = file.read(2) in (codecs.BOM_UTF16_BE, codecs.BOM_UTF16_LE)
        parsed_tiers = parse_textgrid(read_text(path, "utf-16" if is_utf16 else "utf-8-sig"))
    all_tiers: Tiers = {}
    name_counts = collections.Counter[str]()
    for name, entries in parsed_tiers:
        name_counts[name] += 1
        all_tiers[name if name_counts[name] == 1 else f"{name}_{name_counts[name]}"] = entries
    tiers = {}
    for name in all_tiers if names is None else names:
        matches = [key for key in all_tiers if key.casefold() == normalize_label(name).casefold()]
        if not matches:
            raise InputError(f"{path}: no tier '{name}'; its tiers are: {', '.join(all_tiers)}")
        entries = all_tiers[name if name in matches else matches[0]]
        tiers[name] = normalize_intervals(entries, f"{path}, tier '{name}'")
    return tiers


def normalize_intervals(entries: list[Interval], location: str) -> list[Interval]:
    """Return the labelled entries, sorted and disjoint so that no frame has two labels."""
    intervals = sorted(entry for entry in entries if entry.label)
    for index, (start, end, label) in enumerate(intervals):
        next_start = intervals[index + 1].start if index + 1 < len(intervals) else math.inf
        if end < start:
            raise InputError(
                f"{location}: '{label}' at {start:g} s ends at {end:g} s, before it starts"
            )
        if end > next_start + MAX_OVERLAP_S:
            raise InputError(
                f"{location}: '{label}' at {start:g} s overlaps the next interval: it ends at "
                f"{end:g} s, and the next starts at {next_start:g} s"
            )
        intervals[index] = Interval(start, min(end, next_start), label)
    return intervals


def find_nearest_frames(times: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the index of the frame nearest to each target time, or -1 outside the recording."""
    half_step = np.median(np.diff(times)) / 2 if len(times) > 1 else 0
    is_in_range = (targets >= times[0] - half_step) & (targets <= times[-1] + half_step)
    return np.where(is_in_range, np.searchsorted((times[1:] + times[:-1]) / 2, targets), -1)


def find_interval_frames(
    interval: Interval, times: np.ndarray, sampling: FrameSampling
) -> np.ndarray:
    """Return the indices of all frames in `interval`, or of one per equal subinterval.

    Each sampled frame is the one nearest to the centre of its subinterval. Frames outside the
    interval are never returned, as they show another speech sound.
    """
    if interval.start == interval.end:
        nearest_indices = find_nearest_frames(times, np.array([interval.start]))
        return nearest_indices[nearest_indices >= 0]
    start_index, stop_index = np.searchsorted(times, [interval.start, interval.end])
    if sampling == "all" or start_index == stop_index:
        return np.arange(start_index, stop_index)
    sample_count = 1 if sampling == "midpoint" else sampling
    fractions = (np.arange(sample_count) + 0.5) / sample_count
    targets = interval.start + fractions * (interval.end - interval.start)
    nearest_indices = find_nearest_frames(times, targets)
    return np.unique(nearest_indices[nearest_indices >= 0].clip(start_index, stop_index - 1))


def select_frames(
    intervals: Sequence[Interval], times: np.ndarray, labels: Sequence[str], sampling: FrameSampling
) -> tuple[np.ndarray, int]:
    """Select frames from the intervals with one of `labels`, or from all if `labels` is empty.

    Returns:
        The sorted frame indices, and the number of matching intervals that contain no frame.
    """
    label_set = set(map(normalize_label, labels))
    indices_by_interval = [
        find_interval_frames(interval, times, sampling)
        for interval in intervals
        if not label_set or interval.label in label_set
    ]
    empty_count = sum(not len(indices) for indices in indices_by_interval)
    return np.unique(np.concatenate([np.arange(0), *indices_by_interval])), empty_count


def find_interval_indices(
    intervals: Sequence[Interval], times: np.ndarray, frame_step_s: float
) -> np.ndarray:
    """Return the index of the interval that contains each time, or -1.

    A point contains the times within half of `frame_step_s`. Where intervals overlap, as imported
    annotations can, the last to start is returned or, after its end, the last to end.
    """
    bounds = np.array([interval[:2] for interval in intervals], float).reshape(-1, 2)
    bounds[bounds[:, 0] == bounds[:, 1]] += (-frame_step_s / 2, frame_step_s / 2 + 1e-9)
    indices = np.searchsorted(bounds[:, 0], times, side="right") - 1
    ends = np.r_[bounds[:, 1], -np.inf]
    is_last_to_end = ends == np.maximum.accumulate(ends)
    enclosing_indices = np.maximum.accumulate(np.arange(len(ends)) * is_last_to_end)
    indices = np.where((indices < 0) | (times < ends[indices]), indices, enclosing_indices[indices])
    return np.where(times < ends[indices], indices, -1)
