"""What goes into `import` comes out of `tokens` and `export`.

Each row is an arc with a unique radius, which identifies the row in every output.
"""

import csv
from typing import NamedTuple

import numpy as np
import polars as pl
import pytest
from scipy.io import savemat

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.importing import import_contours
from daft_jax.analysis.sampling import sample
from daft_jax.analysis.selection import Selection
from daft_jax.output.exports import export
from daft_jax.output.results import load_results
from daft_jax.tracking.settings import TraceSettings
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import TONGUE_LANDMARKS
from tests.studies import MM_PER_PX, ORIGIN, make_arc, make_recording, make_results, to_pixels

LABELS = ["a", "b", '"a', '"e', 'i"', '"', '""o', '"u"', "H*", "a,", "a;b", "1", "ʃ", "-i", "x1 y"]
GAPS_S = [0, 0, 0.0002, 0.001, 0.004, 0.01, 0.05, 0.3]
PIXEL_SETTINGS = TraceSettings(mm_per_px=MM_PER_PX, origin=ORIGIN, frame_rate=100)
AAA_HEADINGS = [
    "Client family name",
    "Time of sample in recording",
    "Date Time of recording",
    "Prompt",
    "Annotation Title",
]


class Row(NamedTuple):
    radius: float
    time_s: float
    label: str


def make_rows(*times_and_labels):
    return [Row(40 + index / 2, *entry) for index, entry in enumerate(times_and_labels)]


def make_random_rows(seed):
    """Return points and evenly spaced runs that may overlap, coincide or have no label."""
    rng, entries, start_s = np.random.default_rng(seed), [], 0.0
    for label in rng.choice([*LABELS, "", ""], 9).tolist():
        start_s += rng.choice(GAPS_S)
        row_count = rng.choice([1, 1, 1, 2, 4])
        entries += [(round(start_s + 0.01 * index, 4), label) for index in range(row_count)]
    rows = make_rows(*entries, (1.0, "a"))
    return [rows[index] for index in rng.permutation(len(rows))] if seed % 3 == 2 else rows


def write_lines(path, lines, delimiter="\t", quoting=None):
    """Write `lines` of cells, unquoted as AAA and GetContours do unless `quoting` is set."""
    with path.open("w", encoding="utf-8", newline="") as file:
        if quoting is None:
            file.writelines(delimiter.join(map(str, cells)) + "\r\n" for cells in lines)
        else:
            csv.writer(file, delimiter=delimiter, quoting=quoting).writerows(lines)
    return path


def format_aaa_fields(row):
    return ["ann", f"{row.time_s:.4f}", "01/02/2020 12:00:00", 'say "ah"', row.label]


def write_aaa(directory, rows, *, has_header=True, **dialect):
    header = [*AAA_HEADINGS, *(f"{axis}{knot} Tongue" for knot in range(42) for axis in "XY")]
    lines = [[*format_aaa_fields(row), *make_arc(row.radius, 42).ravel().round(4)] for row in rows]
    return write_lines(directory / "a.txt", [header] * has_header + lines, **dialect)


def write_aaa_polar(directory, rows):
    header = [*AAA_HEADINGS, 'R mm values of spline "Tongue"', 'Angle values of spline "Tongue"']
    angles = np.radians(np.linspace(50, -50, 42))
    lines = [[*format_aaa_fields(row), *[row.radius] * 42, *angles] for row in rows]
    return write_lines(directory / "a.txt", [header, *lines])


def list_frame_indices(rows):
    return np.unique([row.time_s for row in rows], return_inverse=True)[1].tolist()


def write_getcontours(directory, rows):
    lines = [
        [frame_index + 1, row.time_s, row.label, point_index, *point]
        for frame_index, row in zip(list_frame_indices(rows), rows, strict=True)
        for point_index, point in enumerate(to_pixels(make_arc(row.radius, 20)) + 1, 1)
    ]
    return write_lines(directory / "a.tsv", [["FRAME", "TIME", "NOTE", "POINT", "X", "Y"], *lines])


def write_matlab(directory, rows):
    structs = [
        (frame_index + 1, row.time_s, row.label, to_pixels(make_arc(row.radius, 20)) + 1)
        for frame_index, row in zip(list_frame_indices(rows), rows, strict=True)
    ]
    dtype = [(name, object) for name in ("FRAME", "TIME", "NOTE", "XY")]
    savemat(directory / "a.mat", {"contours": np.array(structs, dtype)})
    return directory / "a.mat"


