import chex
import jax
import pytest
from flax import linen as nn

from daft_jax.layers.convolution import Conv, kernel_init
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")


@pytest.mark.parametrize(("rate", "channels"), [(2, 3), (3, 32), (6, 3), (9, 3)])
def test_conv_dilated_matches_xla(rate, channels):
    x, conv = make_random_images(2, 7, 9, channels), Conv(32, use_bias=False, dilation=rate)
    variables = conv.init(jax.random.key(0), x)
    kernel, padding = variables["params"]["kernel"], [(rate, rate)] * 2
    expected = jax.lax.conv_general_dilated(
        x, kernel, (1, 1), padding, None, (rate, rate), ("NHWC", "HWIO", "NHWC")
    )
    assert_close(jax.jit(conv.apply)(variables, x), expected)


def test_kernel_init_matches_pytorch_default():
    key, shape = jax.random.key(0), (3, 3, 5, 4)
    pytorch_init = nn.initializers.variance_scaling(1 / 3, "fan_in", "uniform")
    chex.assert_trees_all_close(kernel_init(key, shape), pytorch_init(key, shape), atol=1e-7)
