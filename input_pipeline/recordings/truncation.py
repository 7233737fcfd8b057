"""Detection of a video file that ends inside a packet, for containers that declare no length."""

import mmap
from collections.abc import Callable
from pathlib import Path

TS_SYNC_BYTE = 0x47
TS_PACKET_LAYOUTS = ((188, 0), (192, 4), (204, 0))  # (packet size, offset of the sync byte)
START_CODE, MIN_PES_STREAM_ID, PES_HEADER_BYTES = b"\0\0\1", b"\xbb", 6
DV_FRAME_SIZES = (120_000, 144_000)  # in bytes, for NTSC and PAL
MATROSKA_PARENT_IDS = (b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75")  # Segment and Cluster
OGG_HEADER_BYTES, OGG_END_OF_STREAM = 27, 4


def is_transport_stream_complete(content: mmap.mmap) -> bool:
    """Return whether the last two packets start where they would in a file of whole packets."""
    return any(
        content[offset - 2 * size :: size] == bytes([TS_SYNC_BYTE] * 2)
        for size, offset in TS_PACKET_LAYOUTS
    )


def is_program_stream_complete(content: mmap.mmap) -> bool:
    """Return whether the last pack's packets end within the file."""
    offset = content.rfind(START_CODE + b"\xba")
    while (offset := content.find(START_CODE, offset + 1)) >= 0:
        header = content[offset + len(START_CODE) : offset + PES_HEADER_BYTES]
        if header >= MIN_PES_STREAM_ID:
            offset += PES_HEADER_BYTES + int.from_bytes(header[1:]) - 1
            if offset >= len(content):
                return False
    return True


def is_matroska_complete(content: mmap.mmap) -> bool:
    """Return whether the last element ends with the file. A live recording has no total size."""
    offset = 0
    while offset < len(content) and content[offset]:
        size_offset = offset + 9 - content[offset].bit_length()
        if size_offset >= len(content):
            return False
        size_length = 9 - content[size_offset].bit_length()
        is_parent = content[offset:size_offset] in MATROSKA_PARENT_IDS
        offset = size_offset + size_length
        if not is_parent:
            offset += int.from_bytes(content[size_offset:offset]) & (128**size_length - 1)
    return offset <= len(content)


def is_ogg_complete(content: mmap.mmap) -> bool:
    page = content[content.rfind(b"OggS") :]
    if len(page) < OGG_HEADER_BYTES:
        return False
    table_end = OGG_HEADER_BYTES + page[OGG_HEADER_BYTES - 1]
    page_size = table_end + sum(page[OGG_HEADER_BYTES:table_end])
    return bool(page[5] & OGG_END_OF_STREAM) and len(page) >= page_size


def is_y4m_complete(content: mmap.mmap) -> bool:
    start = content.find(b"\nFRAME") + 1
    frame_size = content.find(b"FRAME\n", start + 1) - start
    return frame_size < 0 or (len(content) - start) % frame_size == 0


# By FFmpeg's name of the format.
COMPLETENESS_CHECKS: dict[str, Callable[[mmap.mmap], bool]] = {
    "mpegts": is_transport_stream_complete,
    "mpeg": is_program_stream_complete,
    "matroska": is_matroska_complete,
    "ogg": is_ogg_complete,
    "yuv4mpegpipe": is_y4m_complete,
    "dv": lambda content: any(len(content) % size == 0 for size in DV_FRAME_SIZES),
    "gif": lambda content: b"\0;" in content[-16:],
    "mjpeg": lambda content: b"\xff\xd9" in content[-16:],
}


def ends_inside_packet(path: Path, format_name: str) -> bool:
    """Return whether the structure of the file `path` shows that its end is missing."""
    if not (is_complete := COMPLETENESS_CHECKS.get(format_name)):
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return not is_complete(content)
