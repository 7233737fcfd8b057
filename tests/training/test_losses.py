import chex
import numpy as np
import optax
import pytest

from daft_jax.training.losses import (
    attention_entropy,
    channel_redundancy,
    compute_landmark_errors,
    dice_loss,
    mask_loss,
    reconstruction_loss,
    tracker_loss,
)
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_mask_loss_and_attention_entropy_match_closed_form():
    logits = np.log(np.array([[3.0, 3.0]]))  # a probability of 3/4
    assert mask_loss(logits[..., None], np.array([[1, 0]]))[0] == pytest.approx(
        -np.log(0.75 * 0.25) / 2
    )
    assert attention_entropy(np.zeros(3)) == pytest.approx(np.log(2))
    assert attention_entropy(np.array([-30.0, 30.0])) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
def test_channel_redundancy_matches_gaussian_mutual_information(correlation):
    covariance = [[1, 3 * correlation], [3 * correlation, 9]]
    features = np.random.default_rng(0).multivariate_normal([5, 0], covariance, (200, 12, 12))
    mutual_information = -np.log(1 - (0.99 * correlation) ** 2) / 2
    assert channel_redundancy(features) == pytest.approx(mutual_information / 2, abs=0.005)


def test_channel_redundancy_with_degenerate_channels_is_finite():
    channel = np.random.default_rng(0).normal(size=(2, 6, 6, 1))
    assert np.isfinite(channel_redundancy(np.concatenate([channel, channel, 0 * channel], -1)))


def test_landmark_errors_discount_tangential_error_between_endpoints():
    labels = np.stack([np.arange(14.0) * 10, np.zeros(14)], -1)[None]
    np.testing.assert_allclose(
        compute_landmark_errors(labels + np.array([4, 0]), labels)[0, :11],
        [4, *[1] * 9, 4],
        atol=0.01,
    )
    np.testing.assert_allclose(
        compute_landmark_errors(labels + np.array([0, 4]), labels), 4, atol=0.01
    )


def test_multiclass_losses_treat_background_logit_as_zero():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (2, 5, 6, 3)).astype(np.float32)
    mask = rng.integers(0, 4, (2, 5, 6, 1))
    full_logits = np.concatenate([np.zeros((2, 5, 6, 1)), logits], axis=-1)
    expected = optax.softmax_cross_entropy_with_integer_labels(full_logits, mask[..., 0]).mean(
        axis=(1, 2)
    )
    np.testing.assert_allclose(mask_loss(logits, mask), expected, rtol=1e-5)
    saturated_logits = np.where(mask == np.arange(1, 4), 30.0, -30.0).astype(np.float32)
    np.testing.assert_allclose(dice_loss(saturated_logits, mask), 0, atol=1e-6)
    assert (dice_loss(saturated_logits, (mask + 1) % 4) > 0.98).all()


def test_binary_losses_accept_255_and_missing_channel_axis():
    logits, mask = make_random_images(2, 4, 4, 1), np.eye(4, dtype=np.uint8)[None].repeat(2, 0)
    for loss_fn in (mask_loss, dice_loss):
        chex.assert_trees_all_equal(loss_fn(logits, 255 * mask), loss_fn(logits, mask[..., None]))


@pytest.mark.parametrize("loss_fn", [mask_loss, dice_loss])
def test_multiclass_losses_with_invalid_label_return_nan(loss_fn):
    masks = np.array([0, 2, 3, 255, -1, 0.5]).reshape(-1, 1, 1)
    assert (
        np.isnan(loss_fn(np.zeros((6, 1, 1, 2), np.float32), masks)).tolist()
        == [False] * 2 + [True] * 4
    )


def test_reconstruction_loss_edge_term_ignores_constant_offset():
    constant_error, checkerboard_error = (
        np.full((8, 10), 0.1),
        np.indices((8, 10)).sum(axis=0) % 2 * 0.2 - 0.1,
    )
    errors = np.stack([constant_error, checkerboard_error])[..., None]
    losses = reconstruction_loss(errors, np.zeros(errors.shape), edges=8)
    np.testing.assert_allclose(losses, [0.01, 0.09], rtol=0.01)


@pytest.mark.parametrize("loss_fn", [mask_loss, dice_loss])
@pytest.mark.parametrize("class_count", [1, 2])
@pytest.mark.parametrize("spatial_shape", [(24,), (2, 3, 4)])
def test_mask_losses_with_any_spatial_rank_match_images(loss_fn, class_count, spatial_shape):
    logits = make_random_images(2, 4, 6, class_count)
    mask = np.random.default_rng(0).integers(0, class_count + 1, (2, 4, 6))
    actual = loss_fn(logits.reshape(2, *spatial_shape, -1), mask.reshape(2, *spatial_shape))
    assert_close(actual, loss_fn(logits, mask), 1e-6)


@pytest.mark.parametrize("loss_fn", [mask_loss, dice_loss])
def test_binary_losses_with_negative_label_return_nan(loss_fn):
    losses = loss_fn(np.zeros((2, 1, 1, 1), np.float32), np.array([1, -1]).reshape(2, 1, 1))
    assert np.isnan(losses).tolist() == [False, True]


def test_channel_redundancy_of_sequences_uses_every_channel():
    features = make_random_images(9, 8, 24)
    assert_close(channel_redundancy(features), channel_redundancy(features[:, :, None]))


def test_losses_with_broadcastable_targets_raise():
    with pytest.raises(ValueError, match="`rebuilt` has shape"):
        reconstruction_loss(np.zeros((2, 4, 4, 1)), np.zeros((2, 4, 4, 3)))
    outputs = {"landmarks": np.zeros((2, 14, 2)), "present": np.zeros(2)}
    with pytest.raises(ValueError, match=r"present has shape \(2, 1\)"):
        tracker_loss(outputs, outputs | {"present": np.ones((2, 1), bool)})
