"""The case `commands`: times every command on a small input and on one ten times as large."""

import json
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import nibabel as nib
import numpy as np

from daft_jax.config import load_config
from daft_jax.inference.store import save_model
from daft_jax.models.trained_model import Model
from input_pipeline.datasets.synthetic import make_synthetic_landmarks, write_synthetic_labels
from input_pipeline.recordings.inputs import open_recording
from tools.bench.commands import measure_process, run_probe, write_small_video
from tools.bench.networks import BenchmarkRow, generate_random_variables, summarise_timings

# The sizes of the small inputs.
FRAME_COUNT, LABELLED_FRAME_COUNT, VOLUME_COUNT, CLIP_COUNT = 300, 40, 4, 6
WIDTH_BY_SCALE = {1: 16, 10: 52}  # width 52 has ten times the weights of width 16
TOKEN_SECONDS = 0.25
COMPILING_COMMANDS = (
    "demo",
    "trace",
    "features",
    "segment",
    "evaluate",
    "recognise",
    "train",
    "compare",
    "export-model",
    "parity",
)
EXPORT_OUTPUTS = {
    **dict.fromkeys(["polar", "measures", "kinematics", "frames"], "e.csv"),
    "aaa": "e.tsv",
    **dict.fromkeys(["dlc", "edgetrak", "getcontours"], "exports"),
}
# Placeholders: IN is the input directory, OUT a new directory for each run, VIDEO the input video
# and NAME its stem.
COMMANDS = {
    "demo": "demo -o OUT",  # has no input, so its ratio is meaningless
    "trace": "trace VIDEO -o OUT/t.csv",
    "trace-stills": "trace IN/labels -o OUT/t.csv",
    "trace-clips": "trace IN/clips -o OUT/t.csv",
    "features": "features VIDEO -o OUT/f.npy",
    "features-clips": "features IN/clips -o OUT/f.ark",
    "review": "review IN/t.csv -o OUT/r.html",
    "overlay": "overlay IN/t.csv -o OUT/o.mp4",
    "correct": "correct IN/t.csv IN/a.corrections.json -o OUT/t.csv",
    **{
        f"plot-{plot_type}": f"plot IN/t.csv --kind {plot_type} -o OUT/p.png"
        for plot_type in ("means", "time", "frames")
    },
    **{
        f"export-{name}": f"export IN/t.csv --format {name} -o OUT/{output_name}"
        for name, output_name in EXPORT_OUTPUTS.items()
    },
    "tokens": "tokens IN/t.csv -o OUT/k.csv",
    "gestures": "gestures IN/t.csv --landmark tongueDorsum1 -o OUT/g.csv",
    "mark": "mark IN/t.csv --recording NAME --palate-from-swallow",
    "import": "import IN/dlc-export/NAME.csv --like IN/t.csv -o OUT/i.csv",
    "agreement": "agreement IN/t.csv IN/t.csv",
    "segment": "segment IN/volumes --model IN/rda -o OUT",
    "evaluate": "evaluate --data IN/labels",
    "evaluate-volumes": "evaluate --model IN/rda --data IN/volumes",
    "evaluate-dcae": "evaluate --model dcae --data VIDEO",
    "recognise": "recognise IN/labels.csv --model dcae",
    "train": "train --config fine-tune --set epochs=1 --set data.passes_per_epoch=4 "
    "--data IN/labels -o OUT",
    "compare": "compare --config eigentongue --data VIDEO --test IN/clips/0.mkv -o OUT",
    "compare-networks": "compare --config unet --config daft-net --set model.width=8 "
    "--set epochs=1 --set data.validation_fraction=0.5 --data IN/labels -o OUT",
    "export-model-onnx": "export-model --model IN/net -o OUT/m.onnx",
    "export-model-jax": "export-model --model IN/net -o OUT/m.jax",
    "export-torch": "export-torch --model IN/net -o OUT/m.safetensors",
    "parity": "parity --model IN/net",
}


