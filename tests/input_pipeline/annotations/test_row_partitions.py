import numpy as np

from input_pipeline.annotations.row_partitions import TimedRows, partition_timed_rows
from input_pipeline.annotations.textgrid import Interval, find_interval_indices


def make_timed_rows(times, labels, starts):
    return TimedRows(np.unique(times, return_inverse=True)[1], np.array(times), labels, starts)


def test_partition_timed_rows_random_annotations_label_each_row_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        times, labels, starts = [], [], []
        for label in rng.choice(["a", "b", ""], rng.integers(1, 8)).tolist():
            row_count, step_s = rng.choice([1, 1, 2, 6]), rng.choice([0.0003, 0.01, 0.09])
            first_s = rng.choice([0, 0.01, rng.uniform(0, 0.3)])
            times += (first_s + step_s * np.arange(row_count)).round(4).tolist()
            labels += [label] * row_count
            starts += [first_s - rng.choice([np.nan, 0, 0.02])] * row_count
        rows = make_timed_rows(times, labels, np.array(starts))

        partitions, step_s = partition_timed_rows(rows)

        all_indices = [index for row_indices, _ in partitions for index in row_indices]
        assert sorted(all_indices) == list(range(len(times)))
        for row_indices, intervals in partitions:
            assert (np.diff(rows.times[row_indices]) > 0).all()
            interval_indices = find_interval_indices(intervals, rows.times[row_indices], step_s)
            actual = [intervals[index].label if index >= 0 else "" for index in interval_indices]
            assert actual == [labels[index] for index in row_indices]


def test_partition_timed_rows_adjacent_annotations_with_one_label_are_split_at_start():
    rows = make_timed_rows(
        [1, 1.25, 1.26, 1.27, 1.28], ["a"] * 5, np.repeat([1, 1.245, 1.265], [1, 2, 2])
    )
    ((_, intervals),), _ = partition_timed_rows(rows)
    np.testing.assert_allclose(
        [interval[:2] for interval in intervals], [(1, 1), (1.245, 1.265), (1.265, 1.285)]
    )


def test_find_interval_indices_nested_interval_returns_outer_one_after_its_end():
    intervals = [Interval(0, 10, "word"), Interval(2, 4, "a"), Interval(12, 13, "b")]
    indices = find_interval_indices(intervals, np.array([-1, 1, 3, 5, 11, 12]), 1)
    assert indices.tolist() == [-1, 0, 1, 0, -1, 2]
