"""Comparison of a table file with its stored results, for a file that no fingerprint matches."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from daft_jax.results.markings import apply_calibration
from daft_jax.results.store import Results
from daft_jax.results.table_io import DECIMALS
from daft_jax.results.tables import TableLayout, build_chunk_table

ROWS = "the number of rows"  # stands for every column
TOLERANCE = 0.7 * 10**-DECIMALS  # above the rounding error, and below a change of the last digit
OPTIONAL_COLUMNS = {"seen"}  # absent from the oldest tables


def find_differing_columns(results: Results, path: Path, table_type: str) -> set[str]:
    """Return the columns in which `path` differs from the table that `results` would produce."""
    columns = compare_table(results, path, table_type)
    # The file has the stored scales, unless one was marked since they were stored.
    if columns and all(name.endswith("_mm") for name in columns):
        return compare_table(apply_calibration(results), path, table_type)
    return columns


def compare_table(results: Results, path: Path, table_type: str) -> set[str]:
    is_csv, layout = path.suffix.lower() != ".parquet", TableLayout.from_results(results)
    expected_chunks = (
        build_chunk_table(layout, result, chunk, table_type, is_csv)
        for result in results.record.recordings
        for chunk in results.iter_chunks(result)
    )
    try:
        table = (
            pl.scan_csv(path, infer_schema=False, glob=False)
            if is_csv
            else pl.scan_parquet(path, glob=False)
        )
        reader, differences = RowReader(iter(table.collect_batches())), set[str]()
        for expected in expected_chunks:
            if len(actual := reader.read_rows(len(expected))) != len(expected):
                return {ROWS}
            actual_names, expected_names = set(actual.columns), set(expected.columns)
            differences |= actual_names - expected_names
            differences |= expected_names - actual_names - OPTIONAL_COLUMNS
            differences |= {
                name
                for name in (actual_names & expected_names) - differences
                if not are_columns_equal(actual[name], expected[name])
            }
        return {ROWS} if len(reader.read_rows(1)) else differences
    except pl.exceptions.PolarsError:
        return {ROWS}


class RowReader:
    """Reads consecutive rows from batches of any size."""

    def __init__(self, batches: Iterator[pl.DataFrame]) -> None:
        self._batches, self._buffer = batches, next(batches, pl.DataFrame())

    def read_rows(self, row_count: int) -> pl.DataFrame:
        """Return the next `row_count` rows, or all that remain."""
        while len(self._buffer) < row_count and (batch := next(self._batches, None)) is not None:
            self._buffer = pl.concat([self._buffer, batch])
        rows, self._buffer = self._buffer[:row_count], self._buffer[row_count:]
        return rows


def are_columns_equal(actual: pl.Series, expected: pl.Series) -> bool:
    """Compare numbers to the precision of a CSV file, and text without its formula escape."""
    actual_numbers, expected_numbers = (
        column.cast(pl.Float64, strict=False) for column in (actual, expected)
    )
    is_close = (actual_numbers - expected_numbers).abs() <= (
        TOLERANCE if expected.dtype.is_float() else 0
    )
    is_different = ~is_close.fill_null(False)
    actual_texts, expected_texts = (
        column.filter(is_different).cast(pl.String).str.strip_prefix("'").fill_null("")
        for column in (actual, expected)
    )
    return (actual_texts == expected_texts).all()
