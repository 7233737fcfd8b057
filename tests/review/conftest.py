import json
import shutil
import urllib.error
import urllib.request
import uuid
import wave

import numpy as np
import pytest

from daft_jax.output.results import load_results
from daft_jax.results.publishing import publish_results, reserve_tables
from daft_jax.review.server import serve
from daft_jax.tracking.settings import TraceSettings
from input_pipeline.annotations.textgrid import Interval
from input_pipeline.geometry.curves import SURFACE, fit_contour_to_landmarks
from input_pipeline.utils.fingerprints import get_file_fingerprint
from tests.helpers import make_tongue_frame, write_textgrid
from tests.studies import make_recording, make_results

FRAME_COUNT = 16
FRAME_RATE = 50
INTERVALS = [(0, 0.09, "a"), (0.09, 0.19, "a"), (0.19, 0.4, "</script><b>ʃ")]


def write_recording(path, seed, blank_indices):
    """Write synthetic frames and a TextGrid, and return their result and contours.

    The contours are the ground truth, so that tests do not depend on a model's weights.
    """
    examples = [
        make_tongue_frame(index / FRAME_RATE, FRAME_COUNT * seed + index)
        for index in range(FRAME_COUNT)
    ]
    frames, landmarks = map(np.array, zip(*examples, strict=True))
    frames[blank_indices] = 0
    np.save(path, frames)
    write_textgrid(path.with_suffix(".TextGrid"), INTERVALS)

    result, contours = make_recording(path.stem, np.zeros(FRAME_COUNT), INTERVALS)
    result.tiers["marks"] = [Interval(0.004, 0.004, "burst")]  # a point between two frames
    result.source = result.path = str(path)
    result.fingerprints = [get_file_fingerprint(path)]
    result.scale, result.frame_step_s = None, 1 / FRAME_RATE
    result.settings = TraceSettings(frame_rate=FRAME_RATE, tiers=("phones",))

    contours.time_s[:], contours.landmarks[:] = np.arange(FRAME_COUNT) / FRAME_RATE, landmarks
    contours.points[:] = [fit_contour_to_landmarks(surface) for surface in landmarks[:, SURFACE]]
    contours.confidence[:] = np.random.default_rng(seed).uniform(0.5, 1, (FRAME_COUNT, 1))
    contours.points[blank_indices] = contours.landmarks[blank_indices] = np.nan
    contours.confidence[blank_indices] = 0
    contours.seen[blank_indices] = contours.landmark_seen[blank_indices] = False
    return result, contours


@pytest.fixture(scope="session")
def lab_directory(tmp_path_factory):
    """A table, `t.csv`, of `talk` and `walk`. `talk` has audio, and frames 10 to 12 are blank."""
    directory = tmp_path_factory.mktemp("lab")
    results = make_results(
        directory,
        write_recording(directory / "talk.npy", seed=0, blank_indices=[10, 11, 12]),
        write_recording(directory / "walk.npy", seed=1, blank_indices=[]),
    )
    publish_results(results, reserve_tables(results.table, "trace", landmarks=True))
    with wave.open(str(directory / "talk.wav"), "wb") as wav:
        wav.setparams((1, 2, 8000, 0, "NONE", ""))
        wav.writeframes((9000 * np.sin(np.arange(4000) / 3)).astype("<i2").tobytes())
    return directory


@pytest.fixture
def results(lab_directory, tmp_path):
    """A writable copy of the table, which refers to the recordings in `lab_directory`."""
    shutil.copytree(lab_directory, tmp_path / "lab", ignore=shutil.ignore_patterns("?alk.*"))
    return load_results(tmp_path / "lab/t.csv")


class ApiClient:
    """Sends the same requests to the app as its page does."""

    def __init__(self, url):
        self.url, self.origin = url, url.rsplit("/", 2)[0]
        recordings = self.request_json("summary")["recordings"]
        self.recording_keys = [recording["key"] for recording in recordings]

    def fetch_url(self, url, body=None, **headers):
        """Return the status code and body of a GET, or of a POST if there is a `body`."""
        encoded_body = None if body is None else json.dumps(body).encode()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(urllib.request.Request(url, encoded_body, headers)) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.read()

    def send_request(self, path, body=None):
        return self.fetch_url(f"{self.url}api/{path}", body, Origin=self.origin)

    def request_json(self, path, body=None):
        status, response_body = self.send_request(path, body)
        assert status == 200, response_body
        return json.loads(response_body)

    def post_correction(self, frame_index, y, recording_index=0, layer="", unseen=(), **fields):
        """Move a frame's landmarks to a horizontal line at `y`, or remove its tongue if it is None.

        `fields` override the correction's JSON. Returns the frame's correction after merging.
        """
        landmarks = [[60 + 15 * index, y] for index in range(14)]
        correction = {
            "key": uuid.uuid4().hex,
            "verdict": "corrected",
            "shape": None if y is None else {"landmarks": landmarks, "unseen": unseen},
            "author": "tab",
        }
        entry = {
            "recording": self.recording_keys[recording_index],
            "frame": frame_index,
            "layer": layer,
            "edit": correction | fields,
        }
        return self.request_json("edits", [entry])[0]["edit"]

    def fetch_queue(self, queue_type, **fields):
        """Return a queue as `(recording_index, frame_index)` pairs."""
        items = self.request_json("queue", {"kind": queue_type, **fields})
        return [(self.recording_keys.index(key), frame_index) for key, frame_index in items]


@pytest.fixture(scope="session")
def create_client():
    return ApiClient


@pytest.fixture
def client(results):
    with serve(results.table) as url:
        yield ApiClient(url)
