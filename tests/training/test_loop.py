import functools
import itertools
import os
import signal
import subprocess
import sys

import chex
import numpy as np
import optax
import pytest
from flax import linen as nn

from daft_jax.training.batching import TrainingData
from daft_jax.training.checkpoints import CheckpointStore
from daft_jax.training.fitting import fit
from daft_jax.training.preemption import Preempted
from daft_jax.training.tasks import get_mode_kwargs
from input_pipeline.errors import InputError
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")


class PixelwiseNet(nn.Module):
    """A third-party module, which returns an array and names its mode argument `training`."""

    @nn.compact
    def __call__(self, x, training):
        x = nn.BatchNorm(use_running_average=not training, momentum=0.5)(nn.Dense(4)(x))
        return nn.Dense(1)(nn.Dropout(0.1, deterministic=not training)(x))


class ScaledDense(nn.Dense):
    def __call__(self, x):
        return 2 * super().__call__(x)


MODEL, LINEAR_MODEL = PixelwiseNet(), nn.Dense(1)
IMAGES = make_random_images(10, 4, 4, 1)


def make_batches(mask=IMAGES > 0.5):
    """Return batches of 4, 4 and 2 examples."""
    return [
        {"image": IMAGES[start : start + 4], "mask": mask[start : start + 4]} for start in (0, 4, 8)
    ]


def test_fit_with_third_party_module_learns_and_records_history():
    def compute_accuracy(logits, batch):
        return (logits > 0) == batch["mask"]

    _, history = fit(
        MODEL,
        make_batches(),
        learning_rate=optax.linear_schedule(0.1, 0.0, 30),
        validation=make_batches(),
        scores={"accuracy": compute_accuracy},
        epochs=10,
    )
    assert history[-1].train_loss < 0.5 * history[0].train_loss
    assert history[-1].scores["accuracy"] > 0.9
    assert history[0].learning_rate == pytest.approx(0.1 * 28 / 30)
    assert history[0].examples_per_second > 0


def test_fit_with_generator_reusing_buffers_matches_list():
    def iter_reusing_buffers():
        arrays = {name: values.copy() for name, values in make_batches()[0].items()}
        for batch in make_batches()[:2]:
            for name, values in batch.items():
                arrays[name][:] = values
            yield arrays

    actual, expected = (
        fit(LINEAR_MODEL, make_data(), validation=make_data(), steps_per_epoch=2, learning_rate=0.1)
        for make_data in (iter_reusing_buffers, lambda: make_batches()[:2])
    )
    chex.assert_trees_all_equal(actual.variables, expected.variables)
    assert actual.history[0].validation_loss == expected.history[0].validation_loss


def test_get_mode_kwargs_with_alternative_argument_names_sets_them():
    class ModalNet(nn.Module):
        def __call__(self, x, is_training=False, use_running_average=False):
            return x

    assert get_mode_kwargs(ModalNet(), train=False) == {
        "is_training": False,
        "use_running_average": True,
    }
    assert get_mode_kwargs(ModalNet(), train=True) == {
        "is_training": True,
        "use_running_average": False,
    }


def test_fit_reports_gradient_norm_and_injected_learning_rate():
    initial_variables, reports = {"params": {"kernel": np.zeros((1, 1)), "bias": np.zeros(1)}}, []
    optimizer = optax.inject_hyperparams(optax.sgd)(learning_rate=0.5)
    variables, _ = fit(
        LINEAR_MODEL,
        make_batches()[:1],
        variables=initial_variables,
        optimizer=optimizer,
        callbacks=[reports.append],
    )
    assert reports[0].steps["learning_rate"] == [0.5]
    assert_close(reports[0].steps["gradient_norm"][0], optax.tree.norm(variables) / 0.5)


def test_fit_with_line_search_optimizer_converges():
    _, history = fit(LINEAR_MODEL, make_batches()[:1], optimizer=optax.lbfgs(), epochs=8)
    assert history[-1].train_loss < 0.3 * history[0].train_loss


