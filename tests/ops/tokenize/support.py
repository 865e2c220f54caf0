import hashlib
import json
import time

import soundfile
import torch

from tests.ops.speech_codecs.support import babble
from tests.support import step


def write_clip(path, seed=0, seconds=1.0, rate=24000):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, babble(round(seconds * rate), seed), rate)
    return path


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


class Job:
    """A recipe of one tokenize step, and the cache as existing training code sees it."""

    def __init__(self, project, **params):
        self.project, self.params = project, params
        self.corpus, self.root = project.folder / "corpus", project.folder / "root"

    def write(self, **changes):
        self.project.write(step("tokens", "tokenize", **self.params | changes))

    def run(self, *args, expect=0, **changes):
        self.write(**changes)
        result = self.project.run(*args, expect=expect)
        self.stderr = result.stderr
        self.step = result.steps["tokens"] if expect != 2 else {}
        return self.step.get("metrics")

    def counts(self, *args, **changes):
        metrics = self.run(*args, **changes)
        return metrics["processed"], metrics["reused"], metrics["failed"]

    def manifest(self):
        with open(f"{self.step['outputs']['tokens']}/manifest.jsonl", encoding="utf-8") as lines:
            return [json.loads(line) for line in lines]

    def file(self, audio):
        digest = hashlib.sha1(str((self.corpus / audio).resolve()).encode("utf-8")).hexdigest()
        return self.root / digest[:2] / digest[2:4] / f"{digest}.pt"

    def tokens(self, audio):
        return torch.load(self.file(audio), weights_only=True)

    def plant(self, audio, content):
        """Write a token file as another program would."""
        self.file(audio).parent.mkdir(parents=True, exist_ok=True)
        torch.save(content, self.file(audio))

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*.pt")}

    def failed(self):
        return (self.root / "failed_paths.log").read_text("utf-8").splitlines()
