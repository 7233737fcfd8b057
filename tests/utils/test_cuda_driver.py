import os
from unittest import mock

import pytest

from daft_jax import runtime
from daft_jax.utils import cuda_driver


@pytest.mark.parametrize(
    ("has_plugin", "has_device", "has_driver", "expected"),
    [
        (False, False, False, False),
        (True, False, False, True),
        (True, False, True, True),
        (True, True, False, True),
        (True, True, True, False),
    ],
)
def test_skip_unusable_cuda_check_applies_only_to_plugin_without_gpu(
    monkeypatch, tmp_path, has_plugin, has_device, has_driver, expected
):
    monkeypatch.setattr(cuda_driver, "PLUGIN_MODULES", ["json" if has_plugin else "no_plugin"])
    monkeypatch.setattr(cuda_driver, "DEVICE_PATHS", [tmp_path / ("" if has_device else "none")])
    monkeypatch.setattr("ctypes.CDLL", mock.Mock(side_effect=None if has_driver else OSError))
    with mock.patch.dict(os.environ, clear=True):
        cuda_driver.skip_unusable_cuda_check()
        assert list(os.environ) == ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] * expected


@pytest.fixture
def config_mock(monkeypatch):
    monkeypatch.setattr(runtime, "is_cuda_plugin_unusable", lambda: True)
    monkeypatch.setattr("jax.config", config := mock.Mock())
    return config


def test_select_platform_with_unusable_plugin_selects_cpu(config_mock):
    config_mock.values = {"jax_platforms": None}
    runtime.select_platform()
    config_mock.update.assert_called_once_with("jax_platforms", "cpu")


def test_select_platform_with_unusable_plugin_requested_raises(config_mock):
    config_mock.values = {"jax_platforms": "cuda"}
    with pytest.raises(ValueError, match="no NVIDIA GPU"):
        runtime.select_platform()