def test_fit_with_short_batch_ignores_padding():
    variables, (record,) = fit(LINEAR_MODEL, make_batches(), validation=make_batches())
    losses = optax.sigmoid_binary_cross_entropy(LINEAR_MODEL.apply(variables, IMAGES), IMAGES > 0.5)
    assert record.validation_loss == pytest.approx(float(losses.mean()), rel=1e-5)
    stepwise_variables = None
    for batch in make_batches():
        stepwise_variables, _ = fit(
            LINEAR_MODEL, [batch], variables=stepwise_variables, optimizer=optax.sgd
        )
    assert_close(
        fit(LINEAR_MODEL, make_batches(), optimizer=optax.sgd).variables, stepwise_variables, 1e-6
    )


def test_fit_with_iterator_or_tf_dataset_matches_list():
    tf = pytest.importorskip("tensorflow")
    dataset = tf.data.Dataset.from_tensor_slices((IMAGES, IMAGES > 0.5)).batch(4)
    expected = fit(LINEAR_MODEL, make_batches(), validation=make_batches(), epochs=2)
    for data, validation in [
        (dataset, dataset),
        (itertools.cycle(make_batches()), iter(make_batches())),
    ]:
        actual = fit(LINEAR_MODEL, data, validation=validation, epochs=2, steps_per_epoch=3)
        chex.assert_trees_all_equal(actual.variables, expected.variables)
        assert actual.history[1][:3] == expected.history[1][:3]


def test_fit_with_named_iterator_resumes_from_next_batch(tmp_path):
    def fit_iterator(epochs, directory=None):
        data = itertools.cycle(make_batches())
        return fit(
            LINEAR_MODEL, data, epochs=epochs, steps_per_epoch=1, folder=directory, data_name="a"
        )

    fit_iterator(1, tmp_path)
    chex.assert_trees_all_equal(fit_iterator(2, tmp_path).variables, fit_iterator(2).variables)


def test_fit_with_several_steps_per_dispatch_matches_single_steps():
    grouped, ungrouped = (
        fit(MODEL, make_batches(), epochs=2, steps_per_dispatch=n, optimizer=optax.sgd)
        for n in (2, 1)
    )
    assert_close(grouped.variables, ungrouped.variables)
    assert grouped.history[1].train_loss == pytest.approx(ungrouped.history[1].train_loss)


def test_fit_with_early_stopping_after_resume_returns_best_epoch(tmp_path):
    fit_options = {"learning_rate": 0.1, "validation": make_batches(IMAGES < 0), "patience": 2}
    data = make_batches(IMAGES >= 0)
    expected = fit(LINEAR_MODEL, data, epochs=1, **fit_options)
    fit(LINEAR_MODEL, data, epochs=2, folder=tmp_path, **fit_options)
    actual = fit(LINEAR_MODEL, data, epochs=9, folder=tmp_path, **fit_options)
    assert len(actual.history) == 3
    chex.assert_trees_all_equal(actual.variables, expected.variables)


def test_fit_with_nan_loss_raises_before_checkpoint(tmp_path):
    data, reports = [*make_batches(), *make_batches(IMAGES * np.nan)], []
    with pytest.raises(InputError, match="finite in epoch 2"):
        fit(
            LINEAR_MODEL,
            data,
            epochs=2,
            steps_per_epoch=3,
            folder=tmp_path,
            callbacks=[reports.append],
        )
    assert len(reports) == 1
    assert [path.name for path in tmp_path.glob("checkpoints/*")] == ["1"]


