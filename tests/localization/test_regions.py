"""Tests of the encoders' input regions. None depends on the tracker's exact landmarks."""

import logging
from copy import replace

import cv2
import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.features.extraction import Extractor
from daft_jax.inference.store import load_model, save_model
from daft_jax.localization import regions
from daft_jax.localization.regions import iter_encoder_inputs, iter_still_inputs
from daft_jax.models.trained_model import Model
from input_pipeline.datasets.synthetic import make_synthetic_landmarks
from input_pipeline.geometry.view import View
from input_pipeline.recordings.inputs import open_recording

DCT_CONFIG = load_config("dct")


@pytest.fixture(scope="module")
def frames(clip):
    return np.stack([frame.pixels for frame in open_recording(clip).iter_frames()])[::3]


def compute_inputs(frames):
    inputs = iter_encoder_inputs(open_recording(frames), DCT_CONFIG.data)
    return np.stack([frame.pixels for frame, _ in inputs]).astype(float)


def find_regions(frames):
    return {region for _, region in iter_encoder_inputs(open_recording(frames), DCT_CONFIG.data)}


def test_encoder_inputs_moving_tongue_share_one_tight_region(frames):
    (region,) = find_regions(frames)
    surfaces = np.stack([make_synthetic_landmarks(index / 60)[:11] for index in range(40)])
    points = region.to_input(surfaces, (50, 60))
    assert ((points > 0) & (points < (59, 49))).all()
    assert region.width * region.height < 0.55 * frames[0].size


@pytest.mark.parametrize("axis", [1, 2])
def test_encoder_inputs_flipped_video_match_original(frames, axis):
    actual, expected = compute_inputs(np.flip(frames, axis)), compute_inputs(frames)
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9


def test_encoder_inputs_trimmed_or_black_frames_keep_region(frames):
    black_frames = np.zeros_like(frames[:3])
    padded_frames = np.concatenate([black_frames, frames[:6], black_frames, frames[6:]])
    assert find_regions(padded_frames) == find_regions(frames[7:]) == find_regions(frames)


def test_encoder_inputs_no_fan_use_full_frame():
    assert find_regions(np.full((3, 40, 50), 90, np.uint8)) == {View(0, 0, 50, 40)}


def test_still_inputs_video_frames_get_region_of_video(frames):
    inputs = iter_still_inputs(open_recording(frames[:2]).iter_frames(), DCT_CONFIG.data)
    assert {region for _, region in inputs} == find_regions(frames)


def test_extract_layout_change_moves_region_and_warns_once(frames, caplog):
    extractor = Extractor("dct")
    with caplog.at_level(logging.WARNING):
        expected = extractor.extract(frames).vectors
        assert not caplog.records
        actual = extractor.extract(np.concatenate([frames, frames[:, ::-1]])).vectors
    np.testing.assert_allclose(actual[len(frames) :], expected, atol=0.5)
    (warning,) = caplog.messages
    assert "upside down" in warning


def test_extract_roi_or_full_frame_model_skips_localization(frames, tmp_path, monkeypatch):
    config = replace(DCT_CONFIG, data=replace(DCT_CONFIG.data, view="frame"))
    save_model(Model(config, {}), tmp_path)
    monkeypatch.setattr(regions, "get_localization_predictor", None)
    vectors = Extractor(load_model(tmp_path)).extract(frames).vectors
    roi_vectors = Extractor("dct", (0, 0, 320, 240)).extract(frames).vectors
    np.testing.assert_array_equal(vectors, roi_vectors)
    image = cv2.resize(frames[0], (60, 50), interpolation=cv2.INTER_AREA)
    expected_dc_coefficient = image.mean() / 255 * np.sqrt(image.size)
    assert vectors[0, 0] == pytest.approx(expected_dc_coefficient, rel=0.01)
