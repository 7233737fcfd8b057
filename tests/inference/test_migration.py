import dataclasses
import json
import shutil
from pathlib import Path

import chex
import pytest
from msgspec.structs import replace

from daft_jax import InputError, evaluate, load_config, load_model, save_model
from daft_jax.inference.leakage import compute_input_fingerprint, find_training_files
from daft_jax.inference.migration import migrate_config, migrate_split
from daft_jax.inference.store import SPLIT_FILE, read_description, write_description
from tests.helpers import FIXTURE_DIRECTORY


def load_release_0_2_model(directory, training_paths):
    shutil.copytree(FIXTURE_DIRECTORY / "format-1/run", directory)
    entries = [f"{path.name}:{path.stat().st_size}" for path in training_paths]
    (directory / SPLIT_FILE).write_text(json.dumps({"train_files": entries}))
    return load_model(directory)


def test_load_model_release_0_2_identifies_training_files_by_name_and_size(tmp_path):
    training_path, other_name, other_size = tmp_path / "a", tmp_path / "b", tmp_path / "new/a"
    other_size.parent.mkdir()
    for path, content in [(training_path, "12"), (other_name, "34"), (other_size, "567")]:
        path.write_text(content)
    model = load_release_0_2_model(tmp_path / "run", [training_path])
    save_model(model, tmp_path / "copy")
    for candidate in (model, load_model(tmp_path / "copy")):
        actual = find_training_files(candidate, [training_path, other_name, other_size])
        assert actual == {training_path}


def test_evaluate_release_0_2_model_on_training_files_raises(labels, tmp_path):
    model = load_release_0_2_model(tmp_path / "run", labels.rglob("*.png"))
    with pytest.raises(InputError, match="all 20 "):
        evaluate(model, labels)


def test_migrate_split_mixed_entries_parses_only_names_and_sizes():
    entries = [compute_input_fingerprint(Path(__file__)), "a.png:7", "a.png:9", "12:30.png:5"]
    assert migrate_split({"train_files": entries}) == {
        "train_files": entries,
        "train_file_sizes": {"a.png": [7, 9], "12:30.png": [5]},
    }


@pytest.mark.parametrize("split", [{}, {"train": ["a.png"], "train_files": ["0123abcd"]}])
def test_migrate_split_current_format_is_unchanged(split):
    assert migrate_split(split) == split


@pytest.mark.parametrize("prefix", ["", "bundled:"])
def test_read_description_start_from_accurate_becomes_daft_tracker(tmp_path, prefix):
    write_description(replace(load_config("fine-tune"), start_from=f"{prefix}accurate"), tmp_path)
    assert read_description(tmp_path).start_from == f"{prefix}daft-tracker"


def test_migrate_config_directory_named_accurate_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("accurate").mkdir()
    config = load_config("fine-tune", ["start_from=accurate"])
    assert migrate_config(config) == config


# The digests that release 0.3.0 computed.
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (FIXTURE_DIRECTORY / "release-0.3/run", "8440946713adeccc"),
        ("daft-tracker", "e1822f71c9fb4ea6"),
        ("dcae", "b21675b599490bfe"),
    ],
)
def test_load_model_of_0_3_keeps_digest_until_variables_change(tmp_path, source, expected):
    model = load_model(source)
    save_model(model, tmp_path)
    copied_model = load_model(tmp_path)
    chex.assert_trees_all_equal(copied_model.variables, model.variables)
    assert model.digest == copied_model.digest == expected
    assert dataclasses.replace(model, variables={"params": {}}).digest != expected


def test_load_model_old_weights_with_new_description_are_migrated(tmp_path):
    """A run that is interrupted while it resumes has rewritten only its description."""
    directory = shutil.copytree(FIXTURE_DIRECTORY / "release-0.3/run", tmp_path / "run")
    expected = load_model(directory)
    write_description(expected.config, directory)
    chex.assert_trees_all_equal(load_model(directory).variables, expected.variables)
