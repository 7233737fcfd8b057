import jax
import numpy as np
import pytest

from daft_jax.ops.cpu.backend import get_host_target
from daft_jax.ops.cpu.elementwise import ElementwiseKernel
from daft_jax.ops.cpu.vector_math import ELEMENTARY_FUNCTIONS
from daft_jax.ops.expressions import Apply, Load, Store
from tests.ops.cases import requires_kernels


@requires_kernels
@pytest.mark.parametrize("name", ELEMENTARY_FUNCTIONS)
def test_elementary_function_over_all_magnitudes_matches_float64(name):
    magnitudes = [0, 1, np.inf, np.nan, *np.geomspace(1e-30, 1e30, 2044), *np.linspace(0, 90, 2048)]
    x = np.float32([magnitudes, np.negative(magnitudes)]).reshape(1, 2, -1, 16)
    store = Store(Apply(name, (Load(0, x.shape),)))
    (actual,) = jax.jit(ElementwiseKernel(get_host_target(), x.shape, (store,)).__call__)(x)
    with jax.enable_x64(), np.errstate(over="ignore"):
        expected = np.float32(getattr(jax.lax, name)(x.astype(np.float64)))
    # The error of erfc's exponent grows with the square of its argument.
    np.testing.assert_allclose(actual, expected, rtol=1e-5 if name == "erfc" else 5e-7, atol=3e-38)
