"""The transforms of Winograd's minimal filtering algorithm F(m×m, r×r) (Lavin and Gray 2016).

Y = Aᵀ [(G k Gᵀ) ⊙ (Bᵀ d B)] A, where d is an n×n input window and n = m + r − 1. Summed over
channels, the elementwise products become n² matrix multiplications. F(6×6, 3×3) needs a fifth of
the multiplications of a direct convolution.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daft_jax.ops.cpu.builder import FloatPointer, Index, KernelBuilder, Value

# The last point is infinity. The points p and -p share subexpressions.
INTERPOLATION_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
MAX_WINDOW_SIZE = len(INTERPOLATION_POINTS) + 1

type ColumnLoader = Callable[[Index], Sequence[Value]]


class WinogradMatrices(NamedTuple):
    output: np.ndarray  # Aᵀ [m, n]
    filter: np.ndarray  # G [n, r]
    input: np.ndarray  # Bᵀ [n, n]


@functools.cache
def compute_matrices(tile_size: int, filter_size: int) -> WinogradMatrices:
    """Derive the matrices by Toom-Cook, scaled so that Bᵀ holds short binary fractions."""
    window_size = tile_size + filter_size - 1

    def build_vandermonde(term_count: int) -> np.ndarray:
        finite_rows = np.vander(INTERPOLATION_POINTS[: window_size - 1], term_count, True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    interpolation = np.linalg.inv(build_vandermonde(window_size)).T
    row_scales = np.array([[row[np.abs(row) > 1e-9][-1]] for row in interpolation])
    return WinogradMatrices(
        build_vandermonde(tile_size).T,
        build_vandermonde(filter_size) * row_scales,
        (interpolation / row_scales).round(9),
    )


def emit_weighted_sum(weights: np.ndarray, values: Sequence[Value]) -> Value:
    """Emit `weights @ values`, starting from a unit weight so that each other term is one FMA."""
    terms = [
        (float(weight), value) for weight, value in zip(weights, values, strict=True) if weight
    ]
    (weight, total), *other_terms = sorted(terms, key=lambda term: term[0] != 1)
    total = total * weight
    for weight, value in other_terms:
        total = total - value if weight == -1 else total + value * weight
    return total


def differ_only_in_signs(lhs: np.ndarray, rhs: np.ndarray) -> bool:
    """Return whether `rhs` equals `lhs` with some, but not all, of its elements negated."""
    is_equal, is_negated = np.isclose(lhs, rhs), np.isclose(lhs, -rhs)
    return bool((is_equal | is_negated).all() and not is_equal.all() and not is_negated.all())


def emit_matvec(matrix: np.ndarray, values: Sequence[Value]) -> list[Value]:
    """Emit `matrix @ values`, sharing the sums and differences of the points p and -p."""
    matrix, values = matrix.copy(), list(values)
    for index in range(1, len(values) - 1, 2) if len(matrix) < len(values) else ():
        column, next_column = matrix[:, index].copy(), matrix[:, index + 1].copy()
        if differ_only_in_signs(column, next_column):
            lhs, rhs = values[index : index + 2]
            values[index : index + 2] = lhs + rhs, lhs - rhs
            is_equal = np.isclose(column, next_column)
            matrix[:, index], matrix[:, index + 1] = column * is_equal, column * ~is_equal
    results: list[Value] = []
    while (index := len(results)) < len(matrix):
        row = matrix[index]
        if index + 1 < len(matrix) and differ_only_in_signs(row, matrix[index + 1]):
            is_equal = np.isclose(row, matrix[index + 1])
            even, odd = (emit_weighted_sum(row * mask, values) for mask in (is_equal, ~is_equal))
            results += [even + odd, even - odd]
        else:
            results.append(emit_weighted_sum(row, values))
    return results


def transform_tile(
    builder: KernelBuilder, matrix: np.ndarray, load_column: ColumnLoader
) -> Iterator[tuple[Index, list[Value]]]:
    """Yield each row of M X Mᵀ with its index. M is `matrix`, and `load_column` loads X."""
    intermediate = builder.allocate_vectors(matrix.size)
    transform_columns(builder, matrix, load_column, intermediate)
    return transform_rows(builder, matrix, intermediate)


def transform_columns(
    builder: KernelBuilder, matrix: np.ndarray, load_column: ColumnLoader, destination: FloatPointer
) -> None:
    """Store M X in row-major order."""
    width = matrix.shape[1]
    for x in builder.emit_for(width):
        for y, vector in enumerate(emit_matvec(matrix, load_column(x))):
            destination.store((y * width + x) * builder.lanes, vector)


def transform_rows(
    builder: KernelBuilder, matrix: np.ndarray, source: FloatPointer
) -> Iterator[tuple[Index, list[Value]]]:
    """Yield each row of (M X) Mᵀ with its index, where `source` holds M X."""
    height, width = matrix.shape
    for y in builder.emit_for(height):
        row = source + y * width * builder.lanes
        yield y, emit_matvec(matrix, [row.load(x * builder.lanes) for x in range(width)])
