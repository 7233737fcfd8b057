import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from daft_jax.inference.store import load_model, save_model
from daft_jax.interop.torch_weights import from_state_dict, import_torch, to_state_dict
from daft_jax.models.migration import fold_mask_offset, is_legacy_export
from daft_jax.models.registry import build_network
from daft_jax.models.trained_model import Model
from daft_jax.training.batching import as_training_data
from daft_jax.training.tasks import build_task
from input_pipeline.errors import InputError
from tests.helpers import (
    ENCODERS,
    FIXTURE_DIRECTORY,
    SEGMENTERS,
    TINY_OVERRIDES,
    assert_close,
    load_tiny_config,
    to_set_options,
)
from tools.bench.networks import generate_random_variables
from tools.parity import compute_reference_case, load_small_config


def select_tensors(case, prefix):
    return {key.removeprefix(prefix): case[key] for key in case if key.startswith(prefix)}


def assert_matches_reference(case, config):
    variables, network = (
        from_state_dict(select_tensors(case, "state/"), config),
        build_network(config),
    )
    images, masks = (case[name].transpose(0, 2, 3, 1) for name in ("images", "masks"))
    outputs = jax.jit(lambda: network.apply(variables, images, train=False))()
    channels_first_outputs = {
        key: outputs[key].transpose(0, 3, 1, 2) for key in outputs.keys() & {"mask", "image"}
    }
    assert_close(outputs | channels_first_outputs, select_tensors(case, "eval/"))

    def cosine_loss(network):
        """Compute the reference loss, which concatenates all heads along the batch axis."""
        outputs = network(images, train=True)
        heads = [outputs, *outputs.pop("auxiliary", ())]
        outputs.pop("attention", None)
        all_outputs = jax.tree.map(lambda *leaves: jax.numpy.concatenate(leaves), *heads)
        if config.model.family_spec.has_critic:
            all_outputs["l1"] = network.multi_scale_l1(images, outputs["mask"], masks, train=True)
        return sum(jax.numpy.cos(output).mean() for output in all_outputs.values())

    def loss_fn(params):
        if config.model.family == "unet":
            batch = {"image": images, "mask": masks, "weight": np.ones(len(images))}
            task = build_task(config, as_training_data([batch]))
            return task.loss(variables | {"params": params}, batch, jax.random.key(0))
        loss, updated_variables = network.apply(
            variables | {"params": params}, method=cosine_loss, mutable="batch_stats"
        )
        return loss, updated_variables.get("batch_stats", {})

    (loss, stats), gradients = jax.jit(jax.value_and_grad(loss_fn, has_aux=True))(
        variables["params"]
    )
    assert_close(loss, case["loss"].reshape(()))
    assert_close(to_state_dict({"params": gradients}), select_tensors(case, "grad/"))
    running_stats = {
        key: value for key, value in to_state_dict({"": stats}).items() if "running" in key
    }
    assert_close(running_stats, select_tensors(case, "stats/"))


@pytest.mark.parametrize("name", ["unet", "daft-net", "daft-tracker"])
def test_network_matches_stored_reference_results(name):
    case = load_file(FIXTURE_DIRECTORY / f"parity-{name}.safetensors")
    if is_legacy_export(state := select_tensors(case, "state/")):
        case |= {f"state/{key}": tensor for key, tensor in fold_mask_offset(state).items()}
    assert_matches_reference(case, load_small_config(name))


@pytest.mark.parametrize(
    ("name", "width"),
    # At width 4, float32 rounding error in rda-unet's gradients is close to the tolerance.
    [
        *(
            (name, 5 if name == "rda-unet" else 4)
            for name in ["unet-ag", "unet-simple-cbam", *SEGMENTERS]
        ),
        ("daft-net", 32),
        ("accurate", 4),
    ],
)
def test_segmenter_matches_pytorch_twin(name, width):
    pytest.importorskip("torch")
    config = load_small_config(name, width)
    assert_matches_reference(compute_reference_case(config), config)


