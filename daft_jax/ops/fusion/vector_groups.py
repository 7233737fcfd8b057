"""Fusion of the elementwise arithmetic on small arrays, such as statistics and their updates.

XLA compiles such arithmetic separately for every result and shape, at some 20 ms each, which is
most of the time that it takes to compile a train step. One `VectorKernel` serves all shapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np

from daft_jax.ops.cpu.backend import CpuTarget
from daft_jax.ops.cpu.vector_kernel import MAX_VECTOR_SIZE, SCALAR_SHAPE, VECTOR_SHAPE, VectorKernel
from daft_jax.ops.expressions import Apply, Expression, Load, iter_subexpressions, substitute_loads
from daft_jax.ops.fusion.expression_builders import ELEMENTWISE_PRIMITIVES, build_elementwise
from daft_jax.ops.fusion.graph import Equation, ProgramGraph

RESHAPING_PRIMITIVES = {"reshape", "squeeze", "broadcast_in_dim"}
MAX_EXPRESSION_NODES = 200
MIN_OPERATION_COUNT = 2  # XLA can usually fuse a single operation into a neighbour


@dataclass(eq=False)
class VectorGroup:
    """Connected equations on arrays of one size, and the expression of each value they compute."""

    equations: list[Equation] = field(default_factory=list)
    expressions: dict[int, Expression] = field(default_factory=dict)


class VectorGrouper:
    """Replaces connected elementwise equations by kernels.

    A group stays open, and can grow or merge with others, until an equation outside it reads one
    of its values. So no path leaves a group and enters it again.
    """

    def __init__(self, graph: ProgramGraph, target: CpuTarget) -> None:
        self._graph, self._target, self._users = graph, target, graph.find_users()
        self._open_groups: dict[int, VectorGroup] = {}  # by each value that the group computes
        self._equations: list[Equation] = []

    def group_equations(self) -> list[Equation]:
        """Return the graph's equations, with those of each group replaced by one."""
        constant_values = set(self._graph.constants)
        for equation in self._graph.equations:
            reads_array = any(self._get_size(value) > 1 for value in equation.inputs)
            if reads_array and constant_values.issuperset(equation.inputs):  # XLA precomputes it
                constant_values.update(equation.outputs)
            elif self._is_supported(equation) and self._add_to_group(equation):
                continue
            self._close_groups(equation.inputs)
            self._equations.append(equation)
        self._close_groups(list(self._open_groups))
        return self._equations

    def _get_size(self, value: int) -> int:
        return getattr(self._graph.avals[value], "size", 0)  # a token has no size

    def _is_supported(self, equation: Equation) -> bool:
        is_transposing = equation.name == "reshape" and equation.params.get("dimensions")
        is_reshape = equation.name in RESHAPING_PRIMITIVES and not is_transposing
        if not (is_reshape or equation.name in ELEMENTWISE_PRIMITIVES):
            return False
        avals = [self._graph.avals[value] for value in equation.inputs + equation.outputs]
        size = self._get_size(equation.outputs[0])
        return (
            1 < size <= MAX_VECTOR_SIZE
            and all(aval.dtype in (np.float32, bool) and aval.size in (1, size) for aval in avals)
            and equation.params.get("new_dtype", np.float32) == np.float32
        )

    def _build_expression(self, equation: Equation) -> Expression | None:
        arguments = [
            self._open_groups[value].expressions[value]
            if value in self._open_groups
            else Load(value, VECTOR_SHAPE if self._get_size(value) > 1 else SCALAR_SHAPE)
            for value in equation.inputs
        ]
        if equation.name in RESHAPING_PRIMITIVES:
            return arguments[0]
        return build_elementwise(equation.name, equation.params, arguments)

    def _add_to_group(self, equation: Equation) -> bool:
        """Merge `equation` with the open groups of its inputs, and return whether that worked."""
        expression = self._build_expression(equation)
        if expression is None or len([*iter_subexpressions(expression)]) > MAX_EXPRESSION_NODES:
            return False
        merged = VectorGroup()
        for group in filter(None, dict.fromkeys(map(self._open_groups.get, equation.inputs))):
            merged.equations += group.equations
            merged.expressions |= group.expressions
        merged.equations.append(equation)
        merged.expressions[equation.outputs[0]] = expression
        self._open_groups |= dict.fromkeys(merged.expressions, merged)
        return True

    def _close_groups(self, values: Sequence[int]) -> None:
        """Emit the open groups that compute any of `values`."""
        for group in filter(None, dict.fromkeys(map(self._open_groups.get, values))):
            for value in group.expressions:
                del self._open_groups[value]
            operations = {node for node in group.expressions.values() if isinstance(node, Apply)}
            is_worthwhile = len(operations) >= MIN_OPERATION_COUNT
            self._equations += [self._build_equation(group)] if is_worthwhile else group.equations

    def _build_equation(self, group: VectorGroup) -> Equation:
        members, operand_indices = set(group.equations), dict[int, int]()
        outputs = [
            value for value in group.expressions if not members.issuperset(self._users[value])
        ]
        avals = [self._graph.avals[value] for value in outputs]

        def renumber_load(load: Load) -> Load:
            return Load(operand_indices.setdefault(load.operand, len(operand_indices)), load.shape)

        expressions = [
            substitute_loads(group.expressions[value], renumber_load) for value in outputs
        ]
        kernel = VectorKernel(self._target, tuple(expressions), tuple(aval.shape for aval in avals))

        def call_kernel(*arrays: Any) -> list[Any]:
            results = kernel.compute_results([jnp.asarray(array, np.float32) for array in arrays])
            return [array.astype(aval.dtype) for array, aval in zip(results, avals, strict=True)]

        return Equation("vector_group", list(operand_indices), outputs, call_kernel)
