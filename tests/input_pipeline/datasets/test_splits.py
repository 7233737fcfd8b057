from pathlib import Path

import chex
import numpy as np
import pytest

from daft_jax.training.data import open_data_source
from input_pipeline.annotations.labels import LabelledFrame, read_labelled_frames
from input_pipeline.datasets.splits import check_speakers, split_frames
from input_pipeline.errors import InputError
from input_pipeline.settings import DataConfig
from tests.helpers import load_tiny_config, write_image

FRAME_COUNTS = {"ann1": 3, "Ann2": 3, "swallow": 2, "bo": 4, "cy": 4, "di": 8, "UTI_test_set_1": 9}

FRAMES = [
    LabelledFrame(Path(name, f"{index}.png"), name)
    for name, frame_count in FRAME_COUNTS.items()
    for index in range(frame_count)
]

SPEAKERS = (("ann*", "swallow"),)


@pytest.mark.parametrize("seed", range(4))
def test_split_frames_keeps_speaker_in_one_split(seed):
    config = DataConfig(speakers=SPEAKERS, validation_fraction=0.5, split_seed=seed)
    train = {frame.recording for frame in split_frames(FRAMES, config)["train"]}
    assert len(train & {"Ann2", "ann1", "swallow"}) in {0, 3}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (DataConfig(speakers=(("ann*", "swalow"),)), "'swalow' in data.speakers matches no"),
        (DataConfig(speakers=(("ann*",), ("ann1", "bo"))), "ann1 to two speakers"),
        (DataConfig(speakers=SPEAKERS, split="frame"), "cannot be frame"),
    ],
)
def test_check_speakers_invalid_patterns_raises(config, message):
    with pytest.raises(InputError, match=message):
        check_speakers(FRAMES, config)


def test_validation_split_excludes_copy_of_training_image(tmp_path):
    mask = np.pad(np.full((8, 8), 255, np.uint8), 4)
    for split, name, divisor in [("train", "a", 1), ("val", "copy", 1), ("val", "other", 2)]:
        write_image(tmp_path / split / "images" / f"{name}.png", mask // divisor)
        write_image(tmp_path / split / "masks" / f"{name}.png", mask)
    source = open_data_source(load_tiny_config("unet"), tmp_path)
    (sample,) = source.iter_samples("validation")
    chex.assert_trees_all_equal(sample.pixels, mask // 2)
    assert len(source.split_record["validation"]) == 1


@pytest.mark.parametrize("seed", range(5))
def test_split_frames_by_recording_gives_disjoint_recordings(labels, seed):
    config = DataConfig(split_seed=seed, test_fraction=0.3)
    splits = split_frames(read_labelled_frames(labels), config)
    recordings = [{frame.recording for frame in split} for split in splits.values()]
    assert list(map(len, recordings)) == [2, 1, 1]
    assert len(set.union(*recordings)) == 4


def test_split_frames_by_frame_follows_fractions(labels):
    config = DataConfig(split="frame", test_fraction=0.3)
    splits = split_frames(read_labelled_frames(labels), config)
    assert list(map(len, splits.values())) == [10, 4, 6]


def test_split_frames_single_recording_suggests_frame_split(labels):
    frames = read_labelled_frames(labels / "labeled-data/speaker0")
    with pytest.raises(InputError, match=r"data\.split=frame"):
        split_frames(frames, DataConfig())
