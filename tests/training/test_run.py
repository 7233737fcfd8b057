import contextlib
import shutil
import signal
import socket

import chex
import cv2
import numpy as np
import polars as pl
import pytest
from filelock import FileLock

from daft_jax.inference.store import load_model, write_description
from daft_jax.training.checkpoints import CheckpointStore
from daft_jax.training.run import load_starting_variables, train
from input_pipeline.errors import InputError
from tests.helpers import TINY_OVERRIDES, assert_close, load_tiny_config, to_set_options
from tests.processes import CliProcess

OVERRIDES = ["model.multipliers=[1,2]", "epochs=3", "optimizer.learning_rate=0.03"]
CONFIG = load_tiny_config("daft-net", *OVERRIDES)


@pytest.fixture(scope="module")
def run(labels, tmp_path_factory):
    train(CONFIG, labels, directory := tmp_path_factory.mktemp("run"))
    return directory


def assert_exit_status(expected_status, hosts):
    for host in hosts:
        status, stderr = host.wait_for_exit()
        assert status == expected_status, stderr


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def start_slurm_job(arguments, device_count):
    """Start two processes on loopback, with the environment variables that `srun` sets."""
    port = find_free_port()
    slurm_variables = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "127.0.0.1",
        "SLURM_NTASKS": "2",
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_PORT": str(port),
        "JAX_COORDINATOR_BIND_ADDRESS": f"127.0.0.1:{port}",
    }
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(
                CliProcess(
                    *arguments,
                    environment=slurm_variables | {"SLURM_PROCID": rank},
                    device_count=device_count,
                )
            )
            for rank in "01"
        ]


def test_train_reduces_loss_and_writes_run_files(run):
    history = pl.read_csv(run / "history.csv")
    assert history["train_loss"][-1] < history["train_loss"][0]
    assert cv2.imread(str(run / "curves.png")) is not None
    assert b"validation_loss" in next(run.glob("tensorboard/events*")).read_bytes()
    assert b"gradient_norm" in next(run.glob("tensorboard/steps/events*")).read_bytes()
    assert history["learning_rate"].to_list() == pytest.approx([0.03] * 3)
    assert load_model(run).config == CONFIG


def test_evaluate_on_validation_split_matches_history(cli, run, labels, tmp_path):
    arguments, table_path = ["evaluate", "--model", run, "--data", labels], tmp_path / "frames.csv"
    status, stdout, _ = cli(*arguments, "--split", "validation", "-o", table_path)
    scores = dict(line.split(": ") for line in stdout.splitlines() if ": " in line)
    frames = pl.read_csv(table_path)
    assert status == 0
    assert {"foreground_iou", "mean_iou", "dice", "ms_per_frame"} <= scores.keys()
    assert (scores["frames"], int(scores["no_contour"])) == ("5", frames["msd_px"].null_count())
    assert frames["loss"].mean() == pytest.approx(
        pl.read_csv(run / "history.csv")["validation_loss"].min(), 1e-4
    )
    assert "excluding 15 frames" in cli(*arguments)[2]


def test_train_interrupted_and_resumed_matches_uninterrupted_run(
    run, labels, tmp_path, monkeypatch
):
    save_progress = CheckpointStore.save_progress

    def interrupt_second_save(self, progress):
        if len(progress.history) == 2:
            raise KeyboardInterrupt
        save_progress(self, progress)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(CheckpointStore, "save_progress", interrupt_second_save)
        train(CONFIG, labels, tmp_path)
    chex.assert_trees_all_equal(
        train(CONFIG, labels, tmp_path).variables, load_model(run).variables
    )


