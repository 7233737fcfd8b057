import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from input_pipeline.errors import InputError
from input_pipeline.recordings.images import read_image
from input_pipeline.recordings.inputs import open_recording
from tests.helpers import write_image
from tests.input_pipeline.helpers import read_all_pixels

RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
FADING_FRAMES = np.stack([RAMP // factor for factor in (1, 2, 3, 4, 5)])


def write_image_stack(path, **options):
    first_image, *other_images = map(Image.fromarray, FADING_FRAMES)
    first_image.save(path, save_all=True, append_images=other_images, **options)
    return path


def test_still_image_recording_mixed_formats_are_read_in_natural_order(tmp_path):
    images = {
        "f10.PNG": RAMP,
        "f2.tif": RAMP.astype(np.uint16) * 16,
        "f1.bmp": np.dstack([RAMP] * 3),
    }
    for name, image in images.items():
        cv2.imwrite(str(tmp_path / name), image)
    (tmp_path / "._f1.bmp").write_text("macOS")
    frames = list(open_recording(tmp_path).iter_frames())
    assert [frame.source for frame in frames] == [str(tmp_path / name) for name in reversed(images)]
    assert all((frame.pixels == RAMP).all() and np.isnan(frame.time_s) for frame in frames)


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "webp", "pgm", "tif"])
@pytest.mark.parametrize("length", [0, 20, -50])
def test_still_image_recording_truncated_image_raises_with_its_name(tmp_path, suffix, length):
    path = write_image(tmp_path / f"truncated.{suffix}", np.random.default_rng(0).permuted(RAMP))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match=f"truncated.{suffix}"):
        read_all_pixels(open_recording(tmp_path))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.webp"])
def test_image_stack_recording_gives_one_frame_per_page(tmp_path, name):
    recording = open_recording(write_image_stack(tmp_path / name, lossless=True))
    np.testing.assert_array_equal(read_all_pixels(recording), FADING_FRAMES)


def test_image_stack_recording_truncated_tiff_raises(tmp_path):
    path = write_image_stack(tmp_path / "a.tif")
    with tifffile.TiffFile(path) as tiff:
        length = tiff.pages[3].offset
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(InputError, match="only 3 of its pages"):
        read_all_pixels(open_recording(path))


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32, np.float64])
@pytest.mark.parametrize("storage", ["array", "stack", "colour stack", "directory"])
def test_iter_frames_high_bit_depth_frames_share_intensity_range(tmp_path, dtype, storage):
    frames = FADING_FRAMES.astype(dtype) * 16 + 100
    source = {"array": frames, "directory": tmp_path}.get(storage, tmp_path / "a.tif")
    if storage == "directory":
        for frame_index, frame in enumerate(frames):
            tifffile.imwrite(tmp_path / f"{frame_index}.tif", frame)
    elif storage == "colour stack":
        tifffile.imwrite(source, np.stack([frames] * 3, axis=-1), photometric="rgb")
    elif storage == "stack":
        tifffile.imwrite(source, frames)
    np.testing.assert_allclose(read_all_pixels(open_recording(source)), FADING_FRAMES, atol=1)


def test_read_image_16_bit_colour_png_uses_low_bits(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.dstack([RAMP.astype(np.uint16) * 4] * 3))
    np.testing.assert_array_equal(read_image(tmp_path / "a.png"), RAMP)


@pytest.mark.parametrize(("original_name", "new_name"), [("a.png", "a.tif"), ("a.tif", "a.jpg")])
def test_read_image_mismatched_suffix_is_decoded_by_content(tmp_path, original_name, new_name):
    path = write_image(tmp_path / original_name, RAMP).rename(tmp_path / new_name)
    np.testing.assert_array_equal(read_image(path), RAMP)


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_read_image_exif_orientation_matches_opencv(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a.{suffix}", Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.arange(12, dtype=np.uint8).reshape(3, 4)).save(path, exif=exif)
    expected = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE)
    np.testing.assert_array_equal(read_image(path), expected)
