"""Compares the rewritten forms of strided and transposed convolutions with XLA's results."""

import math

import jax
import jax.numpy as jnp
import pytest
from flax import linen as nn

from daft_jax.ops.cpu.backend import get_host_target
from daft_jax.ops.fusion import convolution_forms
from daft_jax.ops.fusion.passes import build_fused_graph
from tests.helpers import assert_close, make_random_images
from tests.ops.cases import make_random_variables, requires_kernels

pytestmark = [requires_kernels, pytest.mark.usefixtures("unoptimised")]


def check_rewritten_function(function, *arguments):
    """Assert that the fused results are XLA's, and return the fused convolutions."""
    graph = build_fused_graph(jax.make_jaxpr(function)(*arguments), get_host_target(), 0)
    expected = jax.tree.leaves(jax.jit(function)(*arguments))
    assert_close(jax.jit(graph.__call__)(*jax.tree.leaves(arguments)), expected)
    groups = [equation.params.get("group") for equation in graph.equations]
    return [group.convolution for group in groups if group and group.convolution]


@pytest.fixture(autouse=True)
def always_rewrite(monkeypatch):
    monkeypatch.setattr(convolution_forms, "MAX_COST_RATIO", math.inf)


@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [(3, (2, 2), "SAME"), (7, (2, 2), 3), (4, (2, 3), "VALID"), (1, (2, 2), "SAME")],
)
def test_strided_convolution_rewritten_at_stride_one_matches_xla(size, strides, padding):
    model, images = nn.Conv(12, (size, size), strides, padding), make_random_images(2, 17, 22, 5)
    gradient_fn = jax.grad(lambda *inputs: jnp.sin(model.apply(*inputs)).sum(), (0, 1))
    convolutions = check_rewritten_function(
        gradient_fn, make_random_variables(model, images), images
    )
    rewritten_roles = {c.result_role for c in convolutions if c.geometry.stride == (1, 1)}
    assert rewritten_roles == ({"input"} if size == 1 else {"output", "kernel"})


class Decoder(nn.Module):
    skip_index: int | None
    size: int
    padding: str

    @nn.compact
    def __call__(self, skip):
        segments = [nn.ConvTranspose(8, (2, 2), (2, 2))(skip[:, ::2, ::2])]
        if self.skip_index is not None:
            segments.insert(self.skip_index, skip)
        return nn.Conv(10, (self.size,) * 2, padding=self.padding)(jnp.concatenate(segments, -1))


@pytest.mark.parametrize("fields", [(0, 3, "SAME"), (1, 2, "SAME"), (None, 3, "VALID")])
def test_transposed_convolution_folded_into_next_layer_matches_xla(fields):
    model, images = Decoder(*fields), make_random_images(2, 14, 18, 6)
    convolutions = check_rewritten_function(
        model.apply, make_random_variables(model, images), images
    )
    (transposed,) = (c for c in convolutions if c.result_role == "input")
    assert transposed.geometry.kernel == (model.size + 1, model.size + 1, 10, 6)
