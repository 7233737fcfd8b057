"""Detection of truncated and corrupt video, from the container and from the decoder."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import av

from input_pipeline.recordings.media import open_media
from input_pipeline.recordings.truncation import ends_inside_packet

ROUNDING_FRAMES = 0.25
# Most containers only estimate their duration. The tolerance is the larger of these two.
DURATION_TOLERANCE_S, DURATION_TOLERANCE_FRACTION = 0.25, 0.1
EXACT_DURATION_FORMATS = {"matroska", "mxf"}
ASF_FILE_PROPERTIES = uuid.UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le
ASF_HEADER_BYTES = 2**16


@dataclass
class PacketStatistics:
    """Running totals over the packets read from a stream."""

    packet_count: int = 0
    damaged_count: int = 0  # the packets that gave no frame
    concealed_count: int = 0  # the frames in which the decoder filled in missing data
    is_last_packet_partial: bool = False
    end_tick: int = 0  # the end of the latest packet, in the stream's time base

    def add_packet(self, packet: av.Packet) -> None:
        if packet.size:
            self.packet_count += 1
            self.is_last_packet_partial = packet.is_corrupt
            self.end_tick = max(self.end_tick, get_packet_end_tick(packet))


def iter_frame_loss_warnings(
    path: Path,
    stream: av.VideoStream,
    statistics: PacketStatistics,
    decoded_count: int,
    frame_interval_s: float,
) -> Iterator[str]:
    """Yield the warnings for a stream that was read to its end and gave `decoded_count` frames."""
    if statistics.damaged_count:
        yield f"{statistics.damaged_count} corrupt packets could not be decoded"
    format_name = stream.container.format.name.partition(",")[0]
    if format_name == "asf":  # FFmpeg reports no duration if it is truncated
        if (actual_size := path.stat().st_size) < (declared_size := read_declared_asf_size(path)):
            yield (
                f"the file is truncated after {decoded_count} frames: it has {actual_size} bytes, "
                f"but its header declares {declared_size}"
            )
    elif (missing_count := count_missing_frames(path, stream, statistics, frame_interval_s)) > 0:
        declared_count = decoded_count + statistics.damaged_count + missing_count
        yield (
            f"the file ends after {decoded_count} of the {declared_count} frames that its header "
            "declares; it may be truncated"
        )
    elif statistics.is_last_packet_partial or ends_inside_packet(path, format_name):
        yield f"the file is truncated after {decoded_count} frames: it ends inside a packet"
    elif statistics.concealed_count:
        yield (
            f"{statistics.concealed_count} of {decoded_count} frames have missing data, so the "
            "file is corrupt or truncated"
        )


def count_missing_frames(
    path: Path, stream: av.VideoStream, statistics: PacketStatistics, frame_interval_s: float
) -> int:
    """Return the number of frames that the header declares beyond the last packet."""
    format_name = stream.container.format.name.partition(",")[0]
    tick_s = float(stream.time_base or 0)
    if format_name == "mov":  # unlike its index, its frame count includes what an edit list hides
        return len(stream.index_entries) - statistics.packet_count
    if math.isnan(frame_interval_s):
        return 0
    if format_name == "avi":
        # Its frame count includes dropped frames. FFmpeg shortens the duration of a truncated file.
        is_truncated = (stream.duration or 0) < stream.frames
        missing_s = (stream.frames - statistics.end_tick) * tick_s
        return round(missing_s / frame_interval_s) if is_truncated else 0
    declared_s = (getattr(stream.container, "duration", None) or 0) / av.time_base
    tolerance_s = (
        0
        if format_name in EXACT_DURATION_FORMATS
        else max(DURATION_TOLERANCE_S, DURATION_TOLERANCE_FRACTION * declared_s)
    )
    if declared_s - statistics.end_tick * tick_s < max(tolerance_s, frame_interval_s / 2):
        return 0
    # The declared duration is that of the longest stream, which may be the audio.
    missing_s = declared_s - measure_duration_s(path)
    return int(missing_s / frame_interval_s + ROUNDING_FRAMES) if missing_s > tolerance_s else 0


def get_packet_end_tick(packet: av.Packet) -> int:
    return (packet.pts or packet.dts or 0) + (packet.duration or 0)


def measure_duration_s(path: Path) -> float:
    """Return the duration of the longest stream, including an audio codec's priming samples."""
    start_s = end_s = 0.0
    with open_media(path) as container:
        for packet in container.demux():
            if packet.size:
                tick_s = float(packet.time_base)
                start_s = min(start_s, (packet.pts or 0) * tick_s)
                end_s = max(end_s, get_packet_end_tick(packet) * tick_s)
    return end_s - start_s


def read_declared_asf_size(path: Path) -> int:
    """Return the size in bytes that the header of a `.wmv` file declares, or 0."""
    with path.open("rb") as file:
        properties = file.read(ASF_HEADER_BYTES).partition(ASF_FILE_PROPERTIES)[2]
    return int.from_bytes(properties[24:32], "little")  # after the object's size and the file ID
