"""Compares fused `lax.conv_general_dilated` with XLA's, in values and gradients."""

import jax
import numpy as np
import pytest

from daft_jax.ops.cpu.kernel import Kernel
from tests.helpers import assert_close
from tests.ops.cases import force_fusion, list_primitive_names, requires_kernels
from tests.ops.guard_pages import call_with_guard_pages

pytestmark = [requires_kernels, pytest.mark.usefixtures("unoptimised")]

# (feature groups, channels per group, features per group)
GROUPINGS = [(1, 5, 18), (1, 20, 9), (12, 1, 1), (16, 1, 1), (8, 4, 4), (2, 20, 36), (6, 1, 2)]


def make_random_convolution(seed):
    """Return a convolution with random layouts and parameters, and its two operands."""
    rng = np.random.default_rng(seed)
    group_count, channels, features = GROUPINGS[seed % len(GROUPINGS)]
    filter_sizes, input_sizes = rng.integers(1, 5, 2), rng.integers(7, 15, 2)
    filter_sizes = filter_sizes[[0, 0]] if rng.random() < 0.6 else filter_sizes
    strides = tuple(rng.choice([[2, 2], [2, 2], [1, 2], [3, 2]]).tolist())
    options = [
        {},
        {"window_strides": strides},
        {"lhs_dilation": strides},
        {"rhs_dilation": (2, 2)},
    ][seed % 4]
    layouts = [
        ("NHWC", "HWIO", "NHWC"),
        ("NCHW", "OIHW", "NCHW"),
        tuple("".join(rng.permutation(list(axes))) for axes in ("NHWC", "HWIO", "NHWC")),
    ][seed % 3]
    lhs_sizes = dict(
        zip("NHWC", (rng.integers(1, 4), *input_sizes, group_count * channels), strict=True)
    )
    rhs_sizes = dict(zip("HWIO", (*filter_sizes, channels, group_count * features), strict=True))
    padding = [(int(rng.integers(-1, 4)), int(rng.integers(1, 4))) for _ in range(2)]

    def convolve(lhs, rhs):
        return jax.lax.conv_general_dilated(
            lhs,
            rhs,
            padding=padding,
            dimension_numbers=layouts,
            feature_group_count=group_count,
            **{"window_strides": (1, 1)} | options,
        )

    return convolve, [
        rng.standard_normal([sizes[axis] for axis in layout], np.float32)
        for sizes, layout in zip((lhs_sizes, rhs_sizes), layouts, strict=False)
    ]


@pytest.mark.parametrize("seed", range(28))
def test_fused_random_convolution_matches_xla_within_bounds(seed, monkeypatch):
    convolve, operands = make_random_convolution(seed)
    shape = jax.eval_shape(convolve, *operands).shape
    cotangent = np.random.default_rng(seed).standard_normal(shape, np.float32)

    def compute_results(lhs, rhs, cotangent):
        result, vjp_fn = jax.vjp(convolve, lhs, rhs)
        return result, *vjp_fn(cotangent)

    monkeypatch.setattr(Kernel, "__call__", call_with_guard_pages)
    fused_fn = jax.jit(force_fusion(compute_results, worker_count=1))
    assert "conv_general_dilated" not in list_primitive_names(fused_fn, *operands, cotangent)
    assert_close(fused_fn(*operands, cotangent), jax.jit(compute_results)(*operands, cotangent))
