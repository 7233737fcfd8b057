from pathlib import Path

import pytest

from input_pipeline.annotations.labels import LabelledFrame
from input_pipeline.datasets.folds import make_folds
from input_pipeline.errors import InputError
from input_pipeline.settings import DataConfig

FRAME_COUNTS = {"ann1": 3, "Ann2": 3, "swallow": 2, "bo": 4, "cy": 4, "di": 8, "UTI_test_set_1": 9}

FRAMES = [
    LabelledFrame(Path(name, f"{index}.png"), name)
    for name, frame_count in FRAME_COUNTS.items()
    for index in range(frame_count)
]

SPEAKERS = (("ann*", "swallow"),)


def list_recording_names(frames):
    return sorted({frame.recording for frame in frames})


def test_make_folds_balances_speakers_and_excludes_test_frames():
    folds = make_folds(FRAMES, DataConfig(folds=3, speakers=SPEAKERS))
    assert sorted(map(list_recording_names, folds)) == [
        ["Ann2", "ann1", "swallow"],
        ["bo", "cy"],
        ["di"],
    ]


def test_make_folds_more_folds_than_speakers_raises():
    with pytest.raises(InputError, match="there are 4 speakers"):
        make_folds(FRAMES, DataConfig(folds=5, speakers=SPEAKERS))
