import chex
import jax
import numpy as np
import pytest

from daft_jax.layers.attention import (
    CBAM,
    AttentionGate,
    ChannelAttention,
    IntegratedAttention,
    SpatialAttention,
)
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")

X, GATE = make_random_images(2, 8, 6, 32) * 4 - 2, make_random_images(2, 4, 3, 64, seed=1)


def test_channel_attention_is_invariant_to_pixel_order():
    (weights, _), variables = ChannelAttention().init_with_output(jax.random.key(0), X)
    shuffled_x = np.random.default_rng(0).permutation(X.reshape(2, -1, 32), axis=1).reshape(X.shape)
    chex.assert_shape(weights, (2, 1, 1, 32))
    assert np.ptp(weights) > 1e-3
    assert_close(ChannelAttention().apply(variables, shuffled_x).weights, weights, 1e-5)


def test_integrated_attention_equals_gate_plus_cbam():
    maps, variables = IntegratedAttention().init_with_output(jax.random.key(0), X, GATE)
    alpha = AttentionGate().apply({"params": variables["params"]["gate"]}, X, GATE).weights
    cbam = CBAM().apply({"params": variables["params"]["cbam"]}, X).weights
    chex.assert_shape(alpha, (2, 8, 6, 1))
    assert_close(maps.weights, alpha + cbam, 1e-5)


@pytest.mark.parametrize(
    ("block", "x", "gate", "message"),
    [
        (AttentionGate(), X, GATE[:, :1, :1], "exactly half"),
        (AttentionGate(), X, GATE[:1], "exactly half"),
        (ChannelAttention(), X[None], None, "batch, height, width, channels"),
        (SpatialAttention(), X[0], None, "batch, height, width, channels"),
        (CBAM(kernel_size=4), X, None, "must be odd"),
    ],
)
def test_attention_with_invalid_shape_raises(block, x, gate, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(block.init, jax.random.key(0), x, gate)
