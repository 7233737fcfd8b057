import itertools
import threading
import time

import pytest

from daft_jax.utils.streams import MAX_PENDING_TASKS, WORKER_COUNT, map_in_parallel


def test_map_in_parallel_when_nested_preserves_order_and_adds_no_threads():
    threads = set()

    def compute_square(n):
        threads.add(threading.current_thread())
        return n**2

    def sum_squares(stop):
        return sum(map_in_parallel(compute_square, range(stop)))

    expected = [sum(n**2 for n in range(stop)) for stop in range(30)]
    for _ in range(WORKER_COUNT + 1):
        assert list(map_in_parallel(sum_squares, range(30))) == expected
    assert len(threads) <= WORKER_COUNT


def test_map_in_parallel_with_error_yields_earlier_results_first():
    results = map_in_parallel(lambda n: 1 / (n - 5), range(20))
    assert len(list(itertools.islice(results, 5))) == 5
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_map_in_parallel_when_interrupted_stops_tasks_before_raising():
    calling_thread, worker_started = threading.current_thread(), threading.Event()
    stopped_tasks = []

    def run_until_cancelled(task_index):
        if threading.current_thread() is calling_thread:
            assert worker_started.wait(10)
            raise KeyboardInterrupt
        try:
            for _ in map_in_parallel(time.sleep, itertools.repeat(0.001)):
                worker_started.set()
        finally:
            time.sleep(0.01)
            stopped_tasks.append(task_index)

    with pytest.raises(KeyboardInterrupt):
        list(map_in_parallel(run_until_cancelled, range(MAX_PENDING_TASKS)))
    assert 1 <= len(stopped_tasks) <= max(WORKER_COUNT - 1, 1)


def test_map_in_parallel_with_endless_input_bounds_read_ahead():
    counter = itertools.count()
    assert next(map_in_parallel(str, counter)) == "0"
    assert next(counter) == MAX_PENDING_TASKS + 1
