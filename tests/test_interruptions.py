"""Real processes that are killed or run out of disk. DAFT_KILLS sets the number of kills."""

import os
import signal
import sys
import time

import chex
import numpy as np
import polars as pl
import pytest

from daft_jax.inference.store import load_model
from tests.helpers import TINY_OVERRIDES, to_set_options
from tests.processes import CliProcess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")

KILL_COUNT = int(os.environ.get("DAFT_KILLS", 4))
# SA-UNet's random noise layer and early stopping both have state that a resume must restore.
CONFIG_NAME = "sa-unet"
OVERRIDES = [
    "model.multipliers=[1,2]",
    "optimizer.learning_rate=0.2",
    "epochs=2000",
    f"patience={5 * KILL_COUNT}",
]


def run_to_exit(*arguments, **process_options):
    with CliProcess(*arguments, **process_options) as process:
        return process.wait_for_exit()[0]


def wait_for_file(directory, pattern, process):
    while not any(directory.glob(pattern)):
        assert process.is_running(), f"the process exited before {pattern} appeared"
        time.sleep(0.001)


def stop_process(process, signum):
    process.send_signal(signum)
    assert process.wait_for_exit()[0] == (130 if signum == signal.SIGINT else -signum)


def test_train_killed_randomly_matches_uninterrupted_run(labels, tmp_path, tmp_path_factory):
    reference_run = tmp_path_factory.mktemp("uninterrupted")
    arguments = ["train", "--config", CONFIG_NAME, "--data", labels]
    arguments += to_set_options(TINY_OVERRIDES + OVERRIDES)
    assert run_to_exit(*arguments, "-o", reference_run) == 0
    arguments += ["-o", tmp_path]

    # The weights fit within this limit, but a checkpoint does not.
    with CliProcess(*arguments, max_file_bytes=20_000) as process:
        status, stderr = process.wait_for_exit(allow_tracebacks=True)  # from Orbax's threads
    assert (status, "error: cannot write a checkpoint" in stderr) == (1, True), stderr

    rng = np.random.default_rng(0)
    for index, signum in enumerate([signal.SIGINT, *[signal.SIGKILL] * KILL_COUNT]):
        with CliProcess(*arguments) as process:
            assert any(line.startswith("epoch") for line in process.stderr), "no epoch completed"
            if is_during_save := index % 2:
                wait_for_file(tmp_path, "checkpoints/*tmp*", process)
            time.sleep(rng.uniform(0, 0.02 if is_during_save else 0.3))
            stop_process(process, signum)

    assert run_to_exit(*arguments) == 0
    chex.assert_trees_all_equal(load_model(tmp_path).variables, load_model(reference_run).variables)
    actual, expected = (
        pl.read_csv(run / "history.csv")[:, :3] for run in (tmp_path, reference_run)
    )
    assert actual.equals(expected)
    assert len(actual) < 2000
    assert not list(tmp_path.glob(".*.partial"))


def test_trace_when_interrupted_leaves_no_table_and_resumes(cli, clip, tmp_path):
    for index in range(12):
        (tmp_path / f"{index}.mp4").write_bytes(clip.read_bytes())
    arguments, table_path = ["trace", tmp_path / "*.mp4", "-o"], tmp_path / "out/t.csv"
    for signum, pattern in [
        (signal.SIGINT, "*/1-*.json"),
        (signal.SIGKILL, "*/4-*.json"),
        (signal.SIGKILL, ".*.partial"),
    ]:
        with CliProcess(*arguments, table_path) as process:
            wait_for_file(table_path.parent, pattern, process)
            stop_process(process, signum)
        assert not table_path.exists()
    assert run_to_exit(*arguments, table_path, max_file_bytes=500_000) == 1
    assert not table_path.exists()
    assert run_to_exit(*arguments, table_path, environment={"DAFT_CACHE": "/proc/unwritable"}) == 0
    assert cli(*arguments, tmp_path / "uninterrupted.csv")[0] == 0
    assert table_path.read_bytes() == (tmp_path / "uninterrupted.csv").read_bytes()
    assert not list(table_path.parent.glob(".*.partial"))
