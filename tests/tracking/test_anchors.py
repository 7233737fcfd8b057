import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from daft_jax.config import LossConfig, load_config
from daft_jax.tracking.anchors import find_corrected_landmarks
from daft_jax.training.data import get_training_samples, open_data_source
from daft_jax.training.losses import compute_partial_losses
from daft_jax.utils.files import write_json
from input_pipeline.annotations.corrected_frames import CorrectedFrame
from input_pipeline.annotations.corrections import (
    FORMAT_VERSION,
    ContourAnnotation,
    CorrectionDetails,
    CorrectionsDocument,
    TracedValues,
    array_to_points,
)
from input_pipeline.datasets.examples import make_example
from input_pipeline.settings import UNKNOWN_MASK_VALUE
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.helpers import make_tongue_frame

FRAME_COUNT, CORRECTED_COUNT = 8, 2
MOVED_INDICES = [3, 4, 5]


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("anchors") / "a.npy"
    np.save(path, [make_tongue_frame(0.3 + index / 100)[0] for index in range(FRAME_COUNT)])
    return path


@pytest.fixture(scope="module")
def contours(tracker, recording_path):
    return tracker.trace(recording_path)


def raise_landmarks(landmarks, indices, distance_px):
    landmarks = landmarks.copy()
    landmarks[..., indices, 1] -= distance_px
    return landmarks


def test_training_samples_from_corrections_keep_targets_of_uncorrected_landmarks(
    recording_path, contours, tmp_path
):
    labels = raise_landmarks(contours.landmarks[:CORRECTED_COUNT], MOVED_INDICES, 10)
    document = CorrectionsDocument(
        format_version=FORMAT_VERSION,
        recording=str(recording_path),
        fingerprint=get_file_fingerprint(recording_path),
        frames=dict(enumerate(map(array_to_points, labels))),
        details=dict.fromkeys(range(CORRECTED_COUNT), CorrectionDetails(unseen=[0, 1])),
    )
    write_json(tmp_path / "a.corrections.json", document)
    source = open_data_source(load_config("fine-tune"), tmp_path)
    assert np.isnan(source.training_frames[0].landmarks[:2]).all()  # not scored by `evaluate`

    samples = list(get_training_samples(source)[0])

    anchor_targets = contours.landmarks[CORRECTED_COUNT:].copy()
    anchor_targets[:, MOVED_INDICES] = np.nan
    np.testing.assert_allclose(
        [sample.training_landmarks for sample in samples],
        np.concatenate([anchor_targets, labels.repeat(3, axis=0)]),
        atol=1e-3,
    )
    mask = make_example(samples[0], (128, 128), band_px=4)["mask"][..., 0]
    x, y = samples[0].view.to_input(samples[0].landmarks, (128, 128)).round().astype(int).T
    assert mask[y, x][[*MOVED_INDICES, 7]].tolist() == [*[UNKNOWN_MASK_VALUE] * 3, 1]


def test_find_corrected_landmarks_small_repeated_edit_counts_and_stray_edit_does_not(
    recording_path, contours
):
    traced = TracedValues(array_to_points(contours.landmarks[0]))
    frames = [
        CorrectedFrame(
            recording_path,
            0,
            ContourAnnotation(
                landmarks=array_to_points(raise_landmarks(contours.landmarks[0], indices, 0.5)),
                traced=traced,
            ),
        )
        for indices in [[0, 4], *[[4]] * 19, *[[]] * 200]
    ]
    is_corrected = find_corrected_landmarks(frames, {recording_path: contours})
    assert np.flatnonzero(is_corrected).tolist() == [4]


def test_partial_losses_unknown_pixels_have_no_gradient():
    batch = {"mask": np.uint8([0, 1, UNKNOWN_MASK_VALUE]).reshape(1, 1, 3, 1)}
    gradient = jax.grad(
        lambda logits: compute_partial_losses({"mask": logits}, batch, LossConfig(mask=6))[0]
    )(jnp.zeros((1, 1, 3, 1)))
    chex.assert_trees_all_close(gradient.ravel(), np.float32([1, -1, 0]), atol=1e-6)
