"""Two-second crops a CPU-second from a `resample` dataset, beside a plain read of the same bytes.

Usage: python benchmarks/crop_reader.py [CORPUS] [--rate 24000]

The corpus needs two speakers or more. The files are in the page cache, and one thread reads them.

The samples are first checked against soundfile's. A 16-bit mono WAV file is read directly, and
others go through a decoder.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile
import torch

from voxrecipe.ops.corpus import audio
from voxrecipe.ops.families.speaker_encoder.task import SpeakerEncoderTask
from voxrecipe.runner import run_recipe
from voxrecipe.runner.api import UserError

SAMPLE_CORPUS = Path(__file__).resolve().parents[1] / "recipes" / "speakers"
CROPS, ROUNDS, WAV_HEADER = 2000, 7, 44


def plan_of(corpus, rate, folder):
    """What a recipe of `resample` and `train-ddp` would launch."""
    training = {
        "task": "speaker-encoder",
        "data": "${steps.audio.dataset}",
        "model": {"channels": 16, "embedding_dim": 16, "sample_rate": rate},
        "held_out": 0,
        "max_steps": 1,
    }
    steps = [
        {"id": "audio", "op": "resample", "with": {"input": str(corpus), "sample_rate": rate}},
        {"id": "train", "op": "train-ddp", "with": training},
    ]
    (recipe := folder / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": steps}))
    with mock.patch(
        "voxrecipe.ops.training.session.train",
        side_effect=UserError("stopped on purpose, before the launch"),
    ) as train:
        result = run_recipe(recipe, out=folder / "run")
    if not train.called:
        raise SystemExit("\n".join(step.error for step in result.steps if step.error))
    return train.call_args.args[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", nargs="?", type=Path, default=SAMPLE_CORPUS)
    parser.add_argument("--rate", type=int, default=24000)
    args, rng = parser.parse_args(), np.random.default_rng(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        plan = plan_of(args.corpus.resolve(), args.rate, Path(folder))
        task = SpeakerEncoderTask(plan.setup, torch.device("cpu"))
        whole = [at for at, crop in enumerate(plan.train) if crop.frames == 2 * args.rate]
        crops = [(at, plan.train[at]) for at in rng.choice(whole, CROPS)]

        def plain(at, crop):
            with open(crop.audio, "rb", buffering=0) as file:
                file.seek(WAV_HEADER + 2 * crop.latest)
                samples = np.frombuffer(file.read(2 * crop.frames), "<i2").astype(np.float32)
            samples *= 2**-15
            return samples

        def by_soundfile(at, crop):
            return soundfile.read(crop.audio, crop.frames, crop.latest, dtype="float32")[0]

        def by_load(at, crop):
            return audio.load(crop.audio, args.rate, start=crop.latest, frames=crop.frames)

        for each in crops:
            np.testing.assert_array_equal(by_load(*each), by_soundfile(*each), strict=True)
            np.testing.assert_array_equal(plain(*each), by_soundfile(*each), strict=True)
        readers = {
            "plain read, with no checks": plain,
            "`soundfile.read`": by_soundfile,
            "`audio.load`": by_load,
            "the speaker encoder's `load`": lambda at, crop: task.load(crop, rng),
            "the same, with finding the crop in the plan": lambda at, _: task.load(
                plan.train[at], rng
            ),
        }
        seconds = {name: [] for name in readers}
        for _ in range(ROUNDS):
            for name, read in readers.items():
                started = time.process_time()
                for each in crops:
                    read(*each)
                seconds[name].append(time.process_time() - started)
    print(f"\n| reader, at {args.rate} Hz | crops a CPU-second |\n|---|---|")
    for name, rounds in seconds.items():
        print(f"| {name} | {round(CROPS / np.median(rounds), -2):,.0f} |")


if __name__ == "__main__":
    main()
