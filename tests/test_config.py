import itertools
import shutil

import pytest

from daft_jax.config import (
    flatten_config,
    list_bundled_configs,
    load_config,
    load_configs,
    to_config,
)
from input_pipeline.errors import InputError
from tests.helpers import ABLATIONS
from tests.input_pipeline.helpers import fuzz_text_parser


@pytest.mark.parametrize("name", list_bundled_configs())
def test_bundled_config_loads(name):
    assert load_config(name).batch_size > 0


def test_daft_net_config_matches_paper():
    config = load_config("daft-net")
    assert (config.data.size, config.batch_size, config.epochs) == ((96, 96), 32, 100)
    assert (config.optimizer.name, config.optimizer.learning_rate) == ("adam", 1e-3)


def test_ablation_configs_cover_all_eight_combinations():
    models = [load_config(name).model for name in ABLATIONS]
    combinations = {(model.simplify, model.attention_gate, model.cbam) for model in models}
    assert combinations == set(itertools.product([False, True], repeat=3))


def test_load_config_precedence_is_overrides_then_file_then_base(tmp_path):
    text = "\ufeffbase: daft-net\r\nepochs: 3\r\noptimizer:\r\n  learning_rate: 1e-4\r\n"
    (tmp_path / "custom.yaml").write_text(text, encoding="utf-8")
    config = load_config(tmp_path / "custom.yaml", ["epochs=5", "patience=null"])
    assert (config.epochs, config.patience, config.optimizer.learning_rate) == (5, None, 1e-4)
    assert config.model.cbam


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.widht=8", "Did you mean 'model.width'"),
        ("width=8", "Did you mean 'model.width'"),
        ("epochs=0", "epochs"),
        ("epochs", "KEY=VALUE"),
        ("model.width=100000", "model.width"),
        ("optimizer.learning_rate=0,001", "learning_rate"),
        ("data.size=[96", "YAML"),
        ("model={width: 256, multipliers: [1, 32]}", "at most 4096"),
        ("batch_size=65536", "at most 2³³"),
        ("model={width: 8, width: 4}", "duplicate key"),
        ("model=&a {width: *a}", "YAML"),
        ("data.test_folders=[&a x" + ", *a" * 17 + "]", "aliases"),
        ("model.family=u-net", "one of unet,"),
        ("model=" + "[" * 5000, "YAML"),
        ("data.classes=[1, 1]", "twice"),
        ("data.window=[.nan, 1]", "window"),
    ],
)
def test_load_config_invalid_override_raises(setting, message):
    with pytest.raises(InputError, match=message):
        load_config("daft-net", [setting])


def test_load_config_unknown_name_or_cyclic_base_raises(tmp_path):
    with pytest.raises(InputError, match="Did you mean 'daft-net'"):
        load_config("daftnet")
    (tmp_path / "loop.yaml").write_text("base: loop.yaml")
    with pytest.raises(InputError, match="contains a cycle"):
        load_config(tmp_path / "loop.yaml")


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("rda-unet", "model.cbam=true"),
        ("segan", "model.drop_rate=0.2"),
        ("daft-tracker", "model.z_score=true"),
        ("daft-net", "model.code_size=60"),
        ("cae", "model.width=8"),
        ("unet", "loss.edges=1"),
        ("dcae", "loss.dice=1"),
        ("dct", "epochs=3"),
        ("unet", "loss.entropy=0.1"),
        ("sa-unet", "loss.mutual_information=0.1"),
        ("unet", "loss.adversarial=2"),
        ("fine-tune", "model.init_std=0.1"),
    ],
)
def test_load_config_unused_override_raises(name, setting):
    with pytest.raises(InputError, match=f"{setting.split('=')[0]} has no effect"):
        load_config(name, [setting])


def test_load_config_unused_key_in_user_base_file_raises(tmp_path):
    (tmp_path / "parent.yaml").write_text("base: rda-unet\nmodel: {cbam: true}")
    (tmp_path / "child.yaml").write_text("base: parent.yaml")
    with pytest.raises(InputError, match="cbam has no effect"):
        load_config(tmp_path / "child.yaml")


def test_load_config_disabled_unused_key_is_accepted():
    assert not load_config("rda-unet", ["model.cbam=false", "loss.adversarial=0"]).model.cbam


def test_load_configs_override_unused_by_every_config_raises():
    assert load_configs(["dct", "dcae"], ["epochs=3"])[1].epochs == 3
    with pytest.raises(InputError, match="epochs has no effect"):
        load_configs(["dct", "eigentongue"], ["epochs=3"])


def test_to_config_accepts_unused_keys():
    assert to_config(flatten_config(load_config("rda-unet")) | {"model.cbam": True}).model.cbam


def test_load_config_mutated_file_raises_only_input_error(tmp_path):
    path = shutil.copy(list_bundled_configs()["daft-tracker"], tmp_path / "config.yaml")
    fuzz_text_parser(load_config, path)
