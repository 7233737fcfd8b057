import os

import chex
import numpy as np
import pytest

from input_pipeline.augment.sources import MAX_MATERIALIZED_PERMUTATION, CanvasSource
from input_pipeline.datasets.example_store import DTYPE_FILE, RECORDS_FILE, ExampleStore

EXAMPLES = [{"image": np.full((3, 2), n, np.uint8), "present": np.array(n > 1)} for n in range(5)]


def flip_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE_FUNCTIONS = [flip_bit, lambda path: os.truncate(path, 16), lambda path: path.unlink()]


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("DAFT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_store_arbitrary_indices_returns_stacked_examples():
    store, indices = ExampleStore("five", EXAMPLES), [4, 0, 4]
    assert store.shapes == {"image": (3, 2), "present": ()}
    expected = {name: np.stack([EXAMPLES[i][name] for i in indices]) for name in store.shapes}
    chex.assert_trees_all_equal(store[indices], expected, strict=True)


def test_store_file_truncated_after_opening_raises(cache_directory):
    store = ExampleStore("five", EXAMPLES)
    os.truncate(*cache_directory.glob(f"datasets/*/{RECORDS_FILE}"), 16)
    with pytest.raises(OSError, match="end of file in example 4"):
        store[[0, 4]]


def test_store_valid_cache_entry_is_reused():
    ExampleStore("five", EXAMPLES)
    assert len(ExampleStore("five", EXAMPLES[:1])) == 5


def test_store_unwritable_cache_still_stores_examples(monkeypatch):
    monkeypatch.setenv("DAFT_CACHE", os.devnull)
    assert ExampleStore("five", EXAMPLES)[[3]]["present"].tolist() == [True]


@pytest.mark.parametrize("filename", [DTYPE_FILE, RECORDS_FILE])
@pytest.mark.parametrize("damage", DAMAGE_FUNCTIONS)
def test_store_damaged_file_is_rewritten(cache_directory, damage, filename):
    expected = ExampleStore("five", EXAMPLES)[range(5)]
    damage(*cache_directory.glob(f"datasets/*/{filename}"))
    chex.assert_trees_all_equal(ExampleStore("five", EXAMPLES)[range(5)], expected)


def test_canvas_source_large_store_permutes_all_indices():
    source = CanvasSource.__new__(CanvasSource)
    source.example_count = example_count = MAX_MATERIALIZED_PERMUTATION + 1
    order = source.permute_indices(np.arange(example_count), np.array([-1, 0])).numpy()
    assert sorted(order) == list(range(example_count)) != list(order)
