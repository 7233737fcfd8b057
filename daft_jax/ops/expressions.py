"""The expression IR: trees that define each element of a feature map `[B, H, W, C]`.

Kernels evaluate expressions as they load their inputs and store their results. Booleans are
represented by the floats 0 and 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from daft_jax.ops.geometry import Shape


class AxisIndexMap(NamedTuple):
    """Maps index `i` of a spatial axis to the operand's index `(i * step + start) // repeat`.

    If `is_clamped`, an index outside the operand reads its nearest edge.
    """

    step: int = 1
    start: int = 0
    repeat: int = 1
    is_clamped: bool = False

    def compose_slice(self, start: int, step: int) -> "AxisIndexMap":
        """Return the index map of the slice `[start::step]` of this axis."""
        return self._replace(step=self.step * step, start=self.start + self.step * start)

    def compute_indices(self, size: int) -> np.ndarray:
        """Return the operand's unclamped index for each `i` below `size`."""
        return (np.arange(size) * self.step + self.start) // self.repeat


IDENTITY_INDEX_MAP = AxisIndexMap()


@dataclass(frozen=True)
class Load:
    """An element of an operand, which is viewed with `shape`. Axes of size 1 are broadcast."""

    operand: int
    shape: Shape
    y_map: AxisIndexMap = IDENTITY_INDEX_MAP
    x_map: AxisIndexMap = IDENTITY_INDEX_MAP
    channel_offset: int = 0

    @property
    def is_resampled(self) -> bool:
        return not self.y_map == self.x_map == IDENTITY_INDEX_MAP

    @property
    def has_identity_indexing(self) -> bool:
        return self == Load(self.operand, self.shape)


@dataclass(frozen=True)
class Constant:
    value: float


@dataclass(frozen=True)
class ConvResult:
    """The result of the enclosing kernel's convolution at the current element."""


@dataclass(frozen=True)
class Apply:
    """An elementwise operation. `operation` is the name of a `jax.lax` primitive."""

    operation: str
    arguments: tuple["Expression", ...]


type Expression = Load | Constant | ConvResult | Apply


class ChannelSegment(NamedTuple):
    """A contiguous range of a feature map's channels. A concatenation has several segments."""

    expression: Expression
    channel_count: int


class Store(NamedTuple):
    """One result of a kernel: a full feature map, or its reduction over pixels or channels."""

    expression: Expression
    reduce_over: Literal["pixels", "channels"] | None = None
    reduction: Literal["sum", "max"] = "sum"


def iter_subexpressions(expression: Expression) -> Iterator[Expression]:
    """Yield the nodes of `expression` in preorder, duplicates included."""
    yield expression
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from iter_subexpressions(argument)


def collect_loads(expression: Expression) -> list[Load]:
    """Return the distinct loads of `expression`, in order of first occurrence."""
    nodes = iter_subexpressions(expression)
    return list(dict.fromkeys(node for node in nodes if isinstance(node, Load)))


def substitute_loads(
    expression: Expression, replace_fn: Callable[[Load], Expression]
) -> Expression:
    """Return `expression` with every load replaced by `replace_fn(load)`."""
    if isinstance(expression, Apply):
        arguments = tuple(substitute_loads(child, replace_fn) for child in expression.arguments)
        return Apply(expression.operation, arguments)
    return replace_fn(expression) if isinstance(expression, Load) else expression
