"""Trains small speaker encoders with and without `augment`, and scores them on spoilt audio.

Usage: python benchmarks/encoder_robustness.py DATA OUT [--seeds N ...] [--set NAME=VALUE ...]

DATA holds librispeech/train, librispeech/test and ljspeech. `--set` changes a training parameter.
`--augment` lists the values to compare. The test audio is spoilt here, by code of its own.

An encoder of 128 channels trains for 200 steps at 16 kHz, with an angular margin. The score is the
EER over all pairs of the test clips, as the mean of three seeds. Each clip is turned down by 0 to
12 dB, or gets noise 10 dB below the speech. The babble is six stretches of another voice.
`--architecture` tries the other networks, which remove the mean mel. That makes them deaf to the
level, and also to each speaker's microphone, which on this corpus helps to tell people apart.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
import yaml

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.ops.families.speaker_encoder.front_end import MelFrontEnd
from voxrecipe.ops.families.speaker_encoder.scores import equal_error_rate, pair_scores
from voxrecipe.ops.families.speaker_encoder.weights import load_encoder
from voxrecipe.runner import run_recipe

TRAINING = {
    "task": "speaker-encoder",
    "model": {"channels": 128, "embedding_dim": 192, "sample_rate": 16000},
    "processes": 1,
    "workers": 1,
    "batch_size": 32,
    "crop_seconds": 1,
    "optimizer": "aurora-adafactor",
    "margin_type": "angular",
    "margin_warmup_steps": 100,
    "max_steps": 200,
    "warmup_steps": 20,
    "schedule": "cosine",
}
GAIN_DRAWS = 5
SNR_DB = 10
TALKERS = 6


def train(data, out, settings):
    out.mkdir(parents=True, exist_ok=True)
    step = {"id": "train", "op": "train-ddp", "with": {"data": str(data), **settings}}
    (recipe := out / "recipe.yaml").write_text(json.dumps({"version": 1, "steps": [step]}))
    (result,) = run_recipe(recipe, out=out / "run").steps
    if "checkpoint" not in result.outputs:
        raise SystemExit("the training failed")
    return load_encoder(result.outputs["checkpoint"])


def conditions(clips, speech):
    """Each condition's versions of the test set. They are the same for every model."""
    rng = np.random.default_rng(0)

    def quieter():
        return [clip * 10 ** (-rng.uniform(0, 12) / 20) for clip in clips]

    def babble(length):
        starts = rng.integers(len(speech) - length, size=TALKERS)
        return sum(speech[start : start + length] for start in starts)

    def noisy(draw):
        pairs = ((clip, draw(len(clip))) for clip in clips)
        return [c + n * (c.std() / n.std() / 10 ** (SNR_DB / 20)) for c, n in pairs]

    return {
        "clean": [clips],
        "0 to 12 dB down": [quieter() for _ in range(GAIN_DRAWS)],
        "white noise": [noisy(rng.standard_normal)],
        "babble": [noisy(babble)],
    }


@torch.no_grad()
def rates(embed, config, tests, speakers):
    mel = MelFrontEnd(config)

    def rate(clips):
        vectors = [embed(mel.log_mel(torch.from_numpy(clip)[None]))[0].numpy() for clip in clips]
        return 100 * equal_error_rate(*pair_scores(vectors, speakers))

    return [np.mean([rate(clips) for clips in versions]) for versions in tests.values()]


def from_log_mel(weights):
    network, front_end = weights.build(), MelFrontEnd(weights.config)
    return lambda mel: network(front_end.normalise(mel))


def show(name, row):
    print(name, *(f"{rate:.2f}" for rate in row), f"{row[1] - row[0]:+.2f}", sep=" | ", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute())
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--augment", type=yaml.safe_load, nargs="+", default=[False, True])
    parser.add_argument("--architecture", default="qwen3-tts")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    changes = {name: yaml.safe_load(value) for name, value in (s.split("=", 1) for s in args.set)}
    test = read_corpus(str(args.data / "librispeech" / "test")).clips
    speakers, tests = [clip.speaker for clip in test], None

    for index, augment in enumerate(args.augment):
        rows = []
        for seed in args.seeds:
            settings = TRAINING | changes | {"augment": augment, "seed": seed}
            settings["model"] = settings["model"] | {"architecture": args.architecture}
            out = args.out / f"{args.architecture}-augment-{index}-seed-{seed}"
            weights = train(args.data / "librispeech" / "train", out, settings)
            config = weights.config
            if tests is None:
                talker = read_corpus(str(args.data / "ljspeech")).clips
                speech = np.concatenate([audio.load(c.audio, config.sample_rate) for c in talker])
                tests = conditions([audio.load(c.audio, config.sample_rate) for c in test], speech)
                print("EER in %", *tests, "cost of the level", sep=" | ")
                show("mean mel", rates(lambda mel: mel.mean(dim=2), config, tests, speakers))
            rows.append(rates(from_log_mel(weights), config, tests, speakers))
            show(f"augment: {json.dumps(augment)}, seed {seed}", rows[-1])
        show(f"augment: {json.dumps(augment)}, mean", np.mean(rows, axis=0))


if __name__ == "__main__":
    main()
