import shutil

import numpy as np
import pytest
import soundfile
import torch
from transformers import AutoModel

pytestmark = pytest.mark.slow


def test_the_recorded_tokenizer_gives_the_sound_back(job, mimi):
    job.run(num_codebooks=3)
    result = job.project.cli("decode", job.file("0.wav"), "-o", "heard/0.wav")
    samples, rate = soundfile.read(job.project.folder / result.stdout.strip())
    with torch.inference_mode():
        expected = AutoModel.from_pretrained(mimi).decode(job.tokens("0.wav")[None]).audio_values
    assert rate == 24000
    assert np.corrcoef(samples, expected.flatten())[0, 1] > 0.9999


def test_a_stray_file_needs_its_tokenizer_named(job, mimi):
    job.run()
    shutil.copy(job.file("0.wav"), job.project.folder / "stray.pt")
    assert "--tokenizer" in job.project.cli("decode", "stray.pt", expect=2).stderr
    job.project.cli("decode", "stray.pt", "--tokenizer", mimi)
    assert soundfile.info(job.project.folder / "stray.wav").frames == 13 * 1920


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.full((2, 5), 64), "outside 0 to 63"),
        (torch.zeros(9, 5, dtype=torch.int64), "gives 1 to 4 codebooks, not 9"),
        (torch.zeros(2, 5), "other than a bare tensor"),
        ({"codes": torch.zeros(2, 5, dtype=torch.int64)}, "other than a bare tensor"),
    ],
)
def test_what_cannot_be_these_tokens_is_refused(project, mimi, content, message):
    torch.save(content, project.folder / "odd.pt")
    assert message in project.cli("decode", "odd.pt", "--tokenizer", mimi, expect=1).stderr
    assert not (project.folder / "odd.wav").exists()
