"""Writes the offline review page: one HTML file with a recording's frames, audio and contours."""

import base64
import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import msgspec
import numpy as np

from daft_jax.corpus.refresh import refresh_results
from daft_jax.results.frame_matching import get_unchanged_since_ms, list_path_aliases
from daft_jax.results.store import Results
from daft_jax.review.assets import render_offline_page
from daft_jax.review.audio import encode_wav
from daft_jax.review.markings import build_study_payload
from daft_jax.review.queues import QueueRequest, build_queue
from daft_jax.review.recordings import ReviewRecording, build_tracing_payload
from daft_jax.review.snapshot import TableSnapshot
from daft_jax.utils.streams import iter_with_progress, map_in_parallel
from input_pipeline.errors import InputError
from input_pipeline.geometry.view import View
from input_pipeline.recordings.recording import Frame

logger = logging.getLogger(__name__)

CROP_SCALE = 1.3  # frames are cropped to the traced view, enlarged by this factor
CHUNK_BYTES = 3 * 2**20
LARGE_PAGE_BYTES = 300 * 2**20


def write_review(results: Results, path: str | Path, recording: str | None = None) -> None:
    """Write a self-contained HTML page for checking and correcting one recording's contours.

    The page embeds the recording's frames, audio, labels and corrections, and needs no server.
    Apply the corrections file that it saves with `apply_corrections`.

    Args:
        results: The results of a traced table.
        path: The output file, with the suffix `.html` or `.htm`.
        recording: The name of the recording. It may be omitted if the table has only one.

    Raises:
        InputError: If `recording` does not identify one recording, if the recording has no traced
            frames or has changed since it was traced, or if `path` cannot be overwritten.
    """
    results = refresh_results(results)
    output = results.reserve_output(path, "review", [".html", ".htm"])
    snapshot = TableSnapshot(results, only=results.choose(recording))
    (review_recording,) = snapshot.recordings
    result = review_recording.result
    if not result.frame_count:
        raise InputError(f"{result.source}: none of its frames was selected for tracing")
    header, footer = render_offline_page(review_recording.name, review_recording.key)
    with output.write_atomically() as temporary_path, temporary_path.open("wb") as file:
        file.write(header.encode())
        file.writelines(iter_frame_elements(review_recording))
        file.write(encode_json_element('id="contents"', build_offline_contents(snapshot)))
        file.writelines(iter_byte_elements("timeline", review_recording.timeline.encode()))
        file.writelines(iter_byte_elements("audio", encode_wav(Path(result.path))))
        file.write(footer.encode())
        if (size_bytes := file.tell()) > LARGE_PAGE_BYTES:
            logger.warning(
                "warning: %s is %d MB, and will be slow to open. Use the review app, which has no "
                "such limit, or trace fewer frames with `labels` or `at`",
                path,
                size_bytes // 2**20,
            )


def build_offline_contents(snapshot: TableSnapshot) -> dict[str, object]:
    """Return the `OfflineContents` (see page/types.d.ts) of a snapshot with one recording."""
    (recording,) = snapshot.recordings
    requests = [
        QueueRequest(queue_type) for queue_type in ("confidence", "outliers", "blank", "label")
    ]
    requests += [QueueRequest("label", tier, label) for tier, label in snapshot.list_labels()]
    return {
        "summary": snapshot.build_summary() | {"table": recording.name},
        "metadata": recording.build_metadata(),
        "study": build_study_payload(recording),
        "pathMatching": {
            "paths": list_path_aliases(recording.result),
            "unchangedSinceMs": get_unchanged_since_ms(snapshot.results, recording.result),
        },
        "corrections": snapshot.read_corrections()[recording],
        "queues": [(request, build_queue(snapshot, request)) for request in requests],
    }


def encode_json_element(attributes: str, content: object) -> bytes:
    # Escaping "<" prevents a label from closing the script element.
    encoded_json = msgspec.json.encode(content).replace(b"<", b"\\u003c")
    return b'<script type="application/json" %s>%s</script>\n' % (attributes.encode(), encoded_json)


def iter_byte_elements(name: str, content: bytes) -> Iterator[bytes]:
    """Yield script elements that hold `content` as base64, in chunks of `CHUNK_BYTES`."""
    for offset in range(0, len(content), CHUNK_BYTES):
        yield encode_json_element(f'data-bytes="{name}"', content[offset : offset + CHUNK_BYTES])


def iter_frame_elements(recording: ReviewRecording) -> Iterator[bytes]:
    """Yield a script element for each traced frame, with the tracker's output and a cropped PNG.

    Unlike video, a PNG per frame is lossless and takes no pixels from neighbouring frames.
    """

    def encode_frame(frame: Frame) -> bytes:
        contours = recording.read_uncorrected_contours([recording.get_row_index(frame.frame_index)])
        view, pixels = View(*contours.view[0].tolist()).scale_by(CROP_SCALE), frame.pixels
        corners = [(view.left, view.top), (view.left + view.width, view.top + view.height)]
        points = np.vstack([corners, contours.landmarks[0]])
        left, top = np.floor(np.nanmin(points, axis=0)).clip(0).astype(int).tolist()
        right, bottom = np.ceil(np.nanmax(points, axis=0)).astype(int) + 1
        png = cv2.imencode(".png", pixels[top:bottom, left:right])[1]
        image = {"png": base64.b64encode(png.data).decode(), "topLeft": (left, top)}
        return encode_json_element(
            f'id="frame-{frame.frame_index}"', build_tracing_payload(contours) | image
        )

    frame_indices = set(recording.timeline.frame_indices.tolist())
    source = recording.results.open_recording(recording.result)
    frames = source.iter_frames(frame_indices.__contains__)
    return map_in_parallel(encode_frame, iter_with_progress(frames, len(frame_indices)))
