"""A pydicom plugin that decodes lossless JPEG, 12-bit JPEG and JPEG-LS with imagecodecs.

pydicom's plugins for these formats are under the GPL, or have no build for Python 3.15.
"""

import numpy as np
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

END_OF_IMAGE = b"\xff\xd9"
TRANSFER_SYNTAXES = (
    uid.JPEGExtended12Bit,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEGLSNearLossless,
)


def register_plugin() -> None:
    for decoder in map(get_decoder, TRANSFER_SYNTAXES):
        if __name__ not in decoder.available_plugins:
            decoder.add_plugin(__name__, (__name__, decode_frame.__name__))
        if uid.JPEGExtended12Bit == decoder.UID and "pillow" in decoder.available_plugins:
            # Pillow would be tried first, and would log that it does not support 12 bits.
            decoder.remove_plugin("pillow")


def is_available(syntax: str) -> bool:
    """Return whether the plugin decodes `syntax`. pydicom looks this function up by name."""
    return syntax in TRANSFER_SYNTAXES


def decode_frame(jpeg_bytes: bytes, runner: DecodeRunner) -> bytes:
    """Return the samples in their stored colour space, as pydicom converts YBR to RGB itself."""
    import imagecodecs

    if END_OF_IMAGE not in jpeg_bytes:  # libjpeg would silently pad the missing data
        raise ValueError("a JPEG frame is truncated: it has no end-of-image marker")
    if runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(jpeg_bytes)
    elif runner.samples_per_pixel == 3:  # equal input and output colour spaces disable conversion
        pixels = imagecodecs.jpeg8_decode(jpeg_bytes, colorspace="RGB", outcolorspace="RGB")
    else:
        pixels = imagecodecs.jpeg8_decode(jpeg_bytes)
    runner.set_option("planar_configuration", 0)
    return pixels.astype(np.dtype(f"<u{runner.bits_allocated // 8}"), copy=False).tobytes()
