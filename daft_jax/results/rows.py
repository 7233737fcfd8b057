"""The `.npy` file that holds a recording's contours, with one structured row per frame."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from daft_jax.results.migration import (
    migrate_row_fields,
)
from daft_jax.tracking.contours import Contours
from daft_jax.utils.files import write_atomically

ROW_DTYPE = np.dtype(
    [
        (name, array.dtype, array.shape[1:])
        for name, array in Contours.create_blank(0).to_arrays().items()
        if name != "source"
    ]
)


def write_rows(chunks: Iterable[Contours], path: Path) -> None:
    """Stream `chunks` to a `.npy` file of `ROW_DTYPE`."""

    def write_header(file: BinaryIO, row_count: int) -> None:
        # NumPy pads the header, so it can be rewritten in place with a larger shape.
        header = {"descr": ROW_DTYPE.descr, "fortran_order": False, "shape": (row_count,)}
        np.lib.format.write_array_header_1_0(file, header)

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        write_header(file, row_count := 0)
        for chunk in chunks:
            rows = np.empty(len(chunk), ROW_DTYPE)
            for name in ROW_DTYPE.names or ():
                rows[name] = getattr(chunk, name)
            file.write(rows.data)
            row_count += len(rows)
        file.seek(0)
        write_header(file, row_count)


def split_row_fields(rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return one array for each field of `ROW_DTYPE`, without copying `rows`."""
    return migrate_row_fields({name: rows[name] for name in rows.dtype.names or ()})


def is_rows_file_complete(path: Path, frame_count: int) -> bool:
    try:
        return len(np.lib.format.open_memmap(path, "r")) == frame_count
    except OSError, ValueError:
        return False
