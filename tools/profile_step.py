"""Breaks down a benchmark case's step time by category: `python -m tools.profile_step CASE`.

Run it on one core (`taskset -c 0`), so that operations do not overlap.
"""

import collections
import gzip
import json
import re
import sys
import tempfile
from pathlib import Path

import jax

from tools.bench import jax_runners
from tools.bench.job import StepFn
from tools.bench.networks import create_job

PROFILE_COUNT = 6  # the fastest is reported, because page faults slow a step that uses new memory
# An operation belongs to the first category whose pattern matches its kernel name.
CATEGORY_PATTERNS = {
    "Winograd convolutions": r"^convolve.*(winograd|few_tiles)",
    "direct convolutions": r"^convolve",
    "weight gradients": r"^gradient",
    "weight packing": r"^weights",
    "other passes over maps": r"^map",
    "left to XLA": r"",
}


def find_kernel_names() -> dict[tuple[str, str], str]:
    """Map the HLO module name and instruction name of every live custom call to its kernel name."""
    executables = jax.devices()[0].client.live_executables()
    pattern = r'%(\S+) = .*custom_call_target="(\w+)"'
    return {
        (module.name, instruction): kernel_name
        for module in (executable.hlo_modules()[0] for executable in executables)
        for instruction, kernel_name in re.findall(pattern, module.to_string())
    }


def categorise_kernel(kernel_name: str) -> str:
    patterns = CATEGORY_PATTERNS.items()
    return next(category for category, pattern in patterns if re.search(pattern, kernel_name))


def profile_step(step_fn: StepFn, trace_directory: Path) -> collections.Counter[str]:
    """Return the microseconds that one step spends in each category."""
    with jax.profiler.trace(trace_directory, create_perfetto_trace=True):
        step_fn()
    with gzip.open(next(trace_directory.rglob("perfetto_trace.json.gz"))) as file:
        events = json.load(file)["traceEvents"]
    durations_us: collections.Counter[str] = collections.Counter()
    kernel_names = find_kernel_names()
    for event in events:
        if "hlo_op" in event.get("args", {}) and not event["name"].startswith(("while", "call")):
            kernel_name = kernel_names.get((event["args"]["hlo_module"], event["name"]), "")
            durations_us[categorise_kernel(kernel_name)] += event["dur"]
    return durations_us


def main(case: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        step_fn = jax_runners.build_step(create_job(case, directory), "daft-jax")
        step_fn()
        profiles = [
            profile_step(step_fn, Path(directory, str(index))) for index in range(PROFILE_COUNT)
        ]
    durations_us = min(profiles, key=collections.Counter.total)
    for category, duration_us in durations_us.most_common():
        print(f"{duration_us / durations_us.total():4.0%} {duration_us / 1000:8.1f} ms  {category}")


if __name__ == "__main__":
    main(sys.argv[1])
