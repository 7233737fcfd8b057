"""Benchmark cases that time a first run, in which everything must be compiled."""

import json
import shutil
import subprocess
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import msgspec

from tools.bench import networks
from tools.bench.commands import (
    ENVIRONMENT,
    SHORT_FRAME_COUNT,
    ProcessUsage,
    compare_timings,
    measure_trace,
    write_small_video,
)
from tools.bench.networks import BenchmarkRow
from tools.bench.worker import ROOT

TRAIN_CASES = ("daft-net/train/b32", "daft-net-w16/train/b32")
PRINT_CONFIG_SCRIPT = (
    "import sys, msgspec; from daft_jax.config import load_config; "
    "print(msgspec.json.encode(load_config('daft-net', sys.argv[1:])).decode())"
)


def time_first_trace(python: str, options: Namespace, directory: Path) -> Iterator[BenchmarkRow]:
    """Compare a short `trace` with an empty cache against the same command run again."""
    video = write_small_video(options, SHORT_FRAME_COUNT, directory)
    cache_directory = directory / "cache"

    def measure_run(is_first: bool) -> ProcessUsage:
        if is_first:
            shutil.rmtree(cache_directory, ignore_errors=True)
        return measure_trace(python, video, DAFT_CACHE=str(cache_directory))

    yield compare_timings(
        "trace/short-cold",
        "warm-cache",
        lambda: measure_run(is_first=True),
        lambda: measure_run(is_first=False)[0],
        options.rounds,
    )


def time_first_step(python: str, checkout: Path, case: str, directory: Path) -> float:
    """Return the seconds that the runner of `checkout` takes to build a step and run it once."""

    def run_python(*arguments: str) -> bytes:
        command = [python, *arguments]
        return subprocess.check_output(command, cwd=checkout, env=ENVIRONMENT, input=b"")

    # Each checkout writes its own config. In release 0.3, a job's `directory` is named `folder`.
    config = json.loads(run_python("-c", PRINT_CONFIG_SCRIPT, *networks.CASES[case]))
    job = msgspec.to_builtins(networks.create_job(case, str(directory)))
    job |= {"config": config, "folder": job["directory"]}
    reply = run_python("-m", "tools.bench.worker", "daft-jax", json.dumps(job))
    return json.loads(reply)["compile_s"]


def time_first_train_step(
    python: str, options: Namespace, directory: Path
) -> Iterator[BenchmarkRow]:
    """Compare the first call of a train step with that of the checkout `options.earlier`."""

    def compare_checkouts(case: str) -> BenchmarkRow:
        row = compare_timings(
            f"{case}-cold",
            "earlier",
            lambda: (time_first_step(python, ROOT, case, directory), 0),
            lambda: time_first_step(python, options.earlier, case, directory),
            options.rounds,
        )
        del row["ours_peak_mb"]
        return row

    yield from map(compare_checkouts, TRAIN_CASES if options.earlier else ())


CASES = {"trace/cold": time_first_trace, "train/earlier": time_first_train_step}
