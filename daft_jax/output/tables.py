"""Conversion of stored results to a data frame."""

from pathlib import Path

import polars as pl

from daft_jax.corpus.refresh import refresh_results
from daft_jax.results.store import Results
from daft_jax.results.tables import iter_table_chunks


def read_table(results: Results | str | Path, kind: str = "contours") -> pl.DataFrame:
    """Read results as a tidy table, with all corrections and marked calibrations applied.

    Args:
        results: The results, or the path of their table.
        kind: The type of table: "contours" or "polar" (100 rows per frame), "landmarks" (14 rows
            per frame) or "measures" (one row per frame).

    Returns:
        A Polars data frame whose first columns are `source`, `frame` and `time_s`.

    Raises:
        InputError: The results cannot be read, or `kind` is "polar" and a recording has no scale
            or probe origin.
    """
    return pl.concat(iter_table_chunks(refresh_results(results), kind))