def write_deeplabcut(directory, rows):
    parts = np.repeat(TONGUE_LANDMARKS, 2)
    header = [["scorer", *["me"] * 22], ["bodyparts", *parts], ["coords", *"xy" * 11]]
    lines = [
        [frame_index, *to_pixels(make_arc(row.radius, 11)).ravel()]
        for frame_index, row in zip(list_frame_indices(rows), rows, strict=True)
    ]
    return write_lines(directory / "a.csv", header + lines, ",")


def write_edgetrak(directory, rows):
    points = to_pixels(make_arc(np.array([row.radius for row in rows]), 30))
    return write_lines(directory / "a.con", points.swapaxes(0, 1).reshape(30, -1))


LABELLED_WRITERS = {
    "aaa": write_aaa,
    "aaa without header": lambda *args: write_aaa(*args, has_header=False),
    "aaa from Excel": lambda *args: write_aaa(*args, delimiter=";", quoting=csv.QUOTE_MINIMAL),
    "aaa from R": lambda *args: write_aaa(*args, quoting=csv.QUOTE_STRINGS),
    "aaa polar": write_aaa_polar,
    "getcontours": write_getcontours,
    "matlab": write_matlab,
}


def import_file(path, table_name="t.csv"):
    settings = None if path.suffix == ".txt" else PIXEL_SETTINGS
    return import_contours(path, path.parent / table_name, settings=settings)


def measure_radii(points_mm):
    return np.linalg.norm(points_mm[:, 50], axis=-1).round(1).tolist()


def sample_rows(results, at="all"):
    samples = sample(Study(results), at=at)
    times = samples.times["time_s"].round(4)
    labels = [token.label for token in samples.tokens]
    assert not any(loss.token.label for loss in samples.losses)
    return sorted(map(Row, measure_radii(samples.points), times, labels, strict=True))


def export_rows(results):
    """Return the rows of the contour table that `export` writes."""
    (path,) = export(results, "contours", results.table.with_name("export.parquet"))
    table = pl.read_parquet(path).filter(point=50)
    radii = np.hypot(table["x_mm"].to_numpy(), table["y_mm"].to_numpy()).astype(float).round(1)
    labels = table["annotation"].fill_null("") if "annotation" in table else [""] * len(table)
    return sorted(map(Row, radii.tolist(), table["time_s"].round(4), labels, strict=True))


@pytest.mark.parametrize(("seed", "layout"), list(enumerate(list(LABELLED_WRITERS) * 3)), ids=str)
def test_import_contours_any_times_labels_and_quotes_keeps_every_row(tmp_path, seed, layout):
    rows = make_random_rows(seed)
    expected_samples = sorted(row for row in rows if row.label)
    results = import_file(LABELLED_WRITERS[layout](tmp_path, rows))
    assert export_rows(results) == sorted(rows)
    assert sample_rows(results) == expected_samples
    assert set(sample_rows(results, "midpoint")) <= set(rows)
    (path,) = export(results, "aaa", tmp_path / "export.txt")
    assert export_rows(import_file(path, "second.csv")) == sorted(rows)


@pytest.mark.parametrize("write_file", [write_deeplabcut, write_edgetrak])
def test_import_contours_without_labels_and_with_repeated_frames_keeps_every_row(
    tmp_path, write_file
):
    rows = make_random_rows(0)
    results = import_file(write_file(tmp_path, rows))
    expected_radii = [row.radius for row in rows]
    assert [row.radius for row in export_rows(results)] == expected_radii
    assert [row.radius for row in sample_rows(results)] == expected_radii


@pytest.mark.parametrize(
    "rows",
    [
        make_rows((0, "onset"), (0, "peak"), (0, "offset")),
        make_rows((1.145, "a"), (1.2585, "b"), (1.271, "c"), (1.3325, "d")),
        make_rows((1, "a"), (1.2, "a"), (1.2, "a")),
        make_rows((1, '"a'), (1.2, '"e'), (1.4, '"i'), (1.6, '"o')),
    ],
    ids=["same time", "close labels", "same label", "stress marks"],
)
def test_import_contours_point_annotations_gives_token_per_row(tmp_path, rows):
    assert sample_rows(import_file(write_aaa(tmp_path, rows)), "midpoint") == rows


