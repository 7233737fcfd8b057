import subprocess
import sys

import pytest

from daft_jax.utils.allocator import IS_GLIBC

pytestmark = pytest.mark.skipif(not IS_GLIBC, reason="the allocator settings need glibc")


def run_and_parse_integer(code):
    return int(subprocess.check_output([sys.executable, "-c", code]))


def test_tune_allocator_with_worker_threads_reuses_scratch_memory():
    # The scratch buffer has 24,000 pages, which exceeds the 64 MB limit of a per-thread arena.
    code = """
import resource
from daft_jax.runtime import configure_process, jit_fused
configure_process()
from daft_jax.utils.streams import map_in_parallel
import jax
x = jax.device_put(jax.numpy.ones(5000), jax.devices("cpu")[0])
jitted_fn = jit_fused(lambda x: (x[:, None] + x) @ (x[:, None] * x[:64]))
fault_counts = []
for _ in range(12):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    list(map_in_parallel(lambda x: jitted_fn(x).block_until_ready(), [x]))
    fault_counts.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print(min(fault_counts))
"""
    assert run_and_parse_integer(code) < 1000


def test_tune_allocator_under_address_space_limit_reserves_nothing():
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (2**40, 2**40))
from daft_jax.utils.allocator import tune_allocator
tune_allocator()
print(int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize())
"""
    assert run_and_parse_integer(code) < 2**29
