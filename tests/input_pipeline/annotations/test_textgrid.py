import contextlib

import numpy as np
import pytest

from input_pipeline.annotations.textgrid import (
    Interval,
    find_interval_indices,
    read_tiers,
    select_frames,
)
from input_pipeline.errors import InputError
from tests.helpers import write_textgrid
from tests.input_pipeline.helpers import fuzz_text_parser

LONG_FORMAT = """File type = "ooTextFile"
Object class = "TextGrid"

xmin = -0.25
xmax = 1 ! a comment with "a text" and 2 numbers, 3
tiers? <exists>
size = 3
item []:
    item [1]:
        class = "IntervalTier"
        name = "phones"
        xmin = -0.25
        xmax = 1
        intervals: size = 2
        intervals [1]:
            xmin = -0.25
            xmax = 5e-05
            text = "a! ""1""
xmin = 2"
        intervals [2]:
            xmin=5e-05
            xmax=1
            text="i"
    item [2]:
        class = "TextTier"
        name = "marks"
        xmin = 0
        xmax = 1
        points: size = 1
        points [1]:
            time = 0.1
            mark = "x"
"IntervalTier" "notes" 0 1 2
0 0.6 "p"
0.5 1 "q"
"""
LONG_FORMAT_PHONES = [(-0.25, 5e-05, 'a! "1"\nxmin = 2'), (5e-05, 1, "i")]
INTERVALS = [(0, 0.5, "a"), (0.5, 1.25, 'ʃ "x"'), (1.25, 3, "i")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.TextGrid"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_read_tiers_long_format_with_any_newline_gives_intervals_and_points(path, newline):
    path.write_text(LONG_FORMAT, newline=newline)
    tiers = read_tiers(path, ["phones", "marks"])
    assert tiers == {"phones": LONG_FORMAT_PHONES, "marks": [(0.1, 0.1, "x")]}


def test_read_tiers_overlap_in_requested_tier_raises(path):
    path.write_text(LONG_FORMAT)
    with pytest.raises(InputError, match="tier 'notes': 'p' at 0 s overlaps"):
        read_tiers(path, ["notes"])


def test_read_tiers_rounding_overlap_is_clipped_to_next_start(path):
    write_textgrid(path, [(0, 0.3334, "a"), (0.3333, 1, "i")])
    assert read_tiers(path)["phones"] == [(0, 0.3333, "a"), (0.3333, 1, "i")]


def test_read_tiers_chronological_format_with_duplicate_name_gives_both_tiers(path):
    path.write_text(
        '"Praat chronological TextGrid text file"\n0 1 ! Time domain.\n2 ! Number of tiers.\n'
        '"IntervalTier" "phones" 0 1\n"TextTier" "phones" 0 1\n1 0 1\n"a"\n2 0.5\n"x"\n'
    )
    assert read_tiers(path) == {"phones": [(0, 1, "a")], "phones_2": [(0.5, 0.5, "x")]}


def test_read_tiers_more_entries_than_declared_raises(path):
    path.write_text(LONG_FORMAT.replace("intervals: size = 2", "intervals: size = 1"))
    with pytest.raises(InputError, match="line 21 has 5e-05, expected a string"):
        read_tiers(path, ["phones"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_read_tiers_any_encoding_gives_normalized_labels(path, encoding):
    write_textgrid(path, [(0, 1, ""), (1, 2, "a\u0303"), (2, 10, "ʃ")], encoding=encoding)
    assert read_tiers(path, ["Phones"]) == {"Phones": [(1, 2, "\xe3"), (2, 10, "ʃ")]}
    with pytest.raises(InputError, match="its tiers are: phones"):
        read_tiers(path, ["words"])


def test_read_tiers_truncated_file_never_gives_fewer_intervals(path):
    text = write_textgrid(path, INTERVALS, end=3).read_text(encoding="utf-8")
    for length in range(len(text)):
        path.write_text(text[:length], encoding="utf-8")
        with contextlib.suppress(InputError):
            assert read_tiers(path, ["phones"])["phones"] == INTERVALS, text[:length]


def test_read_tiers_truncated_file_reports_last_line(path):
    path.write_text(LONG_FORMAT.removesuffix('0.5 1 "q"\n'))
    with pytest.raises(InputError, match="unexpected end of file at line 34"):
        read_tiers(path)


def test_read_tiers_mutated_file_raises_only_input_error(path):
    fuzz_text_parser(read_tiers, write_textgrid(path, INTERVALS, end=3))


@pytest.mark.parametrize(
    ("labels", "sampling", "expected_indices", "expected_empty_count"),
    [
        ([], "all", [1, 2, 3, 4, 5, 8], 2),
        (["a"], "midpoint", [3], 1),
        (["a"], 2, [2, 4], 1),
        (["x"], "all", [], 0),
    ],
)
def test_select_frames_by_label_and_sampling_gives_indices_and_empty_count(
    labels, sampling, expected_indices, expected_empty_count
):
    intervals = [
        Interval(0, 0.9, "a"),
        Interval(1.05, 1.55, "a"),
        Interval(1.79, 1.79, "p"),
        Interval(5, 6, "t"),
    ]
    frame_indices, empty_count = select_frames(intervals, 1 + np.arange(10) / 10, labels, sampling)
    assert (frame_indices.tolist(), empty_count) == (expected_indices, expected_empty_count)


@pytest.mark.parametrize("seed", range(10))
def test_select_frames_random_intervals_gives_frames_with_requested_label(seed):
    rng = np.random.default_rng(seed)
    times, edges = np.sort(rng.uniform(1, 3, 50)), np.sort(rng.uniform(0, 4, 30))
    intervals = [Interval(*edges[index : index + 2], "ab"[index % 2]) for index in range(29)]
    for sampling in ("all", "midpoint", 3):
        frame_indices, _ = select_frames(intervals, times, ["a"], sampling)
        assert len(frame_indices)
        assert (find_interval_indices(intervals, times[frame_indices], 0.04) % 2 == 0).all()
