import cv2
import numpy as np

from daft_jax.segmentation.mask_writer import write_image_mask
from daft_jax.utils.files import reserve_output


def test_write_image_mask_colour_classes_writes_palette_tiff_pages(tmp_path):
    class_map = np.arange(24, dtype=np.uint8).reshape(2, 3, 4) % 3
    write_image_mask(class_map, ["#800000", 255], reserve_output(tmp_path / "a.tif", "segment"))
    pages = np.array(cv2.imreadmulti(str(tmp_path / "a.tif"), flags=cv2.IMREAD_COLOR_RGB)[1])
    np.testing.assert_array_equal(pages, np.array([[0, 0, 0], [128, 0, 0], [255] * 3])[class_map])
