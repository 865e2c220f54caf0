import json
from pathlib import Path

import pytest
import soundfile

from tests.support import step


class Resampled:
    def __init__(self, result):
        self.stderr = result.stderr
        self.metrics = result.steps["audio"]["metrics"]
        self.summary = result.steps["audio"]["summary"]
        self.outputs = result.steps["audio"]["outputs"]

    @property
    def folder(self):
        return Path(self.outputs["dataset"])

    @property
    def clips(self):
        lines = (self.folder / "manifest.jsonl").read_bytes().splitlines()
        return {clip["id"]: clip for clip in map(json.loads, lines)}

    @property
    def audit(self):
        return json.loads(Path(self.outputs["audit"]).read_bytes())

    def samples(self, clip):
        return soundfile.read(self.folder / self.clips[clip]["audio"], dtype="float32")[0]


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "corpus"


@pytest.fixture
def resample(project):
    def resample(corpus, expect=0, **params):
        project.write(step("audio", "resample", input=corpus, **params))
        return Resampled(project.run(expect=expect))

    return resample
