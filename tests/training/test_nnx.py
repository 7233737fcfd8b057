import chex
import jax
import optax
import pytest
from flax import linen as nn
from flax import nnx

from daft_jax import InputError, fit, mask_loss
from tests.helpers import assert_close, make_random_images

pytestmark = pytest.mark.usefixtures("unoptimised")

IMAGES = make_random_images(4, 4, 4, 1)
BATCHES = [(IMAGES, IMAGES > 0.5)] * 2


class PixelwiseNet(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List(
            [
                nnx.Linear(1, 4, rngs=rngs),
                nnx.BatchNorm(4, momentum=0.5, rngs=rngs),
                nnx.Dropout(0.2, rngs=rngs),
                nnx.Linear(4, 1, rngs=rngs),
            ]
        )

    def __call__(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def get_state(module):
    return nnx.to_pure_dict(nnx.state(module, (nnx.Param, nnx.BatchStat)))


def test_fit_nnx_module_is_updated_in_place_and_validated_in_evaluation_mode():
    model = PixelwiseNet()
    _, history = fit(model, BATCHES, validation=BATCHES, learning_rate=0.1, epochs=8)
    assert history[-1].train_loss < 0.5 * history[0].train_loss
    assert not model.layers[2].deterministic
    assert model.layers[1].mean[...].all()
    model.eval()
    expected = min(record.validation_loss for record in history)
    assert mask_loss(model(IMAGES), IMAGES > 0.5).mean() == pytest.approx(expected, rel=1e-4)


def test_fit_nnx_module_matches_linen_module():
    options = {"epochs": 2, "accumulation": 2, "remat": True}
    model = nnx.BatchNorm(1, rngs=nnx.Rngs(0))
    expected = fit(nn.BatchNorm(), BATCHES, **options).variables
    assert_close(fit(model, BATCHES, **options).variables, expected, 1e-6)


@pytest.mark.parametrize("has_own_stream", [True, False])
def test_fit_nnx_dropout_differs_between_steps(has_own_stream):
    model = (
        PixelwiseNet()
        if has_own_stream
        else nnx.Sequential(nnx.Linear(1, 1, rngs=nnx.Rngs(0)), nnx.Dropout(0.5))
    )
    reports = []
    fit(model, BATCHES, optimizer=optax.set_to_zero(), callbacks=[reports.append])
    assert len(set(reports[0].steps["loss"])) == 2


def test_fit_nnx_module_resumes_exactly_and_rejects_other_module(tmp_path):
    fit(expected := PixelwiseNet(), BATCHES, epochs=2)
    actual = PixelwiseNet()
    for epochs in (1, 2):  # the second call starts from the result of the first
        fit(actual, BATCHES, epochs=epochs, folder=tmp_path)
    chex.assert_trees_all_equal(get_state(actual), get_state(expected))
    with pytest.raises(InputError, match="initial variables"):
        fit(PixelwiseNet(seed=1), BATCHES, epochs=3, folder=tmp_path)


def test_fit_function_as_model_raises():
    with pytest.raises(InputError, match="Linen or NNX module"):
        fit(jax.nn.relu, BATCHES)
