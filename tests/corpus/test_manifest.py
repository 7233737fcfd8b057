import pytest

from daft_jax.corpus.manifest import read_manifest
from input_pipeline.errors import InputError


def test_read_manifest_spreadsheet_export_equals_plain_csv(manifest):
    expected = read_manifest(manifest)
    header = "\ufeffMy study;;\r\n;Speaker;FILE;Label ;mm per px;dose\r\n;;\r\n"
    manifest.write_bytes((header + ";ann;a.mp4;ʃ;0,5;-1,5\r\n;bo;s\\b.mp4; i;0,45;2\r\n").encode())
    assert read_manifest(manifest) == expected
    assert expected[0].columns == {"speaker": "ann", "label": "ʃ", "dose": "-1.5"}


def test_invalid_manifest_reports_every_error_before_tracing(cli, manifest):
    rows = ["a.mp4,ann,half,,", "gone.mp4,ann,,,", "s/b.mp4,Ann,-1,3,", "a.mp4,ann,,,phones"]
    manifest.write_text("\n".join(["file,speaker,mm_per_px,origin_x,tier", *rows]))
    status, _, stderr = cli("trace", "--manifest", manifest, "-o", manifest.with_name("o.csv"))
    for message in [
        "row 2: mm_per_px: 'half' is not a number",
        "row 3: there is no file",
        "row 4: the speaker 'Ann' is 'ann'",
        "row 4: mm_per_px cannot be -1",
        "row 4: an origin needs both",
        "a.TextGrid, which is missing",
        "a.mp4 is also in row 2",
    ]:
        assert message in stderr
    assert status == 1
    assert not list(manifest.parent.glob("o.csv*"))


def test_read_manifest_misspelled_setting_suggests_column(manifest):
    manifest.write_text("file,mm_per_pix\na.mp4,0.5\n")
    with pytest.raises(InputError, match="is it 'mm_per_px'"):
        read_manifest(manifest)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("1 1.0", "1 1"), ("2.00 2.0", "2 2"), ("1.0 2.0", "1.0 2.0"), ("1 10", "1 10")],
)
def test_read_manifest_spellings_of_one_integer_are_unified(manifest, cells, expected):
    manifest.write_text("file,block\na.mp4,{}\ns/b.mp4,{}".format(*cells.split()))
    assert [entry.columns["block"] for entry in read_manifest(manifest)] == expected.split()


@pytest.mark.parametrize("cells", [("1", "01"), ("1.1", "1.10"), ("pre", "pre.")])
def test_read_manifest_ambiguous_block_spellings_raise(manifest, cells):
    manifest.write_text("file,block\na.mp4,{}\ns/b.mp4,{}".format(*cells))
    with pytest.raises(InputError, match="in an earlier row"):
        read_manifest(manifest)


def test_read_manifest_unicode_forms_of_speaker_are_unified(manifest):
    manifest.write_text("file,speaker\na.mp4,Jos\xe9\ns/b.mp4,Jose\u0301", encoding="utf-8")
    assert len({entry.columns["speaker"] for entry in read_manifest(manifest)}) == 1


@pytest.mark.parametrize("name", ["condition", "microphone"])
def test_read_manifest_values_that_differ_in_case_raise(manifest, name):
    manifest.write_text(f"file,{name}\na.mp4,Loud\ns/b.mp4,loud")
    with pytest.raises(InputError, match=f"row 3: the {name} 'loud' is 'Loud'.*{name}_label"):
        read_manifest(manifest)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("V1", ["e", "E"]), ("word_label", ["sIp", "SIp"]), ("stop", ["th", "tʰ"])],
)
def test_read_manifest_distinct_transcriptions_are_kept(manifest, name, cells):
    manifest.write_text("file,{}\na.mp4,{}\ns/b.mp4,{}".format(name, *cells), encoding="utf-8")
    assert [entry.columns[name] for entry in read_manifest(manifest)] == cells
