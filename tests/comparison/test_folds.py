import json

import polars as pl

from tests.helpers import TINY_OVERRIDES, to_set_options

OVERRIDES = [*TINY_OVERRIDES, "model.multipliers=[1,2]", "epochs=1", "data.validation_fraction=0"]
OVERRIDES += [f"augment.{name}=0" for name in ("blur", "gamma", "uneven_gain")]  # slow to trace


def test_cross_validate_speaker_groups_never_trains_on_scored_speakers(cli, labels, tmp_path):
    command = ["train", "--config", "unet-simple", "--data", labels, "-o", tmp_path]
    command += to_set_options([*OVERRIDES, "data.speakers=[[speaker0, speaker3]]"])
    status, stdout, _ = cli(*command, "--set", "data.folds=2")
    scores = pl.read_csv(tmp_path / "scores.csv")
    folds = json.loads((tmp_path / "folds.json").read_text())
    assert status == 0 and "frames: 20\n" in stdout
    assert [fold["recordings"] for fold in folds.values()] == [
        ["speaker0", "speaker3"],
        ["speaker1", "speaker2"],
    ]
    for fold_id in (1, 2):
        split = json.loads((tmp_path / f"fold{fold_id}/split.json").read_text())
        training_recordings = {name.split("/")[0] for name in split["train"]}
        assert len(training_recordings) == 2
        assert training_recordings.isdisjoint(scores.filter(fold=fold_id)["recording"])

    assert "contains other folds" in cli(*command, "--set", "data.folds=3")[2]
    (tmp_path / "scores.csv").write_text("edited by the user")
    assert "scores.csv has changed" in cli(*command, "--set", "data.folds=2")[2]
