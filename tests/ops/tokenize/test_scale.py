"""Shards, kills and the published Mimi."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch
from transformers import AutoModel

from tests.ops.speech_codecs.support import published_mimi
from tests.ops.speech_codecs.ties import TIE, gaps, plain_pass
from tests.ops.tokenize.support import wait_for, write_clip

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("first", [0, 1])
def test_shards_divide_the_work_and_a_last_run_joins_them(job, forbid_models, first):
    write_clip(job.corpus / "twin.wav", seed=0)
    # Cut short beyond what is read ahead, so that only a run with a model finds out.
    cut = write_clip(job.corpus / "cut.flac", seconds=100)
    cut.write_bytes(cut.read_bytes()[:-100_000])
    job.params["on_error"] = "skip"
    job.run("--out", "alone", output_root="alone-root", workers=1)
    alone = [(row["id"], row["digest"]) for row in job.manifest()]

    ids, processed = [], 0
    for index in range(first, first + 3):
        processed += job.run("--out", f"shard-{index}", shard=f"{index}/3")["processed"]
        ids += [row["id"] for row in job.manifest()]
    assert processed == 4
    assert sorted(ids) == [clip for clip, _ in alone]

    (job.root / "failed_paths.log").unlink()  # As if one shard had undone another's write.
    forbid_models()
    assert job.counts(device="cuda:99") == (0, 5, 1)
    assert [(row["id"], row["digest"]) for row in job.manifest()] == alone
    assert job.failed() == [str(cut)]


def test_a_shard_may_be_empty(job):
    assert job.counts(shard="7/8") == (0, 0, 0)


def test_shards_run_at_once(job, forbid_models):
    for number in range(4, 40):
        write_clip(job.corpus / f"{number}.wav", number, seconds=0.01 if number < 8 else 1)
    job.write(on_error="skip")
    shards = [
        job.project.spawn("run", "recipe.yaml", "--set", f"tokens.shard={n}/2", "--out", f"out-{n}")
        for n in range(2)
    ]
    for shard in shards:
        _, errors = shard.communicate()
        assert shard.returncode == 0, errors
    assert len(job.failed()) == 4
    forbid_models()
    assert job.counts(on_error="skip") == (0, 36, 4)


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_run_loses_nothing(job, stop, status):
    for number in range(4, 60):
        write_clip(job.corpus / f"{number}.wav", number)
    job.write(workers=1)
    process = job.project.spawn("run", "recipe.yaml")
    wait_for(lambda: len(job.files()) >= 3, process)
    process.send_signal(stop)
    _, errors = process.communicate()
    assert process.returncode == status, errors

    kept = job.files()
    assert len(kept) < 60
    assert all(torch.load(path).shape == (4, 13) for path in kept)
    metrics = job.run()
    assert (metrics["processed"], metrics["unverified"]) == (60 - len(kept), 0)
    assert kept.items() < job.files().items()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_published_mimi_differs_from_a_plain_loop_only_at_ties_and_works_offline(
    job, data, monkeypatch, device
):
    """`benchmarks/tokenize_ties.py` compares all the clips."""
    model = AutoModel.from_pretrained(published_mimi())
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    clips = sorted((data / "ljspeech" / "wavs").glob("*.wav"))[:3]
    listing = job.project.folder / "clips.jsonl"
    listing.write_text("".join(json.dumps({"audio_filepath": str(c)}) + "\n" for c in clips))
    job.run(data=listing, tokenizer="kyutai/mimi", device=device)
    for clip in clips:
        samples, rate = soundfile.read(clip, dtype="float32")
        resampled = soxr.resample(samples, rate, 24000)
        padding = int(np.ceil(len(samples) * 24000 / rate)) - len(resampled)
        expected, distances = plain_pass(model, np.pad(resampled, (0, padding)))
        assert (gaps(job.tokens(clip), expected, distances) < TIE).all()
    runners_up = distances.topk(2, largest=False).indices[..., 1]
    assert (gaps(runners_up, expected, distances) < TIE).float().mean() < 0.02, "a lax bound"


_PEAK = """
import resource, sys
from voxrecipe.runner import run_recipe
peaks = []
for corpus in sys.argv[1:]:
    assert run_recipe("recipe.yaml", variables={"tokens.data": corpus}).ok
    peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
print(peaks[1] - peaks[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_memory_does_not_grow_with_a_clips_length(job):
    write_clip(job.project.folder / "short" / "a.wav", seconds=100)
    write_clip(job.project.folder / "long" / "a.wav", seconds=600)
    job.write()
    growth = subprocess.check_output(
        [sys.executable, "-c", _PEAK, "short", "long"], cwd=job.project.folder
    )
    assert int(growth) < 45 * 1024, "the long clip's samples alone take 58 MB"
