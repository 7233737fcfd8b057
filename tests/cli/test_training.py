import importlib.util
import subprocess
import sys

import pytest


@pytest.mark.parametrize("command", ["train", "compare"])
def test_training_on_python_without_tensorflow_suggests_uvx_command(cli, monkeypatch, command):
    arguments = [command, "--config", "unet", "--data", "my labels", "-o", "run"]
    monkeypatch.setattr("daft_jax.utils.dependencies.MAX_TENSORFLOW_PYTHON", (3, 9))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(sys, "argv", ["daft-jax", *arguments])
    status, _, stderr = cli(*arguments)
    reason, advice = stderr.splitlines()
    assert status == 1 and "TensorFlow, which has no build for Python" in reason
    assert advice.startswith("uvx --python 3.9 --from ")
    assert advice.endswith(f"daft-jax {command} --config unet --data 'my labels' -o run")


def test_initialize_tensorflow_imports_neither_torch_nor_keras():
    code = "import daft_jax.cli.training as cli; cli.initialize_tensorflow()"
    code += "; import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "keras"} & set(modules)
