"""Convolution test cases, and their reference results from `jax.lax`."""

import jax
import numpy as np
import pytest

from daft_jax.ops.cpu.backend import get_host_target, has_cpu_kernels
from daft_jax.ops.fusion.graph import ProgramGraph
from daft_jax.ops.fusion.transform import fuse_for_target
from daft_jax.ops.geometry import ROLES, ConvGeometry

requires_kernels = pytest.mark.skipif(
    not has_cpu_kernels() or jax.default_backend() != "cpu", reason="requires the CPU kernels"
)

# (filter size, stride, dilation)
FILTER_CONFIGS = [
    (3, 1, 1),
    (3, 1, 2),
    (1, 1, 1),
    (2, 2, 1),
    (3, 2, 1),
    (4, 2, 1),
    (5, 1, 1),
    (1, 2, 1),
]


def force_fusion(function, worker_count=2):
    return fuse_for_target(function, get_host_target(worker_count), min_multiply_count=0)


def list_primitive_names(function, *arguments):
    equations = ProgramGraph(jax.make_jaxpr(function)(*arguments)).equations
    return [equation.name for equation in equations]


def make_random_variables(model, images, seed=0):
    rng, specs = np.random.default_rng(seed), jax.eval_shape(model.init, jax.random.key(0), images)
    return jax.tree.map(lambda spec: rng.normal(0, 0.4, spec.shape).astype(np.float32), specs)


def make_geometry(input_shape, filter_size, features, stride=1, padding=None, dilation=1):
    batch, *input_sizes, channels = input_shape
    before, after = padding or (dilation * ((filter_size - 1) // 2),) * 2
    dilated_size = (filter_size - 1) * dilation + 1
    output_sizes = [(size + before + after - dilated_size) // stride + 1 for size in input_sizes]
    return ConvGeometry(
        input=input_shape,
        kernel=(filter_size, filter_size, channels, features),
        output=(batch, *output_sizes, features),
        stride=(stride, stride),
        padding=(before, before),
        dilation=dilation,
    )


def make_random_geometry(seed):
    rng = np.random.default_rng(seed)
    filter_size, stride, dilation = FILTER_CONFIGS[seed % len(FILTER_CONFIGS)]
    channels, features = rng.choice([1, 2, 3, 8, 13, 16, 24, 35, 70], 2).tolist()
    input_shape = (int(rng.integers(1, 4)), *rng.integers(filter_size, 23, 2).tolist(), channels)
    return make_geometry(input_shape, filter_size, features, stride, dilation=dilation)


def make_random_arrays(geometry):
    """Return a random input, filter and output cotangent, keyed by role."""
    rng = np.random.default_rng(0)
    return {role: rng.standard_normal(geometry.get_shape(role), np.float32) for role in ROLES}


def compute_reference_results(geometry, arrays):
    """Return the input gradient, weight gradient and output from `jax.lax`, keyed by role."""

    def convolve_with_lax(x, kernel):
        return jax.lax.conv_general_dilated(
            x,
            kernel,
            geometry.stride,
            geometry.compute_padding_pairs(),
            rhs_dilation=(geometry.dilation,) * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )

    @jax.jit
    def compute_results(x, kernel, cotangent):
        output, vjp_fn = jax.vjp(convolve_with_lax, x, kernel)
        return dict(zip(ROLES, (*vjp_fn(cotangent), output), strict=True))

    return compute_results(*arrays.values())
