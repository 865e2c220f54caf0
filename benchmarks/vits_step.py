"""The cost of a VITS step on our loop and in Coqui's Trainer, and the gain from a second rank.

Usage: python benchmarks/vits_step.py LJSPEECH_FOLDER [--preset tiny] [--steps N]

All three train on the same four clips of like length, at batch 2, with one thread in each process.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from itertools import pairwise
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TRAINER_TELEMETRY="0")

from voxrecipe.ops.corpus import audio, read_corpus
from voxrecipe.runner import run_recipe

BATCH_SIZE = 2


def like_clips(folder, count=4):
    clips = sorted(read_corpus(folder).clips, key=lambda clip: audio.probe(clip.audio).frames)
    first = (len(clips) - count) // 2
    return clips[first : first + count]


def time_ours(clips, preset, steps, processes, folder):
    """Seconds for each step, and the checkpoint's folder."""
    folder.mkdir()
    lines = (json.dumps({"audio": clip.audio, "text": clip.text}) + "\n" for clip in clips)
    (folder / "clips.jsonl").write_text("".join(lines))
    params = {
        "task": "vits",
        "data": "clips.jsonl",
        "model": {"preset": preset},
        "device": "cpu",
        "processes": processes,
        "batch_size": BATCH_SIZE,
        "max_steps": steps,
        "held_out": 0,
        "log_every": 1,
        "test_sentences": [],
    }
    step = {"id": "train", "op": "train-ddp", "with": params}
    (folder / "recipe.yaml").write_text(json.dumps({"version": 1, "name": "b", "steps": [step]}))
    if not run_recipe(folder / "recipe.yaml", out=folder / "out").ok:
        raise SystemExit("the training failed")
    metrics = (folder / "out/train/work/training/metrics.jsonl").read_text().splitlines()
    seconds = [
        row["seconds_per_step"] for row in map(json.loads, metrics) if row["kind"] == "train"
    ]
    return seconds, folder / "out/train/checkpoint"


def time_trainer(clips, checkpoint, steps, folder):
    """Seconds for each step of the same model, from the configuration that our run wrote."""
    import torch
    from trainer import Trainer, TrainerArgs
    from TTS.config import load_config
    from TTS.tts.models import vits

    # Coqui's own reader needs FFmpeg's system libraries.
    vits.load_audio = lambda path: (torch.from_numpy(audio.load(path))[None], 22050)
    config = load_config(checkpoint / "config.json")
    config.update(
        {"batch_size": BATCH_SIZE, "epochs": 1, "run_eval": False, "num_loader_workers": 0}
    )
    samples = [
        {
            "text": clip.text,
            "audio_file": clip.audio,
            "audio_unique_name": clip.id,
            "speaker_name": "one",
            "language": "en",
        }
        for clip in (clips * steps)[: BATCH_SIZE * steps]
    ]
    times = []
    trainer = Trainer(
        TrainerArgs(),
        config,
        output_path=folder,
        model=vits.Vits(config),
        train_samples=samples,
        parse_command_line_args=False,
        callbacks=dict.fromkeys(
            ["on_train_epoch_start", "on_train_step_end"],
            lambda _: times.append(time.perf_counter()),
        ),
    )
    trainer.train_epoch()
    return [end - start for start, end in pairwise(times)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("speech", type=Path, help="transcribed speech at 22,050 Hz")
    parser.add_argument("--preset", default="default", choices=["default", "tiny"])
    parser.add_argument("--steps", type=int, default=9, help="the first is not counted")
    args = parser.parse_args()

    clips = like_clips(args.speech)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        one, checkpoint = time_ours(clips, args.preset, args.steps, 1, folder / "one")
        two, _ = time_ours(clips, args.preset, args.steps, 2, folder / "two")
        coqui = time_trainer(clips, checkpoint, args.steps, folder / "coqui")

    print(f"clips of {', '.join(f'{audio.probe(clip.audio).duration:.1f}' for clip in clips)} s")
    for label, seconds in [
        ("Coqui's Trainer", coqui),
        ("ours, 1 rank", one),
        ("ours, 2 ranks", two),
    ]:
        print(
            f"{label:16} {statistics.median(seconds[1:]):6.2f} s a step",
            *(f"{s:.2f}" for s in seconds),
        )
    coqui, one, two = (statistics.median(seconds[1:]) for seconds in (coqui, one, two))
    print(f"cost against Trainer: {one / coqui:.2f}x (target: at most 1.05x)")
    print(f"samples a second, 2 ranks against 1: {2 * one / two:.2f}x (target: at least 1.6x)")


if __name__ == "__main__":
    main()
