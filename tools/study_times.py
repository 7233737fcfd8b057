"""Measure the CPU time of each command in a large study, for docs/study-checks.md.

python tools/study_times.py CLIPS DIRECTORY [--recordings 1000]

CLIPS contains the tutorial's videos. They are copied repeatedly to DIRECTORY, which must not
exist, and assigned to ten speakers.
"""

import argparse
import itertools
import os
import struct
import subprocess
import sys
from pathlib import Path

SPEAKER_COUNT = 10
TRACE_COMMAND = "trace --manifest study.csv -o t.parquet"
# Applied to each speaker's first recording. Only the first speaker's times are reported.
MARK_OPTIONS = ("--bite-plane 190,70,250,75", "--palate-from-swallow")
COMMANDS = (
    TRACE_COMMAND,  # a second run, as after a change to the manifest
    "mark t.parquet --speaker s0 --depth-mm 80",
    "tokens t.parquet --by angles --at 5 -o rays.csv",
    "tokens t.parquet --by measures --at constriction -o measures.csv",
    "plot t.parquet -o means.pdf",
    "gestures t.parquet --landmark tongueDorsum1 -o gestures.csv",
    "export t.parquet --format kinematics -o kinematics.parquet",
    "export t.parquet --format frames -o frames.parquet",
    "export t.parquet --format aaa -o splines.tsv",
    "export t.parquet --format dlc -o dlc",
    "import dlc/*.csv --like t.parquet -o imported.parquet",
)


def write_study(clip_paths: list[Path], directory: Path, recording_count: int) -> None:
    directory.mkdir()
    rows = ["file,speaker,label,depth_mm"]
    for index, clip_path in zip(range(recording_count), itertools.cycle(clip_paths)):
        speaker_index = index * SPEAKER_COUNT // recording_count
        padding = struct.pack(">I4sI", 12, b"free", index)  # an MP4 box that makes each copy unique
        (directory / f"r{index:05}.mp4").write_bytes(clip_path.read_bytes() + padding)
        rows.append(f"r{index:05}.mp4,s{speaker_index},{clip_path.stem[:-1]},80")
    (directory / "study.csv").write_text("\n".join(rows))


def time_command(command: str, directory: Path, *, print_time: bool = True) -> None:
    start_times = os.times()
    with (directory / "log.txt").open("a") as log_file:
        arguments = [sys.executable, "-m", "daft_jax", *command.split()]
        subprocess.run(arguments, cwd=directory, stdout=log_file, stderr=log_file, check=True)
    end_times = os.times()
    cpu_time_s = end_times.children_user - start_times.children_user
    cpu_time_s += end_times.children_system - start_times.children_system
    if print_time:
        print(f"{cpu_time_s:6.1f} s  {command}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--recordings", type=int, default=1000)
    options = parser.parse_args()
    write_study(sorted(options.clips.glob("*.mp4")), options.directory, options.recordings)
    time_command(TRACE_COMMAND, options.directory)
    first_indices = range(0, options.recordings, options.recordings // SPEAKER_COUNT)
    for mark_option, index in itertools.product(MARK_OPTIONS, first_indices):
        command = f"mark t.parquet --recording r{index:05} {mark_option}"
        time_command(command, options.directory, print_time=index == 0)
    for command in COMMANDS:
        time_command(command, options.directory)


if __name__ == "__main__":
    main()
