import numpy as np
import pytest

from daft_jax.config import load_config
from daft_jax.training.callbacks import PlotCurves, Report, SaveModel, WriteHistory
from daft_jax.training.history import EpochRecord
from input_pipeline.errors import InputError

REPORT = Report([EpochRecord(1, 0.5, None, 1.0)], {"params": {"bias": np.ones(1)}}, {}, True)


@pytest.mark.parametrize(
    ("callback_class", "filename"), [(WriteHistory, "a.csv"), (PlotCurves, "a.png")]
)
def test_file_callback_overwrites_its_output_but_not_user_file(tmp_path, callback_class, filename):
    path = tmp_path / filename
    callback_class(path)(REPORT)
    callback_class(path)(REPORT)
    path.write_text("user data")
    with pytest.raises(InputError, match="write to another name"):
        callback_class(path)


def test_save_model_refuses_other_config_and_run_directory(tmp_path):
    config = load_config("unet")
    SaveModel(config, tmp_path)(REPORT)
    SaveModel(config, tmp_path)(REPORT)
    with pytest.raises(InputError, match="another model"):
        SaveModel(load_config("daft-net"), tmp_path)
    (tmp_path / "split.json").write_text("{}")
    with pytest.raises(InputError, match="another model"):
        SaveModel(config, tmp_path)
