"""`explain`: a report of what `fuse` compiles to kernels, and what it leaves to XLA."""

import collections
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr

from daft_jax.ops import options
from daft_jax.ops.convolution import convolution_p
from daft_jax.ops.cpu.backend import get_host_target, get_kernel_unavailability_reason
from daft_jax.ops.cpu.lowering import get_unsupported_reason
from daft_jax.ops.expressions import (
    Apply,
    ChannelSegment,
    Store,
    collect_loads,
    iter_subexpressions,
)
from daft_jax.ops.fusion.expression_builders import ELEMENTWISE_PRIMITIVES
from daft_jax.ops.fusion.graph import Equation, ProgramGraph
from daft_jax.ops.fusion.lax_convolutions import LAX_CONVOLUTION, match_convolution
from daft_jax.ops.fusion.passes import MIN_PROGRAM_MULTIPLY_COUNT, build_fused_graph, iter_bodies
from daft_jax.ops.fusion.tracing import trace_without_updates
from daft_jax.ops.geometry import MIN_CHANNELS, Shape

ROLE_NAMES = {"output": "forward", "input": "transposed", "kernel": "weight gradient"}
MIN_REPORTED_SIZE = 2**12  # elements; operations on smaller arrays are only counted


class ConvolutionReport(NamedTuple):
    """One convolution. `algorithm` is "XLA" if it has no kernel, and `details` then say why."""

    scope: str
    description: str
    algorithm: str
    details: str

    def __str__(self) -> str:
        heading = f"{self.scope}: {self.description}".removeprefix(": ")
        return f"{heading}\n      {self.algorithm}; {self.details}"


@dataclass(repr=False)
class Explanation:
    """The result of `explain`. Its string is the report."""

    convolutions: list[ConvolutionReport] = field(default_factory=list)
    other_kernels: list[str] = field(default_factory=list)
    xla_operations: dict[str, collections.Counter[str]] = field(default_factory=dict)  # by reason

    def __repr__(self) -> str:
        kernel_count = sum(report.algorithm != "XLA" for report in self.convolutions)
        heading = f"Convolutions ({kernel_count} of {len(self.convolutions)} in kernels)"
        sections: dict[str, Sequence[Any]] = {
            heading: self.convolutions,
            "Other kernels": self.other_kernels,
            "Left to XLA": [
                f"{reason}: {', '.join(f'{count} {name}' for name, count in counts.most_common())}"
                for reason, counts in self.xla_operations.items()
            ],
        }
        return "\n\n".join(
            "\n  ".join([title, *map(str, entries)])
            for index, (title, entries) in enumerate(sections.items())
            if entries or not index
        )


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """Report how `jax.jit(fuse(function))` runs on one CPU device, without compiling or running it.

    Args:
      function: A function that `fuse` accepts, or its result.
      *args: Its arguments. `jax.ShapeDtypeStruct` may replace an array.
      **kwargs: Its keyword arguments.

    Returns:
      A report to print. It lists each convolution with its algorithm and the operations fused into
      it, the other kernels, and the operations left to XLA with the reason.

    Examples:
      >>> import daft_jax, jax, jax.numpy as jnp
      >>> from flax import linen as nn
      >>> model, images = nn.Conv(32, (3, 3)), jnp.ones((2, 64, 64, 32))
      >>> report = daft_jax.explain(model.apply, model.init(jax.random.key(0), images), images)
      >>> len(report.convolutions)
      1
    """
    program, explanation = trace_without_updates(function, args, kwargs), Explanation()
    reason = get_kernel_unavailability_reason()
    if options.context.value.plain:
        reason = "`plain_operations` is active"
    elif program.effects:
        reason = "the function has side effects, such as `jax.debug.print` or a `jax.Ref`"
    add_program(explanation, program, reason)
    return explanation


