"""Fusion groups and their schedule. Each group is one pass over memory, and becomes one kernel."""

import collections
import dataclasses
import heapq
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from daft_jax.ops.cpu.backend import CpuTarget
from daft_jax.ops.cpu.elementwise import ElementwiseKernel
from daft_jax.ops.cpu.lowering import (
    build_convolution_kernel,
    build_gradient_kernel,
    call_convolution_kernel,
    call_gradient_kernel,
)
from daft_jax.ops.expressions import (
    ChannelSegment,
    Expression,
    Load,
    Store,
    collect_loads,
    iter_subexpressions,
    substitute_loads,
)
from daft_jax.ops.fusion.graph import Equation
from daft_jax.ops.geometry import ConvGeometry, Role, Shape

MAX_STORES_PER_GROUP = 6  # more would spill registers
MAX_TREE_SIZE = 4096  # nodes, duplicates included; each reuse of a value can double their number


@dataclass(frozen=True)
class FusedConvolution:
    """A convolution of the concatenated `segments` with the graph value `weights`.

    A weight gradient has no `weights`, and its two segments are the input and the cotangent.
    """

    result_role: Role
    geometry: ConvGeometry
    segments: tuple[ChannelSegment, ...]
    weights: int | None = None
    scope: str = ""


@dataclass(eq=False)
class FusionGroup:
    """Stores over feature maps of one `shape`, optionally as the epilogue of a convolution.

    The keys of `stores` and the operands of all loads are value IDs of the graph.
    """

    shape: Shape
    stores: dict[int, Store] = field(default_factory=dict)
    convolution: FusedConvolution | None = None

    @property
    def outputs(self) -> list[int]:
        return list(self.stores)

    @property
    def inputs(self) -> list[int]:
        """The values that the expressions load, followed by the convolution's weights, if any."""
        sources: list[ChannelSegment | Store] = [*self.stores.values()]
        sources += self.convolution.segments if self.convolution else ()
        operands = dict.fromkeys(
            load.operand for source in sources for load in collect_loads(source.expression)
        )
        weights = self.convolution.weights if self.convolution else None
        return [*operands, *([] if weights is None else [weights])]

    def find_live_maps(self) -> set[int]:
        """Return the full feature maps that this group's stores load or produce."""
        loaded_maps = {
            operand
            for store in self.stores.values()
            for operand in find_full_map_operands(store.expression)
        }
        stored_maps = {value for value, store in self.stores.items() if not store.reduce_over}
        return loaded_maps | stored_maps

    def inline_outputs(self, expression: Expression) -> Expression:
        """Replace the loads of this group's outputs with their expressions."""

        def inline_load(load: Load) -> Expression:
            return self.stores[load.operand].expression if load.operand in self.stores else load

        return substitute_loads(expression, inline_load)

    def as_equation(self, target: CpuTarget, has_static_weights: bool) -> Equation:
        inputs, convolution = self.inputs, self.convolution

        def renumber_operands(source: Any) -> Any:
            """Replace value IDs with argument indices, so that equal kernels are compiled once."""
            expression = substitute_loads(
                source.expression,
                lambda load: dataclasses.replace(load, operand=inputs.index(load.operand)),
            )
            return source._replace(expression=expression)

        stores = tuple(map(renumber_operands, self.stores.values()))

        segments = [*map(renumber_operands, convolution.segments if convolution else ())]
        kernel: Any
        if convolution is None:
            kernel = ElementwiseKernel(target, self.shape, stores)
        elif convolution.result_role == "kernel":
            expressions = segments[0].expression, segments[1].expression
            kernel = build_gradient_kernel(target, convolution.geometry, *expressions)
        else:
            kernel = build_convolution_kernel(
                target,
                convolution.result_role,
                convolution.geometry,
                segments,
                stores,
                has_static_weights,
            )

        def call_kernel(*arrays: Any) -> Sequence[Any]:
            arrays = tuple(
                array.astype("float32") if array.dtype == bool else array for array in arrays
            )
            if convolution is None:
                return kernel(*arrays)
            result_role, geometry = convolution.result_role, convolution.geometry
            if result_role == "kernel":
                return [call_gradient_kernel(kernel, geometry, arrays)]
            return call_convolution_kernel(kernel, result_role, geometry, arrays[-1], arrays[:-1])

        params = {"group": self, "kernel": kernel}
        return Equation("fusion_group", inputs, self.outputs, call_kernel, params)