@pytest.fixture(scope="module")
def existing_run(tmp_path_factory):
    fit(LINEAR_MODEL, make_batches(), folder=(directory := tmp_path_factory.mktemp("run")))
    return directory


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data": make_batches(IMAGES > 0.4)}, "other data"),
        ({"data": TrainingData(lambda step: make_batches(IMAGES > 0.4), 3)}, "other data"),
        ({"validation": make_batches()}, "other data"),
        ({"steps_per_epoch": 2}, "different steps_per_epoch"),
        ({"model": MODEL}, "another model or optimiser"),
        ({"optimizer": optax.sgd}, "another model or optimiser"),
        ({"learning_rate": 0.01}, "learning_rate was 0.001, not 0.01"),
        ({"optimizer": optax.adam(0.01)}, "first step was"),
        ({"seed": 1}, "seed was 0, not 1"),
        ({"model": nn.Dense(1, precision="highest")}, "precision was None"),
        ({"loss": lambda logits, batch: (logits - batch["mask"]) ** 2}, "loss on fixed inputs"),
        ({"penalty": lambda logits: logits.mean()}, "penalty on fixed inputs was 0"),
        ({"optimizer": functools.partial(optax.adam, b2=0.99)}, "hash of the optimiser"),
        ({"model": ScaledDense(1)}, "hash of the model"),
        ({"variables": {"params": {"kernel": np.eye(1), "bias": np.ones(1)}}}, "initial variables"),
    ],
)
def test_fit_resumed_with_different_arguments_raises(existing_run, overrides, message):
    with pytest.raises(InputError, match=message):
        fit(**{"model": LINEAR_MODEL, "data": make_batches()} | overrides, folder=existing_run)


def test_fit_resumed_with_shuffled_examples_is_accepted(existing_run):
    assert len(fit(LINEAR_MODEL, make_batches()[::-1], folder=existing_run).history) == 1


def test_fit_on_sigterm_saves_mid_epoch_and_resumes_exactly(tmp_path, monkeypatch):
    def iter_with_sigterm():
        for step, batch in enumerate(itertools.cycle(make_batches())):
            if step == 4:
                os.kill(os.getpid(), signal.SIGTERM)
            yield batch

    saved_steps, save_progress = [], CheckpointStore.save_progress

    def save_and_record(store, progress):
        save_progress(store, progress)
        saved_steps.append(int(progress.state.step))

    monkeypatch.setattr("daft_jax.training.epochs.CPU_READ_AHEAD_BATCHES", 1)
    monkeypatch.setattr(CheckpointStore, "save_progress", save_and_record)
    with pytest.raises(Preempted):
        fit(MODEL, iter_with_sigterm(), epochs=2, steps_per_epoch=3, folder=tmp_path)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    resumed, uninterrupted = (
        fit(MODEL, make_batches(), epochs=2, folder=directory) for directory in (tmp_path, None)
    )
    assert saved_steps == [3, 4, 6]
    chex.assert_trees_all_equal(resumed.variables, uninterrupted.variables)
    assert resumed.history[1].train_loss == uninterrupted.history[1].train_loss


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"data": iter(make_batches())}, "steps_per_epoch is required"),
        ({"data": iter(make_batches()), "steps_per_epoch": 4}, "exhausted after 3"),
        ({"data": []}, "no batches"),
        ({"data": make_batches()[0]}, "iterables of batches"),
        ({"data": [{"x": IMAGES}]}, "as 'image'"),
        ({"data": [(IMAGES, IMAGES[:2])]}, "first axis"),
        ({"loss": lambda logits, batch: logits.mean()}, "do not average"),
        ({"optimizer": optax.adam(0.1), "learning_rate": 0.2}, "already has a learning rate"),
        ({"epochs": 0}, "at least 1"),
    ],
)
def test_fit_with_invalid_argument_raises(overrides, message):
    with pytest.raises(InputError, match=message):
        fit(**{"model": LINEAR_MODEL, "data": make_batches()} | overrides)


def test_fit_without_extras_runs_and_leaves_global_state_unchanged(tmp_path):
    code = """
import os, signal, sys, flax.linen, jax, numpy
get_state = lambda: (dict(os.environ), dict(jax.config.values), signal.getsignal(signal.SIGTERM))
jax.devices()
before = get_state()
sys.modules.update(tensorflow=None, tensorflow_datasets=None, tensorboardX=None)
from daft_jax.training.fitting import fit
fit(flax.linen.Dense(1), [(numpy.ones((2, 4, 4, 1)),) * 2], folder=sys.argv[1])
assert get_state() == before
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert (tmp_path / "checkpoints/1").is_dir()
