"""Tests of the fusion of elementwise arithmetic on small arrays."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from daft_jax.ops.cpu.backend import get_host_target
from daft_jax.ops.cpu.kernel import Kernel
from daft_jax.ops.fusion.graph import ProgramGraph
from daft_jax.ops.fusion.vector_groups import VectorGrouper
from tests.helpers import assert_close
from tests.ops.cases import requires_kernels
from tests.ops.guard_pages import call_with_guard_pages

pytestmark = requires_kernels

OPERATIONS = [
    lambda x, y: x * y - 0.5,
    lambda x, y: x / jnp.sqrt(y * y + 1),
    lambda x, y: jnp.where((x > y) & (y > 0), x, -y),
    lambda x, y: jnp.tanh(x.reshape(1, -1) + 1).reshape(x.shape),
    lambda x, y: x - y.mean(),
    lambda x, y: x + y[:1] * 2,
    lambda x, y: jax.lax.reshape(x * 2, x.shape, (1, 0)) + y,
    lambda x, y: x + (2 * x > y).sum(axis=0),
    lambda x, y: x.astype(bool) + jnp.full_like(x, y[0, 0]),
]


def build_grouped_graph(function, *arguments):
    graph = ProgramGraph(jax.make_jaxpr(function)(*arguments))
    graph.equations = VectorGrouper(graph, get_host_target()).group_equations()
    return graph


@pytest.mark.parametrize("seed", range(6))
def test_vector_groups_of_random_graph_match_xla_within_bounds(seed, monkeypatch):
    def apply_operations(*arrays):
        rng, values = np.random.default_rng(seed), list(arrays)
        for index in rng.integers(len(OPERATIONS), size=14):
            values.append(
                OPERATIONS[index](*(values[i] for i in rng.integers(len(values), size=2)))
            )
        return values[2:]

    monkeypatch.setattr(Kernel, "__call__", call_with_guard_pages)
    arrays = list(np.random.default_rng(seed).standard_normal((2, 3, 2 + 3 * seed), np.float32))
    graph = build_grouped_graph(apply_operations, *arrays)
    assert "vector_group" in {equation.name for equation in graph.equations}
    assert_close(jax.jit(graph)(*arrays), jax.jit(apply_operations)(*arrays))


def test_vector_groups_of_adam_share_one_kernel_among_shapes():
    def apply_adam(params, state):
        return jax.tree.leaves(optax.adam(0.1).update(params, state))

    rng = np.random.default_rng(0)
    params = [rng.standard_normal(shape, np.float32) for shape in [(3,), (64,), (3, 3, 5, 7)]]
    arguments = params, optax.adam(0.1).init(params)
    graph, leaves = build_grouped_graph(apply_adam, *arguments), jax.tree.leaves(arguments)
    equations = ProgramGraph(jax.make_jaxpr(graph)(*leaves)).equations
    names = [call.params["target_name"] for call in equations if call.name == "ffi_call"]
    assert (len(names), len(set(names))) == (3, 1)
    assert_close(jax.jit(graph)(*leaves), jax.jit(apply_adam)(*arguments))
