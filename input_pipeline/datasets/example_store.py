"""A cached on-disk array of prepared examples, with random access."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from input_pipeline.datasets.examples import Example
from input_pipeline.utils.cache import get_or_create_entry_path

CACHE_VERSION = 4  # increment when the views, `make_example`, `make_canvas` or `pack_canvas` change
DTYPE_FILE, RECORDS_FILE = "dtype.npy", "records.bin"


class ExampleStore:
    """Examples of identical shapes, stored as a NumPy structured array and read on demand.

    Args:
        cache_key: Identifies the content of `examples`.
        examples: Consumed only if the cache has no valid entry for `cache_key`.

    Attributes:
        shapes: The shape of each feature of one example.
    """

    def __init__(self, cache_key: str, examples: Iterable[Example]) -> None:
        directory = get_or_create_entry_path(
            "datasets", f"{CACHE_VERSION}-{cache_key}", lambda path: write_examples(examples, path)
        )
        self._path, self._dtype = directory / RECORDS_FILE, np.load(directory / DTYPE_FILE).dtype
        self._example_count = self._path.stat().st_size // self._dtype.itemsize
        self.shapes = {name: self._dtype[name].shape for name in self._dtype.names}

    def __len__(self) -> int:
        return self._example_count

    def __getitem__(self, indices: Sequence[int] | np.ndarray) -> Example:
        """Return the examples at `indices`, stacked along a new first axis."""
        # A subarray dtype appends its shape to the array's.
        batch = {name: np.empty(len(indices), self._dtype[name]) for name in self.shapes}
        # Not `np.memmap`, whose read-ahead multiplies the disk traffic of random access.
        with self._path.open("rb", buffering=0) as file:
            for row, index in enumerate(indices):
                file.seek(int(index) * self._dtype.itemsize)
                for array in batch.values():
                    destination = array[row : row + 1]
                    if file.readinto(destination.data) != destination.nbytes:
                        raise OSError(f"{self._path}: unexpected end of file in example {index}")
        return batch


def write_examples(examples: Iterable[Example], directory: Path) -> None:
    """Create `directory` and stream `examples` into it, with the first example's shapes."""
    examples = iter(examples)
    first_example = next(examples)
    dtype = np.dtype([(name, array.dtype, array.shape) for name, array in first_example.items()])
    directory.mkdir()
    np.save(directory / DTYPE_FILE, np.empty(0, dtype))
    with (directory / RECORDS_FILE).open("wb") as file:
        for example in itertools.chain([first_example], examples):
            record = np.array(tuple(example[name] for name in first_example), dtype)
            file.write(record.tobytes())