type ScheduleStep = FusionGroup | Equation


def find_full_map_operands(expression: Expression) -> list[int]:
    """Return the operand of each load that is broadcast over neither channels nor all pixels."""
    loads = collect_loads(expression)
    return [load.operand for load in loads if load.shape[3] > 1 < max(load.shape[1:3])]


class FusionSchedule:
    """The dependency graph of the fusion groups and of the equations that XLA executes."""

    def __init__(self) -> None:
        self._steps: list[ScheduleStep] = []
        self._producers: dict[int, ScheduleStep] = {}
        self._inputs: dict[ScheduleStep, list[int]] = {}

    def add_step(self, step: ScheduleStep) -> None:
        """Append `step`, or update its dependencies if it is already scheduled."""
        if step not in self._inputs:
            self._steps.append(step)
        self._inputs[step] = step.inputs
        self._producers |= dict.fromkeys(step.outputs, step)

    def schedule_store(self, value: int, store: Store, shape: Shape) -> None:
        """Add `store` to the latest group that it can be fused into, or else to a new group."""
        groups = (step for step in reversed(self._steps) if isinstance(step, FusionGroup))
        group = next(
            (group for group in groups if group.shape == shape and self._can_fuse(group, store)),
            FusionGroup(shape),
        )
        group.stores[value] = store._replace(expression=group.inline_outputs(store.expression))
        self.add_step(group)

    def _can_fuse(self, group: FusionGroup, store: Store) -> bool:
        """Return whether `store` shares a feature map with `group`, and can legally join it."""
        if len(group.stores) >= MAX_STORES_PER_GROUP:
            return False
        if not group.find_live_maps().intersection(find_full_map_operands(store.expression)):
            return False
        loads = collect_loads(store.expression)
        internal_loads = [load for load in loads if load.operand in group.stores]
        if group.convolution and (
            group.convolution.result_role == "kernel"
            or store.reduce_over == "channels"
            or not internal_loads
        ):
            return False
        # Within a group, only the current element of an unreduced output is available.
        if any(
            load != Load(load.operand, group.shape) or group.stores[load.operand].reduce_over
            for load in internal_loads
        ):
            return False
        nodes = iter_subexpressions(group.inline_outputs(store.expression))
        if any(itertools.islice(nodes, MAX_TREE_SIZE, None)):
            return False
        external_inputs = (load.operand for load in loads if load not in internal_loads)
        return group not in self._find_ancestors(external_inputs)  # otherwise a cycle would form

    def _find_ancestors(self, values: Iterable[int]) -> set[ScheduleStep]:
        ancestors, worklist = set(), list(values)
        while worklist:
            if (step := self._producers.get(worklist.pop())) and step not in ancestors:
                ancestors.add(step)
                worklist += self._inputs[step]
        return ancestors

    def build_equations(
        self, outputs: Sequence[int], target: CpuTarget, has_static_weights: bool
    ) -> list[Equation]:
        """Return the steps that `outputs` depend on, in topological order, without dead stores."""
        live_values, equations = set(outputs), []
        for step in self._iter_reverse_topological():
            if live_values.intersection(step.outputs):
                if isinstance(step, FusionGroup):
                    step.stores = {
                        value: store for value, store in step.stores.items() if value in live_values
                    }
                live_values.update(step.inputs)
                equations.append(
                    step.as_equation(target, has_static_weights)
                    if isinstance(step, FusionGroup)
                    else step
                )
        return equations[::-1]

    def _iter_reverse_topological(self) -> Iterable[ScheduleStep]:
        """Yield each step after all of its users, breaking ties by reverse program order."""
        indices = {step: index for index, step in enumerate(self._steps)}
        predecessors = [
            {
                indices[self._producers[value]]
                for value in self._inputs[step]
                if value in self._producers
            }
            for step in self._steps
        ]
        out_degree = collections.Counter(index for sources in predecessors for index in sources)
        ready_heap = sorted(-index for index in indices.values() if not out_degree[index])
        while ready_heap:
            index = -heapq.heappop(ready_heap)
            yield self._steps[index]
            for predecessor in predecessors[index]:
                out_degree[predecessor] -= 1
                if not out_degree[predecessor]:
                    heapq.heappush(ready_heap, -predecessor)
