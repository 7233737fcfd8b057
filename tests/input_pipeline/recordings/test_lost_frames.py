import re

import av
import numpy as np
import pytest

from input_pipeline.recordings.inputs import open_recording
from tests.input_pipeline.helpers import write_video


def read_to_end(path):
    """Open a video and decode all of it, so that its warnings are complete."""
    recording = open_recording(path)
    recording.read_times()
    return recording


def make_noise_images(image_count):
    return list(np.random.default_rng(0).integers(0, 256, (image_count, 48, 64), np.uint8))


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mov"])
def test_frame_loss_truncated_video_warns_once(tmp_path, name):
    path = write_video(
        tmp_path / name, range(60), make_noise_images(60), options={"bf": "0"}, audio_start_s=0
    )
    assert not read_to_end(path).warnings
    with av.open(str(path)) as container:
        offsets = [packet.pos for packet in container.demux(video=0) if packet.size]
    path.write_bytes(path.read_bytes()[: offsets[58]])
    recording = read_to_end(path)
    assert len(recording.read_times()) == 58
    assert recording.warnings == [
        f"{path}: the file ends after 58 of the 60 frames that its header declares; "
        "it may be truncated"
    ]


@pytest.mark.parametrize("name", ["a.avi", "a.mkv", "a.mov"])
@pytest.mark.parametrize(
    "ticks",
    [range(5), range(40, 60), [0, 1, 2, 30, 31, 70]],
    ids=["shorter than audio", "late start", "dropped frames"],
)
def test_frame_loss_complete_video_does_not_warn(tmp_path, name, ticks):
    assert not read_to_end(write_video(tmp_path / name, ticks, audio_start_s=0)).warnings


def test_frame_loss_aac_priming_samples_do_not_warn(tmp_path):
    path = write_video(tmp_path / "a.mkv", range(5), audio_start_s=0, audio_codec="aac")
    assert not read_to_end(path).warnings


def test_frame_loss_truncated_wmv_warns(tmp_path):
    path = write_video(tmp_path / "a.wmv", images=make_noise_images(20), codec="wmv2")
    assert not read_to_end(path).warnings
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "the file is truncated" in read_to_end(path).warnings[-1]


def test_frame_loss_frames_hidden_by_edit_list_do_not_warn(tmp_path):
    recording = read_to_end(write_video(tmp_path / "a.mp4", range(-8, 12), options={"bf": "0"}))
    assert (len(recording.read_times()), recording.warnings) == (12, [])


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.ts", "libx264"),
        ("a.m2ts", "libx264"),
        ("a.mpg", "mpeg2video"),
        ("a.ogv", "libvpx"),
        ("a.nut", "mpeg4"),
        ("a.y4m", "wrapped_avframe"),
    ],
)
def test_frame_loss_video_without_length_cut_inside_packet_warns(tmp_path, name, codec):
    path = write_video(tmp_path / name, range(30), make_noise_images(30), codec=codec)
    assert not read_to_end(path).warnings
    content = path.read_bytes()
    for fraction in np.random.default_rng(0).uniform(0.6, 0.95, 5):
        path.write_bytes(content[: int(fraction * len(content)) | 1])
        assert re.search("truncated|corrupt", read_to_end(path).warnings[-1])


def test_frame_loss_live_matroska_cut_inside_block_warns(tmp_path):
    path = tmp_path / "a.mkv"
    source_path = write_video(tmp_path / "source.mkv", images=make_noise_images(20))
    with (
        av.open(str(source_path)) as source,
        av.open(str(path), "w", options={"live": "1"}) as live,
    ):
        stream = live.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            packet.stream = stream
            live.mux(packet)
    assert not read_to_end(path).warnings
    path.write_bytes(path.read_bytes()[:-3000])
    assert "ends inside a packet" in read_to_end(path).warnings[-1]
