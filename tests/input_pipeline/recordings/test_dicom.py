import io
from pathlib import Path

import av
import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from input_pipeline.errors import InputError
from input_pipeline.recordings.bit_depth import to_uint8
from input_pipeline.recordings.calibrated import CalibratedRecording
from input_pipeline.recordings.inputs import open_recording
from tests.input_pipeline.helpers import read_all_pixels

RAMP = np.tile(np.arange(0, 256, 4, dtype=np.uint8), (32, 1))
FRAMES = np.stack([RAMP, RAMP // 2, RAMP // 4])
YBR_RED = np.broadcast_to(np.array([76, 85, 255], np.uint8), (3, 8, 10, 3))


def create_dicom_recording(
    path, pixels=FRAMES, photometric="MONOCHROME2", syntax=None, fragments=None, **tags
):
    """Write a multi-frame DICOM file and open it. `fragments` replace `pixels` as pixel data."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.UltrasoundMultiFrameImageStorage
    dataset.set_pixel_data(pixels.copy(), photometric, 8 if pixels.itemsize == 1 else 12)
    if syntax:
        dataset.file_meta.TransferSyntaxUID = syntax
    if fragments:
        dataset.PixelData = encapsulate([bytes(fragment) for fragment in fragments])
    dataset.update(tags)
    dataset.save_as(path, enforce_file_format=True)
    return open_recording(path)


def encode_lossless_jpeg(frame):
    return imagecodecs.jpeg8_encode(frame, lossless=True, predictor=1)


def test_dicom_recording_ybr_with_region_gives_times_scale_and_luma(tmp_path):
    region = pydicom.Dataset()
    region.RegionSpatialFormat, region.PhysicalDeltaX, region.PhysicalDeltaY = 1, 0.02, 0.04
    region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
    tags = {"FrameTimeVector": [0, 20, 30], "SequenceOfUltrasoundRegions": [region]}
    recording = create_dicom_recording(tmp_path / "IM0001", YBR_RED, "YBR_FULL", **tags)
    np.testing.assert_allclose(recording.read_times(), [0, 0.02, 0.05])
    assert (recording.scale.mm_per_px, recording.pixel_aspect) == ((0.2, 0.4), 0.5)
    frames = recording.iter_frames(lambda frame_index: frame_index == 2)
    assert [frame.pixels.mean() for frame in frames] == [76]


def test_dicom_recording_without_tags_has_no_times_or_scale(tmp_path):
    recording = create_dicom_recording(tmp_path / "a.dcm")
    assert np.isnan(recording.read_times()).all()
    assert recording.scale is None


def test_dicom_recording_cine_rate_gives_times(tmp_path):
    recording = create_dicom_recording(tmp_path / "a", CineRate=50)
    np.testing.assert_allclose(recording.read_times(), [0, 0.02, 0.04])


def test_dicom_recording_prefer_file_scale_keeps_pixel_spacing(tmp_path):
    recording = create_dicom_recording(tmp_path / "a", PixelSpacing=[0.2, 0.2])
    assert CalibratedRecording(recording, 0.5, prefer_file_scale=True).scale.mm_per_px == (0.2, 0.2)
    assert CalibratedRecording(recording, 0.5).scale.mm_per_px == (0.5, 0.5)


@pytest.mark.parametrize(
    ("syntax", "encode_fn"),
    [
        (uid.JPEGLosslessSV1, encode_lossless_jpeg),
        (uid.JPEGLossless, encode_lossless_jpeg),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode),
        (uid.DeflatedExplicitVRLittleEndian, None),
    ],
)
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "RGB"])
def test_dicom_recording_lossless_compression_round_trips(tmp_path, syntax, encode_fn, photometric):
    is_rgb = photometric == "RGB"
    expected = np.stack([FRAMES, FRAMES // 2, 255 - FRAMES], axis=-1) if is_rgb else FRAMES
    fragments = encode_fn and list(map(encode_fn, expected))
    create_dicom_recording(tmp_path / "a", expected, photometric, syntax, fragments)
    recording = open_recording(tmp_path / "a", colour=is_rgb)
    np.testing.assert_array_equal(read_all_pixels(recording), expected)
    last_frame = next(recording.iter_frames(lambda frame_index: frame_index == 2))
    np.testing.assert_array_equal(last_frame.pixels, expected[2])


def test_dicom_recording_12_bit_jpeg_frames_share_intensity_range(tmp_path):
    pixels = FRAMES * np.uint16(16)
    fragments = [imagecodecs.jpeg8_encode(frame, 100, bitspersample=12) for frame in pixels]
    recording = create_dicom_recording(
        tmp_path / "a", pixels, syntax=uid.JPEGExtended12Bit, fragments=fragments
    )
    np.testing.assert_allclose(read_all_pixels(recording), FRAMES * (255 / 252), atol=1)


@pytest.mark.parametrize(
    ("syntax", "codec", "container_format"),
    [
        (uid.MPEG4HP41, "libx264", "mp4"),
        (uid.MPEG4HP41, "libx264", "h264"),
        (uid.HEVCMP51, "libx265", "mpegts"),
        (uid.MPEG2MPML, "mpeg2video", "mpeg2video"),
    ],
)
def test_dicom_recording_video_with_missing_frame_decodes_and_warns(
    tmp_path, syntax, codec, container_format
):
    video = io.BytesIO()
    with av.open(video, "w", container_format) as container:
        stream = container.add_stream(codec, 25, {"qmax": "2"}, width=64, height=32)
        for frame in [*(av.VideoFrame.from_ndarray(image, "gray") for image in FRAMES), None]:
            container.mux(stream.encode(frame))
    tags = {"PhotometricInterpretation": "YBR_PARTIAL_420", "NumberOfFrames": 4}
    recording = create_dicom_recording(
        tmp_path / "a", syntax=syntax, fragments=[video.getvalue()], **tags
    )
    np.testing.assert_allclose(read_all_pixels(recording), FRAMES, atol=8)
    assert "ends after 3 of the 4 frames" in recording.warnings[0]


@pytest.mark.parametrize(
    "pixels", [255 - FRAMES, 4095 - FRAMES * np.uint16(16)], ids=["8-bit", "12-bit"]
)
def test_dicom_recording_monochrome1_is_inverted(tmp_path, pixels):
    recording = create_dicom_recording(tmp_path / "a", pixels, "MONOCHROME1")
    np.testing.assert_allclose(read_all_pixels(recording), FRAMES, atol=3)


@pytest.mark.parametrize("gain", [1, 256, 257])
def test_dicom_recording_palette_is_applied(tmp_path, gain):
    palette, tags = np.arange(256, dtype="<u2")[::-1] * gain, {}
    for channel in ("Red", "Green", "Blue"):
        tags[f"{channel}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{channel}PaletteColorLookupTableData"] = palette.tobytes()
    recording = create_dicom_recording(tmp_path / "a", 255 - FRAMES, "PALETTE COLOR", **tags)
    np.testing.assert_array_equal(read_all_pixels(recording), FRAMES)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dicom_recording_truncated_file_raises_or_warns_with_its_name(tmp_path):
    fragments = list(map(encode_lossless_jpeg, FRAMES))
    create_dicom_recording(tmp_path / "a", syntax=uid.JPEGLosslessSV1, fragments=fragments)
    content, path = (tmp_path / "a").read_bytes(), tmp_path / "truncated.dcm"
    for length in range(0, len(content) - 20, 37):
        path.write_bytes(content[:length])
        try:
            recording = open_recording(path)
            pixels = read_all_pixels(recording)
        except InputError as error:
            assert "truncated.dcm" in str(error)
        else:
            np.testing.assert_array_equal(pixels, FRAMES[: len(pixels)])
            assert "truncated.dcm: the file ends after" in recording.warnings[0]


def test_dicom_recording_real_ybr_jpeg_has_expected_times_and_levels(real_data):
    recording = open_recording(real_data / "dicom/examples_ybr_color.dcm")
    frames = list(recording.iter_frames())
    assert (len(frames), frames[1].time_s) == (30, pytest.approx(0.033333))
    assert np.median(frames[0].pixels) < 10  # YBR misread as RGB would give 90 for black
    assert recording.scale is None  # its region describes an image of twice this size


@pytest.mark.filterwarnings("ignore:Expected explicit VR")
@pytest.mark.parametrize("name", ["J2K_pixelrep_mismatch.dcm", "SC_rgb_jpeg.dcm"])
def test_dicom_recording_inconsistent_header_matches_pixel_array(name):
    path = Path(pydicom.__file__).parent / "data/test_files" / name
    expected = pydicom.dcmread(path).pixel_array
    (frame,) = open_recording(path, colour=expected.ndim == 3).iter_frames()
    np.testing.assert_array_equal(frame.pixels, to_uint8(expected))
