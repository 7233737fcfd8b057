"""Project-wide rules. import-linter checks the package layers; see pyproject.toml."""

import os
import re
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCE_PATHS = {*ROOT.glob("daft_jax/**/*.py"), *ROOT.glob("input_pipeline/**/*.py")}


def test_source_outside_cli_names_no_flag():
    for path in SOURCE_PATHS - set(ROOT.glob("daft_jax/cli/*.py")):
        # A string that is only a flag is the key of a stored record, not part of a message.
        text = re.sub(r'"--[a-z-]+"', "", path.read_text(encoding="utf-8"))
        assert not re.findall(r"(?<![\w-])--[a-z].*", text), path


def test_source_uses_no_private_jax_module():
    assert not [path for path in SOURCE_PATHS if "jax._src" in path.read_text(encoding="utf-8")]


@pytest.mark.parametrize(
    ("code", "slow_modules"),
    [
        ("import daft_jax.cli as cli; cli.build_parser()", {"jax", "numpy"}),
        (
            "import daft_jax.demo",
            {"tensorflow", "torch", "optax", "orbax.checkpoint", "matplotlib"},
        ),
        (
            "import daft_jax.evaluation.summaries, tools.bench.jax_runners",
            {"tensorflow", "tensorboardX"},
        ),
        ("import tools.benchmark, tools.bench.jax_runners", {"av", "polars"}),
    ],
)
def test_import_does_not_load_slow_modules(code, slow_modules):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    assert not slow_modules & set(subprocess.check_output(command, text=True, cwd=ROOT).split())


def test_load_config_without_editable_install_finds_configs():
    paths = os.pathsep.join([str(ROOT), *site.getsitepackages()])
    code = "from daft_jax.config import load_config; print(load_config('unet').model.width)"
    command = [sys.executable, "-S", "-c", code]  # -S disables the editable install's hooks
    assert subprocess.check_output(command, env={"PYTHONPATH": paths}, text=True) == "64\n"


@pytest.mark.parametrize(("options", "expected_status"), [([], 0), (["--require-real-data"], 1)])
def test_require_real_data_turns_skip_into_failure(monkeypatch, options, expected_status):
    monkeypatch.delenv("DAFT_DATA", raising=False)
    command = [sys.executable, "-m", "pytest", "tests/test_docs.py", "-k", "study", *options]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == expected_status
    assert "set DAFT_DATA" in process.stdout
