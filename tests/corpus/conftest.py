import shutil

import pytest

MANIFEST_CSV = "speaker,file,label,mm_per_px,dose\nann,a.mp4,ʃ,0.5,-1.5\nbo,s/b.mp4,i,0.45,2\n"


@pytest.fixture
def manifest(clip, tmp_path):
    """The path of a manifest that lists the recordings `a.mp4` and `s/b.mp4`."""
    (tmp_path / "s").mkdir()
    shutil.copy(clip, tmp_path / "a.mp4")
    shutil.copy(clip, tmp_path / "s/b.mp4")
    (tmp_path / "study.csv").write_text(MANIFEST_CSV, encoding="utf-8")
    return tmp_path / "study.csv"
