import shutil

import chex
import jax
import numpy as np
import optax
import pytest
from flax import linen as nn
from flax.traverse_util import path_aware_map
from optax.contrib import MuonDimensionNumbers
from orbax.checkpoint import v1 as ocp

from daft_jax import Segmenter, load_model, run_task
from daft_jax.config import OptimizerConfig
from daft_jax.models.segmenter import Heads
from daft_jax.training.batching import as_training_data
from daft_jax.training.checkpoints import CheckpointStore, to_stored_tree
from daft_jax.training.fitting import fit
from daft_jax.training.optimizers import build_optimizer
from daft_jax.training.state import TrainState
from daft_jax.training.tasks import build_task
from input_pipeline.errors import InputError
from tests.helpers import FIXTURE_DIRECTORY

pytestmark = pytest.mark.usefixtures("unoptimised")

KERNEL = np.ones((3, 3, 2, 2), np.float32)
BATCHES = [(np.ones((2, 4, 4, 1), np.float32),) * 2]


def write_checkpoint_of_0_2(directory, params, optimizer_state, **checkpointables):
    """Write the checkpoint of a first epoch of one step, with the metadata of release 0.2.1."""
    state = TrainState(np.int32(1), {"params": params, "batch_stats": {}}, optimizer_state)
    with ocp.training.Checkpointer(directory) as checkpointer:
        checkpointer.save_checkpointables(
            1,
            {"state": to_stored_tree(jax.device_put(state)), **checkpointables},
            custom_metadata={"history": [[1, 0.5, None, 1.0]]},
        )


@pytest.fixture
def run_of_0_2(tmp_path):
    params = {"kernel": np.ones((1, 1), np.float32), "bias": np.zeros(1, np.float32)}
    write_checkpoint_of_0_2(tmp_path / "checkpoints", params, optax.adam(0.001).init(params))
    return tmp_path


def test_checkpoint_of_0_2_with_named_data_resumes_and_records_name(run_of_0_2):
    _, history = fit(nn.Dense(1), BATCHES, epochs=2, folder=run_of_0_2, data_name="a")
    assert (len(history), history[0].train_loss) == (2, 0.5)
    with pytest.raises(InputError, match="other data"):
        fit(nn.Dense(1), BATCHES, epochs=3, folder=run_of_0_2, data_name="b")


def test_checkpoint_of_0_2_with_unnamed_data_is_refused(run_of_0_2):
    with pytest.raises(InputError, match="other data"):
        fit(nn.Dense(1), BATCHES, epochs=2, folder=run_of_0_2)


def test_checkpoint_of_0_2_moves_adam_momentum_to_muon(tmp_path):
    def select_backbone(params):
        dimension_numbers = MuonDimensionNumbers((0, 1, 2), 3)
        return path_aware_map(
            lambda path, _: dimension_numbers if "backbone" in path else None, params
        )

    params = {"backbone": {"kernel": KERNEL}, "refine": {"kernel": KERNEL}}
    old_optimizer = optax.contrib.muon(0.1, muon_weight_dimension_numbers=select_backbone)
    old_state = jax.tree.map(lambda leaf: leaf + 2, old_optimizer.init(params))
    write_checkpoint_of_0_2(tmp_path, params, old_state)
    optimizer = build_optimizer(OptimizerConfig("muon", learning_rate=0.1), total_steps=10)
    initial_state = TrainState(np.int32(0), {"params": params}, optimizer.init(params))
    progress = CheckpointStore(tmp_path).restore_progress(jax.device_put(initial_state))
    momentum = optax.tree.get(progress.state.optimizer.inner_states["muon"], "mu")
    chex.assert_trees_all_equal(momentum["refine"]["kernel"], 2 * KERNEL)


def test_checkpoint_of_0_2_restores_variables_of_its_model(tmp_path):
    directory = shutil.copytree(FIXTURE_DIRECTORY / "format-1/run", tmp_path / "run")
    model = load_model(directory)
    images = np.zeros((2, *model.config.data.size, 1), np.uint8)
    task = build_task(model.config, as_training_data([(images, images)] * 2, contents="a"))
    variables, history = run_task(task, model.variables, epochs=1, folder=directory)
    assert len(history) == 1
    chex.assert_trees_all_equal(variables, model.variables)


class PixelwiseSegmenter(Segmenter):
    has_known_head: bool = True

    @nn.compact
    def heads(self, x, *, train):
        if self.has_known_head:
            return Heads(self.classify_pixels(x, name="head"))
        return Heads(nn.Dense(1, name="head")(x))


class WrapperNet(nn.Module):
    """A user's module with a segmenter inside, and a layer named `mask` that is no mask head."""

    @nn.compact
    def __call__(self, x):
        return PixelwiseSegmenter(name="inner")(nn.Dense(1, name="mask")(x), train=False)


def test_checkpoint_of_0_2_shifts_mask_bias_once_in_every_copy(tmp_path):
    def make_params(mask_bias):
        bias = np.zeros(1, np.float32)
        head = {"kernel": KERNEL[:1, :1, :1, :1], "bias": bias + mask_bias}
        return {"inner": {"head": head}, "mask": {"kernel": KERNEL[0, 0, :1, :1], "bias": bias}}

    optimizer = optax.contrib.schedule_free(optax.sgd(1e-9), learning_rate=1e-9)
    best_variables = {"params": make_params(2), "batch_stats": {}}
    write_checkpoint_of_0_2(
        tmp_path / "checkpoints",
        make_params(1),
        optimizer.init(make_params(1)),
        best=best_variables,
    )
    for epochs, expected_bias in [(1, -2), (2, -3), (3, -3)]:
        variables, _ = fit(
            WrapperNet(),
            BATCHES,
            optimizer=optimizer,
            epochs=epochs,
            folder=tmp_path,
            data_name="a",
        )
        chex.assert_trees_all_close(variables["params"], make_params(expected_bias), atol=1e-5)


def test_checkpoint_of_0_2_with_unknown_mask_head_raises(tmp_path):
    params = {"head": {"kernel": np.ones((1, 1), np.float32), "bias": np.zeros(1, np.float32)}}
    write_checkpoint_of_0_2(tmp_path / "checkpoints", params, optax.adam(0.001).init(params))
    with pytest.raises(InputError, match="classify_pixels"):
        fit(PixelwiseSegmenter(has_known_head=False), BATCHES, folder=tmp_path, data_name="a")