def test_import_contours_overlapping_annotations_gives_token_per_annotation(tmp_path):
    word = [(index / 100, "word") for index in range(9)]
    rows = make_rows(*word, (0.033, "peak"), *((index / 100, "a") for index in (4, 5, 6)))
    samples = sample_rows(import_file(write_aaa(tmp_path, rows)), "midpoint")
    assert [row[1:] for row in samples] == [(0.04, "word"), (0.033, "peak"), (0.05, "a")]


def test_import_contours_labels_without_times_gives_token_per_row(tmp_path):
    path = write_aaa(tmp_path, make_rows((0, "a"), (0, "i"), (0, "a")))
    path.write_text(path.read_text().replace("Time of sample in recording", "Other"))
    samples = sample(Study(import_file(path)))
    labels = [token.label for token in samples.tokens]
    radii_and_labels = sorted(zip(measure_radii(samples.points), labels, strict=True))
    assert radii_and_labels == [(40, "a"), (40.5, "i"), (41, "a")]


def test_import_contours_like_with_two_labels_on_one_frame_gives_both_tokens(tmp_path):
    reference = make_results(tmp_path, make_recording("a", [50] * 5))
    rows = [Row(40, 0.01, "a"), Row(41, 0.03, "b"), Row(41, 0.03, "c")]
    results = import_contours(write_aaa(tmp_path, rows), tmp_path / "paired.csv", like=reference)
    assert sample_rows(results, "midpoint") == rows


def test_import_contours_like_with_two_contours_on_one_frame_raises(tmp_path):
    reference = make_results(tmp_path, make_recording("a", [50] * 5))
    path = write_aaa(tmp_path, make_rows((0.01, "a"), (0.011, "b")))
    with pytest.raises(InputError, match=r"frame 1 at 0\.01 s .* more than one contour"):
        import_contours(path, tmp_path / "paired.csv", like=reference)


def test_import_contours_like_with_drifting_clock_gives_frame_per_row(tmp_path):
    reference = make_results(tmp_path, make_recording("a", [50] * 5))
    path = write_aaa(tmp_path, make_rows((0.0051, "a"), (0.0149, "a"), (0.0251, "a")))
    results = import_contours(path, tmp_path / "paired.csv", like=reference)
    assert export_rows(results) == make_rows((0.01, "a"), (0.02, "a"), (0.03, "a"))


def test_load_results_after_textgrid_edit_keeps_imported_annotations(tmp_path):
    path, textgrid_path = write_aaa(tmp_path, make_rows((0.1, "a"))), tmp_path / "a.TextGrid"
    textgrid = '"ooTextFile" "TextGrid" 0 1 <exists> 1 "IntervalTier" "words" 0 1 1 0 1 "{}"'
    textgrid_path.write_text(textgrid.format("old"))
    import_contours(path, tmp_path / "t.csv", settings=TraceSettings(tiers=("words",)))
    textgrid_path.write_text(textgrid.format("new"))
    tiers = load_results(tmp_path / "t.csv").choose(None).tiers
    assert tiers == {"words": [(0, 1, "new")], "annotation": [(0.1, 0.1, "a")]}


def test_import_contours_recording_without_curve_is_reported_as_lost(tmp_path):
    path = write_aaa(tmp_path, make_rows((1, "a")))
    header, line = path.read_text().splitlines()
    empty_line = "\t".join(["bo", "1.0000", "01/02/2020 13:00:00", "", "i", *[""] * 84])
    path.write_text(f"{header}\n{empty_line}\n{line}")
    samples = sample(Study(import_file(path)))
    assert [token.label for token in samples.tokens] == ["a"]
    assert [loss.token.label for loss in samples.losses] == ["i"]


def test_import_contours_real_rows_at_time_zero_gives_token_per_row(real_data, tmp_path):
    path = real_data / "failing/rticulate-it05-head.tsv"
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    tokens = Selection().select_tokens(import_contours(path, tmp_path / "t.csv"))
    actual = [(token.result.columns["date"], token.label) for token in tokens]
    assert actual == [(cells[2], cells[4]) for cells in lines]