def write_inputs(python: str, options: Namespace, directory: Path, scale: int) -> Path:
    """Write the inputs of all commands at `scale` times the small size, and return the video."""
    directory.mkdir()
    frame_count, rng = FRAME_COUNT * scale, np.random.default_rng(0)
    video = write_small_video(options, frame_count, directory)
    write_textgrid(video)
    cli, table = (python, "-m", "daft_jax"), directory / "t.csv"
    marking_options = ["--mm-per-px", 0.5, "--origin", "160,240"]
    measure_process(*cli, "trace", video, "-o", table, "--tier", "phones", *marking_options)
    measure_process(*cli, "export", table, "--format", "dlc", "-o", directory / "dlc-export")
    landmarks = dict.fromkeys(range(0, frame_count, 25), make_synthetic_landmarks(0).tolist())
    corrections = {"format_version": 1, "recording": str(video), "frames": landmarks}
    (directory / "a.corrections.json").write_text(json.dumps(corrections))
    write_synthetic_labels(
        directory / "labels", recording_count=2 * scale, frame_count=LABELLED_FRAME_COUNT // 2
    )
    for name, config in [
        ("rda", load_config("rda-unet", ["data.size=[48,32]"])),
        ("net", load_config("daft-net", [f"model.width={WIDTH_BY_SCALE[scale]}"])),
    ]:
        save_model(Model(config, generate_random_variables(config)), directory / name)
    for subdirectory, volume in [
        (directory / "volumes/images", rng.random((35, 50, 35))),
        (directory / "volumes/labels", np.pad(np.ones((9,) * 3), [(13, 13), (20, 21), (13, 13)])),
    ]:
        subdirectory.mkdir(parents=True)
        for index in range(VOLUME_COUNT * scale):
            nib.save(nib.Nifti1Image(volume, np.eye(4)), subdirectory / f"{index}.nii.gz")
    clip_bytes = write_small_video(options, 40, directory).read_bytes()
    label_rows = ["file,label,repetition"]
    (directory / "clips").mkdir()
    for index in range(CLIP_COUNT * scale):
        (directory / f"clips/{index}.mkv").write_bytes(clip_bytes)
        label_rows.append(f"clips/{index}.mkv,{index // 3},{index % 3}")
    (directory / "labels.csv").write_text("\n".join(label_rows))
    return video


def write_textgrid(video: Path) -> None:
    """Write a short-format TextGrid next to `video`, whose tier alternates between `a` and `i`."""
    end_s = open_recording(video).read_times()[-1]
    start_times = np.arange(0, end_s, TOKEN_SECONDS)
    lines = ['"ooTextFile"', '"TextGrid"', 0, end_s, "<exists>", 1, '"IntervalTier"', '"phones"']
    lines += [0, end_s, len(start_times)]
    for index, start_s in enumerate(start_times):
        lines += [start_s, min(start_s + TOKEN_SECONDS, end_s), f'"{"ai"[index % 2]}"']
    video.with_suffix(".TextGrid").write_text("\n".join(map(str, lines)))


def time_command(python: str, name: str, small_video: Path, large_video: Path) -> BenchmarkRow:
    """Time one command. The `ours_*` keys describe the large input, and `peer_*` the small one.

    `ratio` is ten times the small input's time over the large one's, so linear scaling gives at
    least 1. `peer_call_ms` is a second run in the same process, as a Python call would take.
    `peer_cold_ms` is a run with an empty cache.
    """

    def measure_runs(video: Path, run_count: int, cache_directory: str) -> list[float]:
        arguments = [
            argument.replace("IN/", f"{video.parent}/").replace("VIDEO", str(video))
            for argument in COMMANDS[name].replace("NAME", video.stem).split()
        ]
        with tempfile.TemporaryDirectory(dir=video.parent) as output_directory:
            probe_arguments = output_directory, run_count, *arguments
            return run_probe(python, "command", *probe_arguments, DAFT_CACHE=cache_directory)

    with tempfile.TemporaryDirectory(dir=small_video.parent) as cache_directory:
        is_compiling = name.startswith(COMPILING_COMMANDS)
        cold_s = measure_runs(small_video, 1, cache_directory)[0] if is_compiling else None
        small_s, call_s, small_mb = measure_runs(small_video, 2, cache_directory)
        large_s, large_mb = measure_runs(large_video, 1, cache_directory)
    row = {"case": f"commands/{name}", "peer": "a-tenth-of-it", "ratio": 10 * small_s / large_s}
    row |= {"peer_call_ms": 1000 * call_s, "ours_peak_mb": large_mb, "peer_peak_mb": small_mb}
    row |= {"peer_cold_ms": 1000 * cold_s} if cold_s else {}
    return row | summarise_timings([large_s], "ours") | summarise_timings([small_s], "peer")


def time_commands(python: str, options: Namespace, directory: Path) -> Iterator[BenchmarkRow]:
    small_video, large_video = (
        write_inputs(python, options, directory / str(scale), scale) for scale in (1, 10)
    )
    for name in COMMANDS:
        if any(fnmatch(name, pattern) for pattern in options.commands):
            yield time_command(python, name, small_video, large_video)
