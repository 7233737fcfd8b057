from daft_jax.comparison.report import assign_models_to_tables
from daft_jax.config import load_config
from daft_jax.models.trained_model import Model


def test_assign_models_to_tables_mixed_configs_follows_published_order():
    names = ["daft-net", "unet-ag", "rda-unet", "segan", "unet"]
    tables = assign_models_to_tables({name: Model(load_config(name), {}) for name in names})
    assert tables["segmenters"] == ["unet", "segan", "daft-net", "rda-unet"]
    assert tables["ablations"] == ["unet", "unet-ag", "daft-net"]
