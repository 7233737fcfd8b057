"""Tests of the frames that `evaluate` selects, and of its argument checks."""

import shutil

import pytest

from daft_jax import InputError, Model, load_config
from daft_jax.evaluation.summaries import evaluate, select_evaluation_frames
from daft_jax.inference.leakage import compute_input_fingerprint
from input_pipeline.annotations.labels import read_labelled_frames

# The entries that a stored split has for a training frame, besides its name.
SPLIT_FORMATS = {
    "fingerprint": lambda frame: {"train_files": compute_input_fingerprint(frame.image)},
    "name only": lambda frame: {},
}


def make_model_trained_on(frames, split_format="fingerprint"):
    rows = [{"train": frame.name} | SPLIT_FORMATS[split_format](frame) for frame in frames]
    return Model(
        load_config("unet"), {}, split={key: [row[key] for row in rows] for key in rows[0]}
    )


@pytest.fixture
def frames(labels):
    return read_labelled_frames(labels)


@pytest.mark.parametrize("split_format", SPLIT_FORMATS)
def test_select_evaluation_frames_default_split_excludes_training_frames(frames, split_format):
    model = make_model_trained_on(frames[:15], split_format)
    assert select_evaluation_frames(frames, model, None) == frames[15:]


def test_select_evaluation_frames_copied_training_frames_raises(frames, tmp_path):
    copies = read_labelled_frames(shutil.copytree(frames[0].image.parent, tmp_path / "new-speaker"))
    with pytest.raises(InputError, match="trained on all 5 of these frames"):
        select_evaluation_frames(copies, make_model_trained_on(frames), None)


@pytest.mark.parametrize("split", ["train", "all"])
def test_select_evaluation_frames_explicit_split_includes_training_frames(frames, split):
    assert select_evaluation_frames(frames, make_model_trained_on(frames), split) == frames


def test_evaluate_speckle_with_segmenter_raises(labels):
    with pytest.raises(InputError, match="`speckle` is for encoders"):
        evaluate(Model(load_config("unet"), {}), labels, speckle=0.5)


def test_evaluate_mm_per_px_with_encoder_raises(clip):
    with pytest.raises(InputError, match="`mm_per_px` is for"):
        evaluate("dct", clip, mm_per_px=0.5)