def test_unet_with_resnet_encoder_matches_pytorch_twin():
    pytest.importorskip("torch")
    overrides = ["model.encoder=resnet18", "model.multipliers=[1,2]", "data.size=[18,16]"]
    config = load_tiny_config("daft-net", *overrides)
    assert_matches_reference(compute_reference_case(config), config)


@pytest.mark.filterwarnings("ignore:Using padding")
@pytest.mark.parametrize("name", ENCODERS)
def test_autoencoder_matches_pytorch_twin(name):
    pytest.importorskip("torch")
    config = load_tiny_config(name, "model.speckle=0", "model.code_noise=0")
    assert_matches_reference(compute_reference_case(config), config)


@pytest.mark.parametrize("suffix", [".safetensors", ".pt"])
def test_export_then_import_preserves_variables(cli, tmp_path, suffix):
    if suffix == ".pt":
        pytest.importorskip("torch")
    config, weights_path = load_tiny_config("daft-net"), tmp_path / f"weights{suffix}"
    save_model(Model(config, variables := generate_random_variables(config)), tmp_path / "a")
    assert cli("export-torch", "--model", tmp_path / "a", "-o", weights_path)[0] == 0
    command = [
        "import-torch",
        weights_path,
        "--config",
        "daft-net",
        *to_set_options(TINY_OVERRIDES),
        "-o",
        tmp_path / "b",
    ]
    assert cli(*command)[0] == 0
    assert_close(load_model(tmp_path / "b").variables, variables, 0)
    assert "already holds a model" in cli(*command)[2]


def test_import_torch_mismatched_tensors_are_listed(tmp_path):
    config = load_tiny_config("daft-net")
    state = to_state_dict(generate_random_variables(config))
    del state["mask.bias"]
    state |= {"stray.weight": np.zeros(1), "mask.weight": np.zeros((1, 5, 1, 1))}
    save_file(state, tmp_path / "w.safetensors")
    message = r"missing mask.bias; unexpected stray.weight; mask.weight has shape \(1, 5, 1, 1\)"
    with pytest.raises(InputError, match=message):
        import_torch(tmp_path / "w.safetensors", config)


def test_import_torch_pickled_module_raises(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save(torch.nn.Linear(1, 1), tmp_path / "module.pt")
    with pytest.raises(InputError, match="plain state dict"):
        import_torch(tmp_path / "module.pt", load_tiny_config("unet"))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_orig_mod.module."])
def test_from_state_dict_strips_wrapper_prefix(prefix):
    config = load_tiny_config("unet-simple")
    variables = generate_random_variables(config)
    state = {prefix + name: tensor for name, tensor in to_state_dict(variables).items()}
    assert_close(from_state_dict(state, config), variables, 0)


@pytest.fixture
def export_of_0_3():
    """The state dict that release 0.3 exported for the network `load_small_config("unet")`."""
    return select_tensors(load_file(FIXTURE_DIRECTORY / "parity-unet.safetensors"), "state/")


@pytest.mark.parametrize(("legacy_offset", "expected_offset"), [("true", -4), ("False", 0)])
def test_import_command_export_of_0_3_requires_legacy_offset(
    cli, tmp_path, export_of_0_3, legacy_offset, expected_offset
):
    save_file(export_of_0_3, path := tmp_path / "w.safetensors")
    command = ["import-torch", path, "--config", "unet", *to_set_options(TINY_OVERRIDES)]
    assert "--legacy-offset True" in cli(*command, "-o", tmp_path / "model")[2]
    assert cli(*command, "-o", tmp_path / "model", "--legacy-offset", legacy_offset)[0] == 0
    actual = load_model(tmp_path / "model").variables["params"]["mask"]["bias"]
    assert_close(actual, export_of_0_3["mask.bias"] + expected_offset, 0)


def test_build_reference_export_of_0_3_raises(export_of_0_3):
    reference = pytest.importorskip("daft_jax.reference")
    with pytest.raises(InputError, match="4 too high"):
        reference.build_reference(load_small_config("unet"), export_of_0_3)
