"""Training reads a corpus as the audit does."""

import pytest

from tests.ops.corpus.making import json_lines, save, tree, voice
from tests.ops.training.support import encoder_step


@pytest.mark.slow
def test_an_encoder_trains_on_parts_of_files_and_says_how_it_read_them(project, tmp_path):
    rows = []
    for seed, speaker in enumerate(("ann", "bob", "cy")):
        file = save(tmp_path / f"corpus/talk_{speaker}.mp3", voice(4, seed=seed))
        rows += ({"audio": file.name, "from": start, "duration": 1} for start in range(3))
    corpus = tree(tmp_path / "corpus", "notes.shn", **{"manifest.jsonl": json_lines(*rows)})
    settings = {"speaker_pattern": "talk_{speaker}", "columns": {"start": "from"}}
    project.write(encoder_step("train", data=corpus, max_steps=1, **settings))
    result = project.run()
    assert result.steps["train"]["metrics"]["speakers"] == 3
    assert "speakers from the paths, by the pattern talk_{speaker}" in result.stderr
    assert any("notes.shn" in warning for warning in result.steps["train"]["warnings"])
