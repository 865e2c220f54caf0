import csv

import numpy as np
import pytest
import soundfile

from tests.support import findings, manifest, step
from voxrecipe.ops.corpus import Clip, Source
from voxrecipe.ops.corpus.corrections import read_table, write_table
from voxrecipe.ops.corpus.dataset import Entry, write_dataset

CUT = [(0, 2, "One too."), (2.5, 5, "Three, four."), (5.5, 8, "Five."), (9, 12, "Six.")]


def cut(project, spans=CUT):
    """A dataset as `segment` and `transcribe` would leave it."""
    (folder := project.folder / "clips" / "audio").mkdir(parents=True, exist_ok=True)
    soundfile.write(folder / "x.wav", np.ones(800) / 9, 8000)
    clips = [
        Clip(f"talk_{n:04}", "", "ann", text, source=Source("talk.mp3", *times), text_by="whisper")
        for n, (*times, text) in enumerate(spans, 1)
    ]
    write_dataset(folder.parent, [Entry.of(c, "audio/x.wav", 0.1, 8000) for c in clips], None)
    return clips


def edit(project, clips, changes, **dialect):
    """As a spreadsheet would: open the table, change cells, and save all of it."""
    write_table(table := project.folder / "fixes.csv", [(clip, 0.5) for clip in clips])
    with table.open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    with table.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, [*rows[0], "my notes"], **dialect)
        writer.writeheader()
        writer.writerows(row | changes.get(n, {}) for n, row in enumerate(rows))


def select(project):
    project.write(step("pick", "select", input="clips", corrections="fixes.csv"))
    return project.run().steps["pick"]


def said(found):
    return [(clip["speaker"], clip["text"]) for clip in manifest(found)]


CHANGES = {0: {"text": 'One, "two"; more.'}, 1: {"speaker": "bob"}, 2: {"drop": "Yes"}}


@pytest.mark.parametrize("delimiter", ",;\t")
def test_edited_rows_replace_text_and_speaker_or_drop(project, delimiter):
    edit(project, cut(project), CHANGES, delimiter=delimiter)
    found = select(project)
    assert said(found) == [("ann", 'One, "two"; more.'), ("bob", "Three, four."), ("ann", "Six.")]
    assert ["text_by" in clip for clip in manifest(found)] == [False, True, True]
    assert (found["metrics"]["corrected"], found["warnings"]) == (3, [])


def test_rows_find_their_speech_after_a_new_cut(project):
    edit(project, cut(project), CHANGES | {3: {"text": "Sixty."}})
    cut(
        project,
        [(-3, -1, "New."), (0.1, 5, "One too. Three, four."), (5.5, 6.5, "Fi"), (9, 10, "S")],
    )
    edit_free = select(project)
    # The second clip now holds two speakers, and the last only a part of the corrected text.
    assert said(edit_free) == [("ann", "New.")]
    assert [each["origin"] for each in findings(edit_free)] == ["fixes.csv:3", "fixes.csv:5"]

    edit(project, cut(project), {0: CHANGES[0]})
    cut(project, [(-3, -1, "New."), (0.1, 5, "One too. Three, four.")])
    assert said(select(project))[1] == ("ann", 'One, "two"; more. Three, four.')

    cut(project, [(20, 22, "Elsewhere.")])
    assert "no clip is talk.mp3#t=0,2" in select(project)["warnings"][0]


def test_a_number_that_a_new_cut_would_move_is_not_trusted(project):
    cut(project)
    (project.folder / "fixes.csv").write_text("clip,drop\ntalk_0002,yes\n")
    project.write(step("pick", "select", input="clips", corrections="fixes.csv"))
    assert '"talk.mp3#t=2.5,5"' in project.run(expect=1).steps["pick"]["error"]


@pytest.mark.parametrize(
    "text", ["=1+1", "+998 90", "- Yes.", "@home", "007", "1/2", "March 3", "TRUE", "'Tis so."]
)
def test_cells_stay_text(tmp_path, text):
    write_table(table := tmp_path / "t.csv", [(Clip(text, "", text=text), 0)])
    _, row = csv.reader(table.read_text("utf-8-sig").splitlines())
    assert row[0] == row[1] == f"'{text}"
    assert read_table(str(table)) == []
    table.write_text(f"clip,text\n{row[0]},{row[1]}\n")
    assert [(each.clip, each.text) for each in read_table(str(table))] == [(text, text)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"clip,text\na,Yes, it is\n", "fixes.csv:2: has more cells"),
        (b'clip,text\na,"Open\nb,Shut\n', "fixes.csv:2: unexpected end"),
        (b"clip,txt\na,b\n", 'Did you mean "text"'),
        (b"clip,drop\na,maybe\n", "Write yes, or leave it empty"),
        (b"clip,text\na,#NAME?\n", "took the text for a formula"),
        (b"clip,text,original\na,,Was.\n", "the text has been deleted"),
        (b"clip,text\na,caf\xe9\n", 'Save it as "CSV UTF-8"'),
        (b"clip,text\na,\x1b[32mb\n", "holds a control character"),
        (b"a,b\n", "no line names the columns"),
    ],
)
def test_a_bad_table_is_named_before_anything_runs(project, content, message):
    cut(project)
    (project.folder / "fixes.csv").write_bytes(content)
    project.write(step("pick", "select", input="clips", corrections="fixes.csv"))
    assert message in project.cli("validate", project.recipe, expect=2).stderr
