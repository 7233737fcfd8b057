import shutil
from pathlib import Path

import pytest

from daft_jax import InputError, Predictor, load_model, pretrained, save_model
from daft_jax.inference.store import DESCRIPTION_FILE, WEIGHTS_FILE
from daft_jax.interop.torch_weights import export_torch
from tests.helpers import FIXTURE_DIRECTORY

RUN_DIRECTORY = FIXTURE_DIRECTORY / "format-1/run"


@pytest.fixture
def shadowing_run(tmp_path, monkeypatch):
    """Create a run in the working directory with the name of the default model."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RUN_DIRECTORY, "daft-tracker")


@pytest.mark.parametrize("name", [Path("daft-tracker"), "./daft-tracker"])
def test_load_model_path_with_bundled_name_loads_directory(shadowing_run, name):
    assert load_model(name).digest == load_model(RUN_DIRECTORY).digest


def test_load_model_ambiguous_name_raises(shadowing_run):
    with pytest.raises(InputError, match=r"write \./daft-tracker or bundled:daft-tracker"):
        load_model("daft-tracker")


def test_load_model_default_ignores_working_directory(shadowing_run):
    model = load_model()
    assert (model.name, model.config.model.family) == ("daft-tracker", "tracker")


def test_save_model_preserves_split(tmp_path, monkeypatch):
    monkeypatch.chdir(RUN_DIRECTORY.parent)
    model = load_model("run")
    monkeypatch.chdir(tmp_path)
    save_model(model, "copy")
    assert (
        load_model("copy").get_split_entries("train") == model.get_split_entries("train") != set()
    )


@pytest.mark.parametrize(
    "load_and_build", [pretrained, lambda run: Predictor(load_model(run)).warm_up()]
)
def test_build_network_missing_tensor_error_names_it(tmp_path, load_and_build):
    model = load_model(RUN_DIRECTORY)
    del model.variables["params"]["mask"]["bias"]
    save_model(model, tmp_path)
    with pytest.raises(InputError, match=r"does not fit the config.*missing params\.mask\.bias"):
        load_and_build(tmp_path)


def test_load_model_state_dict_as_weights_suggests_import_torch(tmp_path):
    shutil.copy(RUN_DIRECTORY / DESCRIPTION_FILE, tmp_path)
    export_torch(load_model(RUN_DIRECTORY), tmp_path / WEIGHTS_FILE)
    with pytest.raises(InputError, match="import-torch"):
        load_model(tmp_path)


def test_load_model_unknown_name_lists_bundled_models():
    with pytest.raises(InputError, match=r"no trained model 'accurate'.*daft-tracker"):
        load_model("accurate")