def add_program(explanation: Explanation, program: ClosedJaxpr, reason: str | None) -> None:
    """Add the equations of `program`. `reason` says why none can have a kernel, if that is so."""
    graph = ProgramGraph(program) if reason else build_fused_graph(program, get_host_target())
    if not reason and not any(equation.name == "fusion_group" for equation in graph.equations):
        local_reason = (
            f"kernels need {MIN_PROGRAM_MULTIPLY_COUNT:,} multiplications in convolutions"
        )
    else:
        local_reason = reason or ""
    for equation in graph.equations:
        if equation.name == "fusion_group":
            add_group(explanation, equation)
        elif equation.name in {LAX_CONVOLUTION, convolution_p.name}:
            operand_shapes = (format_shape(graph.get_shape(value)) for value in equation.inputs)
            details = reason or get_convolution_reason(graph, equation) or local_reason
            explanation.convolutions.append(
                ConvolutionReport(equation.scope, " by ".join(operand_shapes), "XLA", details)
            )
        elif bodies := list(iter_bodies(equation)):
            for body in bodies:
                add_program(explanation, body, reason)
        elif equation.name not in ("", "vector_group"):
            key = local_reason or get_operation_reason(graph, equation)
            explanation.xla_operations.setdefault(key, collections.Counter())[equation.name] += 1


def format_shape(shape: Shape) -> str:
    return "×".join(map(str, shape))


def add_group(explanation: Explanation, equation: Equation) -> None:
    group, kernel = equation.params["group"], equation.params["kernel"]
    stores = describe_expressions(list(group.stores.values()))
    if (convolution := group.convolution) is None:
        explanation.other_kernels.append(f"{format_shape(group.shape)}: {stores}")
        return
    geometry, role, plan = convolution.geometry, convolution.result_role, kernel.plan
    settings = {
        "stride": max(geometry.stride),
        "dilation": geometry.dilation,
        "groups": geometry.feature_group_count,
    }
    description = ", ".join(
        [
            f"{ROLE_NAMES[role]} {format_shape(geometry.kernel)} on {format_shape(geometry.input)}",
            *(f"{name} {size}" for name, size in settings.items() if size > 1),
        ]
    )
    algorithm = plan.algorithm
    if plan.tiling.is_winograd:
        sizes = plan.tiling.tile_shape, plan.tiling.geometry.kernel[:2]
        algorithm = f"Winograd F({', '.join(map(format_shape, sizes))})"
    loads = describe_expressions(convolution.segments)
    if role != "kernel" and len(convolution.segments) > 1:
        loads = f"concatenate, {loads}".removesuffix(", nothing")
    details = f"fused before: {loads}; fused after: {stores}"
    explanation.convolutions.append(
        ConvolutionReport(convolution.scope, description, algorithm, details)
    )


def describe_expressions(sources: Sequence[ChannelSegment | Store]) -> str:
    """List the distinct operations of `sources`, operands first."""
    names: list[str] = []
    for source in sources:
        if not all(load.has_identity_indexing for load in collect_loads(source.expression)):
            names.append("slice, pool or upsample")
        nodes: Iterable[Any] = reversed(list(iter_subexpressions(source.expression)))
        names += [node.operation for node in nodes if isinstance(node, Apply)]
        if isinstance(source, Store) and source.reduce_over:
            names.append(f"{source.reduction} over {source.reduce_over}")
    return ", ".join(dict.fromkeys(names)) or "nothing"


def get_convolution_reason(graph: ProgramGraph, equation: Equation) -> str | None:
    if equation.name == LAX_CONVOLUTION:
        match = match_convolution(graph, equation)
        return match if isinstance(match, str) else None
    if (dtype := graph.avals[equation.outputs[0]].dtype) != np.float32:
        return f"its type is {dtype}, so it is lowered alone, to a kernel if it is large"
    return get_unsupported_reason(equation.params["result_role"], equation.params["geometry"])


def get_operation_reason(graph: ProgramGraph, equation: Equation) -> str:
    avals = [graph.avals[value] for value in equation.inputs + equation.outputs]
    large_avals = [aval for aval in avals if getattr(aval, "size", 0) >= MIN_REPORTED_SIZE]
    if not large_avals:
        return "the arrays are small"
    if any(aval.dtype not in (np.float32, bool) for aval in large_avals):
        return "the type is not float32"
    if equation.name not in ELEMENTWISE_PRIMITIVES:
        return "no kernel fuses this operation in this form"
    return f"the arrays are not a convolution's feature maps of at least {MIN_CHANNELS} channels"
