from input_pipeline.annotations.clips import read_clips
from tests.input_pipeline.helpers import fuzz_text_parser


def test_read_clips_mutated_file_raises_only_input_error(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    (tmp_path / "labels.csv").write_text("file,label,repetition\na.mp4,a,1\nb.mp4,a,2\n")
    fuzz_text_parser(read_clips, tmp_path / "labels.csv")


def test_read_clips_composed_and_decomposed_labels_are_equal(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    text = "file,label,repetition\na.mp4,\u00e3,1\nb.mp4,a\u0303,2\n"
    (tmp_path / "labels.csv").write_text(text, encoding="utf-8")
    assert [clip.label for clip in read_clips(tmp_path)] == ["\u00e3"] * 2
