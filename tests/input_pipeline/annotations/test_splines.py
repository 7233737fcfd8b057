import numpy as np
import pytest

from input_pipeline.annotations.splines import read_splines
from input_pipeline.errors import InputError
from input_pipeline.geometry.curves import TONGUE_LANDMARKS


def write_deeplabcut(directory, parts_by_individual):
    """Write one frame in which the nth body part is at (n, n). The individual "" is omitted."""
    keys = [(name, part) for name, parts in parts_by_individual.items() for part in parts]
    individuals, parts = np.repeat(keys, 2, axis=0).T
    lines = [
        ["scorer", *["me"] * len(parts)],
        *([["individuals", *individuals]] if any(individuals) else []),
        ["bodyparts", *parts],
        ["coords", *"xy" * len(keys)],
        ["0", *np.repeat(range(len(keys)), 2).astype(str)],
    ]
    (directory / "a.csv").write_text("\n".join(map(",".join, lines)))
    return directory / "a.csv"


def write_aaa(directory, knot_counts, prompts=("a",)):
    """Write a row for each prompt, in which the nth knot is at (n + 1, n + 1)."""
    headings = [
        f"{axis}{knot} {name}"
        for name, knot_count in knot_counts.items()
        for knot in range(knot_count)
        for axis in "XY"
    ]
    cells = [str(1 + index // 2) for index in range(len(headings))]
    lines = [["Prompt", *headings], *([prompt, *cells] for prompt in prompts)]
    (directory / "a.txt").write_text("\n".join(map("\t".join, lines)), encoding="utf-8")
    return directory / "a.txt"


def read_x(path, *name_filters):
    (splines,) = read_splines(path, name_filters or ["tongue"])
    return splines.knots[0, :, 0].tolist()


def test_read_splines_two_individuals_requires_choice(tmp_path):
    path = write_deeplabcut(tmp_path, dict.fromkeys(["subject1", "subject2"], TONGUE_LANDMARKS))
    with pytest.raises(InputError, match="one of: subject1, subject2"):
        read_x(path)
    assert read_x(path, "subject2") == list(range(11, 22))


@pytest.mark.parametrize(
    "parts_by_individual",
    [
        {"tongue": ["point1", "point2", "point3"], "single": ["marker"]},
        {"": ["point1", "point2", "point3", "probe"]},
        {"": ["root", "dorsum", "tip", "hyoid"]},
    ],
)
def test_read_splines_body_part_off_tongue_is_not_knot(tmp_path, parts_by_individual):
    assert read_x(write_deeplabcut(tmp_path, parts_by_individual)) == [0, 1, 2]


def test_read_splines_unknown_body_part_requires_choice(tmp_path):
    path = write_deeplabcut(tmp_path, {"": ["point1", "point2", "point3", "marker"]})
    with pytest.raises(InputError, match="may not all be on the tongue"):
        read_x(path)
    assert read_x(path, "point") == [0, 1, 2]
    assert read_x(path, "point,marker") == [0, 1, 2, 3]


def test_read_splines_unique_hyoid_is_landmark(tmp_path):
    path = write_deeplabcut(tmp_path, {"subject": TONGUE_LANDMARKS, "single": ["hyoid"]})
    assert read_splines(path)[0].landmarks[0, :12, 0].tolist() == list(range(12))


@pytest.mark.parametrize(
    "names",
    [("DLC_Tongue", "DLC_HyoidMandible"), ("Dlc Tongue", "Dlc Hyoid Mandible")],
)
def test_read_splines_any_spelling_of_heading_keeps_landmarks(tmp_path, names):
    (splines,) = read_splines(write_aaa(tmp_path, dict(zip(names, (11, 2), strict=True))))
    assert splines.landmarks[0, :13, 0].tolist() == list(range(1, 14))


def test_read_splines_several_tongue_splines_prefers_plain_name_or_raises(tmp_path):
    assert read_x(write_aaa(tmp_path, {"Min Tongue": 2, "Tongue": 2})) == [3, 4]
    with pytest.raises(InputError, match="one of: tongue1, tongue2"):
        read_x(write_aaa(tmp_path, {"Tongue1": 2, "Tongue2": 2}))


def test_read_splines_no_break_space_in_prompt_keeps_one_recording(tmp_path):
    (splines,) = read_splines(write_aaa(tmp_path, {"Tongue": 2}, ["say a", "say\xa0a\xa0"]))
    assert (len(splines.knots), splines.metadata) == (2, {"prompt": "say a"})
