import os
import subprocess
import sys
from unittest import mock

import pytest

from daft_jax.training import hosts
from input_pipeline.errors import InputError


@pytest.fixture
def initialize_mock(monkeypatch):
    """Replace `jax.distributed.initialize`, so that no test opens a connection."""
    monkeypatch.setattr("jax.distributed.initialize", replacement := mock.Mock())
    return replacement


@pytest.mark.parametrize(
    ("environment", "should_initialize"),
    [
        ({}, False),
        ({"SLURM_NTASKS": "8"}, False),  # a batch script without srun
        ({"SLURM_NTASKS": "1", "SLURM_STEP_NODELIST": "node1"}, False),
        ({"SLURM_NTASKS": "8", "SLURM_STEP_NODELIST": "node[1-2]"}, True),
        ({"OMPI_COMM_WORLD_SIZE": "2"}, True),
    ],
)
def test_join_hosts_initializes_only_in_cluster(initialize_mock, environment, should_initialize):
    with mock.patch.dict("os.environ", environment, clear=True):
        hosts.join_hosts()
    assert initialize_mock.called == should_initialize


def test_join_hosts_after_tensorflow_import_does_not_initialize(initialize_mock):
    """Importing TensorFlow sets TPU environment variables on every machine."""
    pytest.importorskip("tensorflow")
    hosts.join_hosts()
    initialize_mock.assert_not_called()


def test_is_on_tpu_after_jax_tpu_setup_is_true():
    """JAX_FORCE_TPU_INIT makes `import jax` configure itself as it does on a TPU host."""
    environment = os.environ | {"JAX_FORCE_TPU_INIT": "1", "TPU_SKIP_MDS_QUERY": "1"}
    environment.pop("JAX_PLATFORMS", None)
    code = "from daft_jax.training.hosts import is_on_tpu; assert is_on_tpu()"
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_join_hosts_on_tpu_outside_pod_continues_as_single_host(initialize_mock, monkeypatch):
    monkeypatch.setattr(hosts, "is_on_tpu", lambda: True)
    initialize_mock.side_effect = ValueError("coordinator_address should be defined.")
    hosts.join_hosts()
    initialize_mock.assert_called_once()


@pytest.mark.parametrize(("coordinator", "process"), [(None, (1, 2)), ("127.0.0.1:1", (0, 2))])
def test_join_hosts_with_invalid_process_raises(initialize_mock, coordinator, process):
    with pytest.raises(InputError, match="I from 1 to N"):
        hosts.join_hosts(coordinator, process)


def test_join_hosts_with_coordinator_leaves_bind_address_to_jax(initialize_mock):
    hosts.join_hosts("127.0.0.1:1", (1, 2))
    initialize_mock.assert_called_once_with("127.0.0.1:1", num_processes=2, process_id=0)
