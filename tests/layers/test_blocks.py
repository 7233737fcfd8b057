import jax
import numpy as np
import pytest
from scipy.ndimage import binary_opening

from daft_jax.layers.blocks import drop_blocks

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_drop_blocks_zeroes_full_squares_and_preserves_mean():
    output = np.asarray(drop_blocks(np.ones((4, 40, 48, 8), np.float32), 0.13, jax.random.key(0)))
    assert output.mean() == pytest.approx(1, abs=1e-3)
    assert (output == 0).mean() == pytest.approx(0.13, abs=0.025)
    np.testing.assert_array_equal(binary_opening(output == 0, np.ones((1, 7, 7, 1))), output == 0)
