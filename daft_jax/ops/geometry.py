"""The static description of a convolution: its shapes, stride, padding and dilation."""

import math
from typing import Literal, NamedTuple

type Shape = tuple[int, ...]
type Role = Literal["input", "kernel", "output"]

ROLES: tuple[Role, ...] = ("input", "kernel", "output")
MIN_CHANNELS = 4  # with fewer, most lanes of a channel vector would be unused


class ConvGeometry(NamedTuple):
    """The static parameters of a convolution.

    Attributes:
      input: Input shape `[batch, height, width, channels]`.
      kernel: Filter shape `[rows, columns, channels, features]`. In a grouped convolution,
        `channels` are those of one feature group.
      output: Output shape `[batch, output_height, output_width, features]`.
      stride: Stride along `(y, x)`.
      padding: Zero padding at the top and left. `output` determines the bottom and right.
      dilation: Filter dilation of both spatial axes.
    """

    input: Shape
    kernel: Shape
    output: Shape
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)
    dilation: int = 1

    @property
    def multiply_count(self) -> int:
        """The number of multiplications in a direct convolution."""
        return math.prod(self.output[:3]) * math.prod(self.kernel)

    @property
    def feature_group_count(self) -> int:
        return self.input[3] // self.kernel[2]

    @property
    def is_depthwise(self) -> bool:
        """Whether each channel is filtered separately, to give one feature."""
        return self.kernel[2] == 1 < self.input[3] == self.output[3]

    @property
    def has_disjoint_windows(self) -> bool:
        """Whether every input pixel lies in exactly one convolution window."""
        covered_sizes = tuple(
            size * stride for size, stride in zip(self.output[1:3], self.stride, strict=True)
        )
        covers_input = self.padding == (0, 0) and covered_sizes == self.input[1:3]
        return covers_input and self.dilation == 1 and self.kernel[:2] == self.stride

    @property
    def is_pointwise(self) -> bool:
        """Whether each output pixel depends only on the input pixel at its position."""
        return self.stride == (1, 1) and self.has_disjoint_windows

    def replace_channel_count(self, channel_count: int) -> "ConvGeometry":
        """Return this ungrouped convolution with another number of input channels."""
        return self._replace(
            input=(*self.input[:3], channel_count),
            kernel=(*self.kernel[:2], channel_count, self.kernel[3]),
        )

    def get_shape(self, role: Role) -> Shape:
        return getattr(self, role)

    def compute_padding_pairs(self) -> list[tuple[int, int]]:
        """Return the padding as `[(top, bottom), (left, right)]`."""
        pairs = []
        for axis, before in enumerate(self.padding):
            dilated_size = (self.kernel[axis] - 1) * self.dilation + 1
            padded_size = (self.output[axis + 1] - 1) * self.stride[axis] + dilated_size
            pairs.append((before, max(padded_size - before - self.input[axis + 1], 0)))
        return pairs


def get_operand_roles(result_role: Role) -> list[Role]:
    """Return the roles of the two operands from which the `result_role` array is computed."""
    return [role for role in ROLES if role != result_role]


def is_vectorisable(shape: Shape) -> bool:
    """Return whether `shape` is that of a feature map with enough channels to fill vectors."""
    return len(shape) == 4 and shape[3] >= MIN_CHANNELS and max(shape[1:3]) > 1
