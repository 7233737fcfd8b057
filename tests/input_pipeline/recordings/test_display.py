from fractions import Fraction

import av
import numpy as np
import pytest

from input_pipeline.recordings.inputs import open_recording
from tests.input_pipeline.helpers import read_all_pixels, write_video


def test_display_orientation_rotation_inverts_pixel_aspect(tmp_path):
    def configure_stream(stream):
        stream.set_display_rotation(90)  # anticlockwise
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    image = np.zeros((48, 64), np.uint8)
    image[:16, :16] = 255
    path = write_video(tmp_path / "a.mp4", images=[image], configure_stream=configure_stream)
    recording = open_recording(path)
    np.testing.assert_allclose(next(recording.iter_frames()).pixels, np.rot90(image), atol=20)
    assert recording.pixel_aspect == 0.5


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_orientation_any_matrix_rotates_and_mirrors(tmp_path, degrees, is_mirrored):
    image = np.zeros((48, 64), np.uint8)
    image[:16, :32] = 255
    path = write_video(
        tmp_path / "a.mp4",
        images=[image],
        configure_stream=lambda stream: stream.set_display_rotation(degrees, hflip=is_mirrored),
    )
    expected = np.rot90(image, degrees // 90)[:, :: -1 if is_mirrored else 1]
    np.testing.assert_allclose(next(open_recording(path).iter_frames()).pixels, expected, atol=20)


@pytest.mark.parametrize("suffix", ["ts", "mp4", "mkv", "avi", "mov"])
@pytest.mark.parametrize("codec", ["mpeg2video", "libx264"])
@pytest.mark.parametrize(("field_order", "expected_level"), [("tff", 255), ("bff", 0)])
def test_deinterlace_frame_either_field_order_keeps_first_field(
    tmp_path, suffix, codec, field_order, expected_level
):
    image = np.tile(np.array([[255], [0]], np.uint8), (32, 64))
    graph = av.filter.Graph()
    source = graph.add_buffer(width=64, height=64, format="gray", time_base=Fraction(1, 25))
    field_filter = graph.add("setfield", field_order)
    graph.link_nodes(source, field_filter, graph.add("buffersink")).configure()
    path = tmp_path / f"a.{suffix}"
    with av.open(str(path), "w") as container:
        options = {"flags": "+ildct+ilme", "qmax": "2"}
        stream = container.add_stream(codec, 25, options, width=64, height=64)
        for _ in range(5):
            graph.push(av.VideoFrame.from_ndarray(image, "gray"))
            container.mux(stream.encode(graph.pull()))
        container.mux(stream.encode(None))
    np.testing.assert_allclose(read_all_pixels(open_recording(path)), expected_level, atol=6)


def test_letterbox_image_resolution_change_fits_frames_to_initial_size(tmp_path):
    segment_paths = [
        write_video(tmp_path / f"{index}.ts", images=[np.full(shape, 200, np.uint8)] * 3)
        for index, shape in enumerate([(48, 64), (96, 64), (24, 32)])
    ]
    (tmp_path / "joined.ts").write_bytes(b"".join(path.read_bytes() for path in segment_paths))
    recording = open_recording(tmp_path / "joined.ts")
    expected = np.full((9, 48, 64), 200)
    expected[3:6, :, :16] = expected[3:6, :, 48:] = 0
    np.testing.assert_allclose(read_all_pixels(recording), expected, atol=2)
    assert any("frame size changes" in warning for warning in recording.warnings)
