import itertools
import shutil

import cv2
import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.training.data import read_data_items
from input_pipeline.annotations.labels import read_labelled_frames, read_landmark_table
from input_pipeline.datasets.splits import split_frames
from input_pipeline.errors import InputError
from input_pipeline.settings import DataConfig
from tests.helpers import write_image, write_nifti
from tests.input_pipeline.helpers import fuzz_text_parser


@pytest.fixture
def table(labels, tmp_path):
    """The DeepLabCut CSV file in a writable copy of one recording's labels."""
    shutil.copytree(labels / "labeled-data/speaker0", tmp_path / "speaker0")
    return tmp_path / "speaker0/CollectedData_synthetic.csv"


def read_all_landmarks(directory):
    return np.array([frame.landmarks for frame in read_labelled_frames(directory)])


def read_cells(table):
    return np.array([line.split(",") for line in table.read_text().splitlines()])


def split_index_column(text):
    """Convert to DeepLabCut's newer layout, with a column for each component of an image path."""
    for heading in ("scorer", "bodyparts", "coords"):
        text = text.replace(heading, heading + ",,")
    return text.replace("/", ",")


CSV_VARIANTS = {
    "backslashes": lambda text: text.replace("/", "\\"),
    "three index columns": split_index_column,
    "individuals": lambda text: text.replace(
        "bodyparts", "individuals" + ",subject1" * 28 + "\nbodyparts"
    ),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ",").replace(",png", ".png"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte order mark and title": lambda text: "\ufeffMy labels\n\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n,,,\n\n"),
    "upper case": str.upper,
    "spaces": lambda text: text.replace(",", " , "),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_read_labelled_frames_csv_variant_gives_same_landmarks(table, variant):
    expected = read_all_landmarks(table.parent)
    table.write_text(CSV_VARIANTS[variant](table.read_text()), encoding="utf-8")
    np.testing.assert_array_equal(read_all_landmarks(table.parent), expected)


@pytest.mark.parametrize("seed", range(5))
def test_read_labelled_frames_shuffled_columns_and_empty_cell_are_read_by_name(table, seed):
    rng, expected = np.random.default_rng(seed), read_all_landmarks(table.parent)
    cells = read_cells(table)
    cells[3 + seed, 1 + 2 * seed], expected[seed, seed] = "", np.nan
    table.write_text("\n".join(map(",".join, cells[:, [0, *1 + rng.permutation(28)]])))
    np.testing.assert_array_equal(read_all_landmarks(table.parent), expected)


@pytest.mark.parametrize(
    ("corrupt_fn", "message"),
    [
        (lambda text: text.replace("img1.png,", "img1.png,oops"), "line 5.*not a number"),
        (lambda text: text.replace("img1.png,", "img1.png,1,"), "line 5: 30 cells, expected 29"),
        (lambda text: text[:-60], r"line 8: \d+ cells, expected 29"),
        (lambda text: text.replace("img1.png", "missing.png"), "missing.png"),
        (lambda text: text.replace("img1.png", "img2.png"), "labelled twice"),
        (lambda text: text.replace("tongueTip2", "apex"), "tongueTip2"),
        (lambda text: "", "no header"),
    ],
)
def test_read_labelled_frames_invalid_csv_reports_cause(table, corrupt_fn, message):
    table.write_text(corrupt_fn(table.read_text()))
    with pytest.raises(InputError, match=message):
        read_labelled_frames(table.parent)


def test_read_landmark_table_mutated_file_raises_only_input_error(table):
    fuzz_text_parser(lambda path: list(read_landmark_table(path)), table)


def test_jaw_only_frame_trains_tracker_but_not_mask_network(table):
    cells = read_cells(table)
    cells[3, 1:23] = ""
    table.write_text("\n".join(map(",".join, cells)))
    tracker_names, mask_network_names = (
        [frame.name for frame in read_data_items(load_config(name), table.parent)]
        for name in ("daft-tracker", "daft-net")
    )
    assert len(tracker_names) == 5
    assert mask_network_names == tracker_names[1:]


def test_read_labelled_frames_unmodified_project_keeps_test_set_out_of_training(labels, tmp_path):
    shutil.copytree(labels, tmp_path, dirs_exist_ok=True)
    for name in ("labeled-data/UTI_Test_Set_COMBINED_ALL", "training-datasets/merged"):
        shutil.copytree(labels / "labeled-data/speaker0", tmp_path / name)
    expected, actual = (
        split_frames(read_labelled_frames(root), DataConfig()) for root in (labels, tmp_path)
    )
    assert {frame.image.parent.name for frame in actual["test"]} == {"UTI_Test_Set_COMBINED_ALL"}
    for split in ("train", "validation"):
        assert [frame.name for frame in actual[split]] == [frame.name for frame in expected[split]]


def test_read_labelled_frames_public_dataset_has_expected_split_sizes(real_data):
    splits = split_frames(
        read_labelled_frames(real_data / "tongue"), DataConfig(validation_fraction=0)
    )
    frame_and_recording_counts = {
        split: (len(frames), len({frame.recording for frame in frames}))
        for split, frames in splits.items()
    }
    assert frame_and_recording_counts == {
        "train": (548, 27),
        "validation": (0, 0),
        "test": (626, 15),
    }


def test_read_labelled_frames_same_name_separates_recordings_but_not_copies(labels, tmp_path):
    sources = sorted({frame.image.parent for frame in read_labelled_frames(labels)})
    for source_index, name in [(0, "s1/day1"), (1, "s2/day1"), (1, "s3/day1")]:
        shutil.copytree(sources[source_index], tmp_path / name)
    (tmp_path / "latest").symlink_to("s1")
    (tmp_path / "s1/loop").symlink_to("..")
    (tmp_path / "._a.corrections.json").write_bytes(b"\0\5\26\7")  # a macOS AppleDouble file
    frames = read_labelled_frames(tmp_path)
    assert [frame.recording for frame in frames] == ["s1/day1"] * 5 + ["s2/day1"] * 10
    assert len({frame.name for frame in frames}) == 15


def test_pair_masks_images_are_matched_by_stem_and_require_a_mask(tmp_path):
    for name in ("images/ann_1.JPG", "images/bo_1.png", "masks/ann_1.png", "masks/bo_1.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), np.zeros((4, 4), np.uint8))
    assert [frame.recording for frame in read_labelled_frames(tmp_path)] == ["ann", "bo"]
    (tmp_path / "masks/bo_1.png").unlink()
    with pytest.raises(InputError, match=r"bo_1\.png has no mask"):
        read_labelled_frames(tmp_path)


def test_pair_masks_nnunet_channel_suffix_is_ignored(tmp_path):
    for name in ("imagesTr/a_1_0000", "labelsTr/a_1", "imagesTr/a_0000", "labelsTr/a_0000"):
        write_nifti(tmp_path / f"{name}.nii.gz", np.ones((2, 2, 2), np.uint8))
    assert [(frame.image.name, frame.mask.name) for frame in read_labelled_frames(tmp_path)] == [
        ("a_0000.nii.gz", "a_0000.nii.gz"),
        ("a_1_0000.nii.gz", "a_1.nii.gz"),
    ]


def test_pair_masks_numbered_volumes_are_separate_recordings(tmp_path):
    names = ["a_1", "a_2", "a_3"]
    for name, directory in itertools.product(names, ["imagesTr", "labelsTr"]):
        write_nifti(tmp_path / directory / f"{name}.nii.gz", np.ones((2, 2, 2), np.uint8))
    assert [frame.recording for frame in read_labelled_frames(tmp_path)] == names


def test_pair_masks_test_directory_is_assigned_to_test_split(tmp_path):
    for directory, image_count in [("train", 5), ("Test", 2)]:
        for role, index in itertools.product(["images", "masks"], range(image_count)):
            write_image(tmp_path / directory / role / f"{index}.png", np.eye(6, dtype=np.uint8))
    splits = split_frames(read_labelled_frames(tmp_path), DataConfig())
    assert list(map(len, splits.values())) == [4, 1, 2]
    assert all("Test" in frame.image.parts for frame in splits["test"])
