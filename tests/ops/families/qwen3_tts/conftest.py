import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from tests.support import ROOT, SAMPLE_CORPUS
from voxrecipe.ops.corpus import audio

ORACLE = ROOT / "build" / "qwen-tts"


def ask_oracle(job, folder, question):
    if not (ORACLE / ".installed").exists():
        pytest.skip("qwen-tts is not installed: make build/qwen-tts/.installed")
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("oracle.py"), job, folder],
        input=json.dumps(question, default=str),
        env={key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
        | {"PYTHONPATH": str(ORACLE)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return torch.load(folder / f"{job}.pt")


def write_clip(path, speaker, seconds, text=None):
    speech = [audio.load(clip, 24000) for clip in sorted(SAMPLE_CORPUS.glob(f"{speaker}/*.flac"))]
    path.parent.mkdir(parents=True, exist_ok=True)
    audio.write(path, np.resize(np.concatenate(speech)[6000:], round(24000 * seconds)), 24000)
    if text:
        path.with_suffix(".txt").write_text(text)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny Base model that `qwen-tts` wrote, and what that package computes with it."""
    folder, text = tmp_path_factory.mktemp("qwen3-tts"), "Hi é."
    # The longer one passes the encoder's window of 10 s, and the decoder's pieces of 24 s.
    for name, seconds in {"a": 1.03, "b": 25.5}.items():
        write_clip(folder / "lengths" / f"{name}.wav", "en-us-male", seconds)
    answers = ask_oracle("make", folder, text)
    return SimpleNamespace(base=folder / "base", clips=folder / "lengths", text=text, **answers)
