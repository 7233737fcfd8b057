"""Tests of how well bundled and newly trained encoders reconstruct frames."""

import itertools

import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.evaluation.summaries import evaluate
from daft_jax.features.extraction import Extractor
from daft_jax.training.pca import compute_principal_components
from daft_jax.training.run import train
from input_pipeline.augment.batches import TrainingBatches
from input_pipeline.augment.sources import FrameSource
from input_pipeline.recordings.inputs import open_recording
from input_pipeline.settings import AugmentConfig


def test_bundled_dcae_speckled_input_outperforms_dct(clip):
    dcae_scores, dct_scores = (evaluate(name, clip).overall for name in ("dcae", "dct"))
    assert dcae_scores["frames"] == 40
    assert dcae_scores["mse_speckled"] < dct_scores["mse_speckled"]
    assert dcae_scores["cw_ssim_speckled"] > dct_scores["cw_ssim_speckled"]


@pytest.mark.parametrize(
    ("name", "overrides"),
    [("dcae", ["epochs=2", "data.passes_per_epoch=12", "batch_size=4"]), ("eigentongue", [])],
    ids=["dcae", "eigentongue"],
)
def test_train_encoder_unlabelled_recording_explains_half_of_variance(
    clip, tmp_path, name, overrides
):
    model = train(load_config(name, ["data.size=[20,30]", *overrides]), clip, tmp_path)
    images = [frame.pixels for frame in Extractor(model).iter_encoder_inputs(open_recording(clip))]
    assert evaluate(model, clip, "train").overall["mse"] < np.var(images) / 2


def test_compute_principal_components_random_frames_matches_svd(random_frames):
    frames = random_frames[:, :6, :7]
    rows = frames.reshape(20, -1) / 255
    expected = np.linalg.svd(rows - rows.mean(axis=0))[2][:3]
    basis = compute_principal_components(frames, 3)["params"]["basis"]
    np.testing.assert_allclose(np.abs(basis @ expected.T), np.eye(3), atol=1e-5)


def test_training_batches_frame_source_reshuffles_every_pass(random_frames):
    batches = TrainingBatches(
        FrameSource(random_frames[..., None]), (50, 60), AugmentConfig(), batch_size=8, seed=0
    )
    images = np.concatenate([batch["image"] for batch in itertools.islice(batches(), 5)])
    first_pass, second_pass = ([image.tobytes() for image in half] for half in np.split(images, 2))
    expected = sorted(frame.tobytes() for frame in random_frames)
    assert sorted(first_pass) == sorted(second_pass) == expected
    assert first_pass != second_pass
