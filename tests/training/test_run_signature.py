import dataclasses

import jax
import numpy as np
import optax
import pytest
from flax import linen as nn

from daft_jax import InputError, fit, run_task
from daft_jax.training import run_signature
from daft_jax.training.batching import as_training_data
from daft_jax.training.tasks import SupervisedTask

pytestmark = pytest.mark.usefixtures("unoptimised")

MODEL, BATCHES = nn.Dense(1), [(np.ones((2, 4, 4, 1), np.float32),) * 2]
VARIABLES = {"params": {"kernel": np.ones((1, 1), np.float32), "bias": np.zeros(1, np.float32)}}


def make_weighted_loss(class_weights):
    def compute_loss(logits, batch):
        return jax.numpy.asarray(class_weights)[batch["mask"].astype(int)] * logits**2

    return compute_loss


def test_fit_resumed_with_other_constant_in_loss_raises(tmp_path):
    class_weights = np.ones(5000, np.float32)
    for epochs in (1, 2):
        fit(MODEL, BATCHES, loss=make_weighted_loss(class_weights), epochs=epochs, folder=tmp_path)
    class_weights = np.float32(np.arange(5000) != 3000)
    with pytest.raises(InputError, match="hash of the model, loss and penalty"):
        fit(MODEL, BATCHES, loss=make_weighted_loss(class_weights), folder=tmp_path)


def test_fit_resumed_after_upgrade_compares_only_values(tmp_path, monkeypatch):
    fit(MODEL, BATCHES, loss=lambda logits, _: logits**2, folder=tmp_path)
    monkeypatch.setattr(run_signature, "hash_source_files", lambda _: "another release")
    with pytest.raises(InputError, match="loss on fixed inputs"):
        fit(MODEL, BATCHES, loss=lambda logits, _: abs(logits), folder=tmp_path)
    assert fit(MODEL, BATCHES, loss=lambda logits, _: logits * logits, folder=tmp_path).history


def test_run_task_resumed_with_other_update_raises(tmp_path):
    task = SupervisedTask(
        model=MODEL,
        data=as_training_data(BATCHES),
        optimizer=optax.sgd(0.1),
        example_loss=lambda logits, _: logits**2,
    )
    for epochs in (1, 2):
        run_task(task, VARIABLES, epochs=epochs, folder=tmp_path)
    other_task = dataclasses.replace(task, optimizer=optax.sgd(0.2))
    with pytest.raises(InputError, match="hash of the task"):
        run_task(other_task, VARIABLES, epochs=3, folder=tmp_path)
