"""Writing data frames as CSV or Parquet, with text that a spreadsheet will not evaluate."""

import contextlib
import functools
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from daft_jax.results.store import Results
from daft_jax.utils.files import Output, OutputError, reserve_output
from daft_jax.utils.streams import map_in_parallel
from daft_jax.utils.temporary_files import get_chunk_directory, remove_path

TABLE_SUFFIXES = (".csv", ".parquet")
DECIMALS = 3
# Labels such as @U, @: and @`. Without a bracket, bar or operator, they cannot call a function.
SAMPA_SCHWA = re.compile(r"@[\w@:`\\{}~'\"%?. ]*")
SIGNED_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")


@functools.lru_cache  # the same source name is escaped for every frame
def escape_formula(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet could evaluate it as a formula."""
    is_harmless = SAMPA_SCHWA.fullmatch(text) or SIGNED_NUMBER.fullmatch(text)
    return "'" + text if re.match(r"\s*[=+\-@].", text, re.DOTALL) and not is_harmless else text


def escape_formulas(table: pl.DataFrame) -> pl.DataFrame:
    """Apply `escape_formula` to every string cell and column name."""
    for name in (name for name, dtype in table.schema.items() if dtype == pl.String):
        texts = table[name].unique().drop_nulls()
        if replacements := {
            text: escaped_text for text in texts if (escaped_text := escape_formula(text)) != text
        }:
            table = table.with_columns(table[name].replace(replacements))
    return table.rename(escape_formula)


def reserve_scores_table(
    path: str | Path, writer: str, inputs: Iterable[str | Path] = ()
) -> Output:
    """Reserve the output table of `evaluate` or `recognise`."""
    return reserve_output(path, writer, suffixes=TABLE_SUFFIXES, inputs=inputs)


def encode_scores(table: pl.DataFrame, suffix: str = ".csv") -> bytes:
    """Encode a small table as Parquet, or as CSV with formulas escaped."""
    buffer = io.BytesIO()
    if suffix == ".parquet":
        table.write_parquet(buffer)
    else:
        escape_formulas(table).write_csv(buffer)
    return buffer.getvalue()


def write_scores(table: pl.DataFrame, output: Output) -> None:
    output.write_bytes(encode_scores(table, output.suffix))


def write_table_chunks(
    tables: Iterable[pl.DataFrame], output: Output, results: Results, decimals: int = DECIMALS
) -> None:
    """Write the concatenation of `tables`. For CSV, their formulas must already be escaped."""
    if output.suffix == ".parquet":
        write_parquet(tables, output, {"daft-jax": results.encode_provenance()})
        return

    def encode_csv(indexed_table: tuple[int, pl.DataFrame]) -> memoryview:
        (index, table), buffer = indexed_table, io.BytesIO()
        # Polars writes decimals four times as fast as floats, with the same digits.
        decimal_columns = pl.col(pl.Float32).cast(pl.Decimal(scale=decimals), strict=False)
        table = table.with_columns(decimal_columns)
        table.write_csv(buffer, include_header=not index, float_precision=decimals)
        return buffer.getbuffer()

    with output.write_atomically() as temporary_path, temporary_path.open("wb") as file:
        file.writelines(map_in_parallel(encode_csv, enumerate(tables)))


def write_parquet(
    tables: Iterable[pl.DataFrame], output: Output, metadata: dict[str, str] | None = None
) -> None:
    """Write the concatenation of `tables`, holding only one in memory at a time."""
    with output.write_atomically() as temporary_path, contextlib.ExitStack() as stack:
        (chunk_directory := get_chunk_directory(temporary_path)).mkdir(0o700, exist_ok=True)
        stack.callback(remove_path, chunk_directory)
        chunk_paths: list[Path] = []
        for table in tables:
            chunk_paths.append(Path(chunk_directory, f"{len(chunk_paths)}.parquet"))
            with wrap_polars_write_errors(output):
                table.write_parquet(chunk_paths[-1], compression="lz4")
        with wrap_polars_write_errors(output):
            pl.scan_parquet(chunk_paths, glob=False).sink_parquet(temporary_path, metadata=metadata)


@contextlib.contextmanager
def wrap_polars_write_errors(output: Output) -> Iterator[None]:
    """Convert `ComputeError`, which Polars raises for a full disk, to `OutputError`."""
    try:
        yield
    except pl.exceptions.ComputeError as error:
        raise OutputError(f"cannot write {output.path}: {error}") from error