def test_train_with_corrupt_checkpoint_resumes_from_previous(run, labels, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("checkpoints/3/**/*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:20])
    train(CONFIG, labels, tmp_path)
    assert pl.read_csv(tmp_path / "history.csv")[:, :3].equals(
        pl.read_csv(run / "history.csv")[:, :3]
    )


def test_train_with_conflicting_run_directory_raises(run, labels, tmp_path):
    with pytest.raises(InputError, match="seed was 0, not 1"):
        train(load_tiny_config("daft-net", *OVERRIDES, "seed=1"), labels, run)
    with FileLock(run / ".lock"), pytest.raises(InputError, match="another process"):
        train(CONFIG, labels, run)
    (tmp_path / "thesis.txt").touch()
    with pytest.raises(InputError, match="other files"):
        train(CONFIG, labels, tmp_path)


def test_train_cosine_run_with_different_epochs_raises_and_keeps_config(run, labels, tmp_path):
    shutil.copytree(run, tmp_path, dirs_exist_ok=True)
    write_description(
        load_tiny_config("daft-net", *OVERRIDES, "optimizer.schedule=cosine"), tmp_path
    )
    longer_config = load_tiny_config(
        "daft-net", *OVERRIDES, "optimizer.schedule=cosine", "epochs=6"
    )
    with pytest.raises(InputError, match="cosine schedule over 3 epochs"):
        train(longer_config, labels, tmp_path)
    assert load_model(tmp_path).config.epochs == 3


def test_train_resumed_with_modified_labels_raises(run, labels, tmp_path):
    shutil.copytree(labels, tmp_path, dirs_exist_ok=True)
    table_path = tmp_path / "labeled-data/speaker0/CollectedData_synthetic.csv"
    table_path.write_text(table_path.read_text().replace("118.0,190.0", "119.0,190.0"))
    with pytest.raises(InputError, match="images or labels were different"):
        train(CONFIG, tmp_path, run)


def test_load_starting_variables_returns_training_fingerprints(run):
    _, fingerprints = load_starting_variables(
        load_tiny_config("daft-net", *OVERRIDES, f"start_from={run}")
    )
    assert len(fingerprints) == 15


def test_load_starting_variables_with_other_architecture_names_key(run):
    with pytest.raises(
        InputError, match=r"data\.classes is None in that model, but \S+ 2\S+ in this"
    ):
        load_starting_variables(
            load_tiny_config("daft-net", *OVERRIDES, f"start_from={run}", "data.classes=[1,2]")
        )


def test_train_with_colour_images_builds_three_channel_model(tmp_path):
    for name in ("a_1", "a_2", "b_1"):
        for subdirectory, image in [
            ("images", np.full((40, 50, 3), 90, np.uint8)),
            ("masks", np.eye(40, 50, dtype=np.uint8)),
        ]:
            (tmp_path / subdirectory).mkdir(exist_ok=True)
            cv2.imwrite(str(tmp_path / subdirectory / f"{name}.png"), image)
    model = train(
        load_tiny_config("unet-simple", *OVERRIDES, "epochs=1", "data.colour=true"),
        tmp_path,
        tmp_path / "run",
    )
    chex.assert_shape(
        model.variables["params"]["backbone"]["down0"]["conv0"]["kernel"], (3, 3, 3, 4)
    )


def test_train_on_two_slurm_hosts_resumes_after_sigterm_and_matches_one_host(run, labels, tmp_path):
    """Each host has two devices. Only one host receives SIGTERM, as soon as they connect."""
    arguments = ["train", "--config", "daft-net", "--data", labels, "-o", tmp_path]
    arguments += to_set_options(TINY_OVERRIDES + OVERRIDES)
    with start_slurm_job(arguments, device_count=2) as hosts:
        assert any("device: 4 × cpu on 2 hosts" in line for line in hosts[1].stderr)
        hosts[1].send_signal(signal.SIGTERM)
        assert_exit_status(128 + signal.SIGTERM, hosts)
    assert not (tmp_path / "checkpoints/3").exists()
    with start_slurm_job(arguments, device_count=2) as hosts:
        assert_exit_status(0, hosts)
    assert_close(load_model(tmp_path).variables, load_model(run).variables, 2e-3)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["2", "3"]


def test_train_closed_form_encoder_on_two_hosts_saves_model(clip, tmp_path):
    address = f"127.0.0.1:{find_free_port()}"
    arguments = [
        "train",
        "--config",
        "dct",
        "--data",
        clip,
        "-o",
        tmp_path,
        "--coordinator",
        address,
    ]
    options = {"environment": {"JAX_COORDINATOR_BIND_ADDRESS": address}, "device_count": 1}
    with (
        CliProcess(*arguments, "--process", "2/2", **options) as secondary,
        CliProcess(*arguments, "--process", "1/2", **options) as primary,
    ):
        assert_exit_status(0, [secondary, primary])
    assert load_model(tmp_path).config.model.family == "dct"
